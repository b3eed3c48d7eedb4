"""Makes packets for the examples' demonstrations and tunnels, and puts packets into words."""

from ipaddress import IPv4Address

import pydrv

BROADCAST = "ff:ff:ff:ff:ff:ff"
IPV4 = "0800 4500 002e 0000 0000 4000 0000"  # The type, then 46 bytes with a TTL of 64.
ARP = "0806 0001 0800 0604"

umem = pydrv.Umem(frames=4, hugepages=False)


def mac_of(ip):
    """The made-up hosts have their IP address in their MAC address."""
    return 0x0200 << 32 | int(IPv4Address(ip))


def _packet(template, fields):
    batch = umem.batch([(bytes(12) + bytes.fromhex(template)).ljust(60, b"\0")])
    for name, value in fields.items():
        batch[name] = value
    batch.update_checksums()
    return bytes(batch.packet(0))


def ipv4(source, destination, protocol, fields):
    addresses = {"eth.src": mac_of(source), "ipv4.src": source, "ipv4.dst": destination}
    return _packet(IPV4, addresses | {"ipv4.protocol": protocol} | fields)


def ping(source, destination, fields=None):
    return ipv4(source, destination, 1, {"icmp.type": 8, "icmp.id": 1} | (fields or {}))


def udp(source, sport, destination, dport, fields=None):
    header = {"udp.sport": sport, "udp.dport": dport, "udp.length": 26, "udp.checksum": 1}
    return ipv4(source, destination, 17, header | (fields or {}))


def tcp(source, sport, destination, dport, flags):
    header = {"tcp.sport": sport, "tcp.dport": dport, "tcp.offset": 5, "tcp.flags": flags}
    return ipv4(source, destination, 6, header)


def arp(source, target, reply=False):
    link = {"eth.src": mac_of(source), "eth.dst": 0 if reply else BROADCAST}
    sender = {"arp.sha": mac_of(source), "arp.spa": source}
    return _packet(ARP, link | sender | {"arp.op": 2 if reply else 1, "arp.tpa": target})


def describe(packet):
    link = f"{packet[10:12].hex(':')} > {packet[4:6].hex(':')}"  # The ends of the MAC addresses.
    return f"{link}  {words(packet)}"


def words(packet):
    batch = umem.batch([packet])

    def ip(name):
        return IPv4Address(int(batch[name][0]))

    if batch["arp.op"][0] == 1:
        return f"ARP who has {ip('arp.tpa')}?"
    if batch["arp.op"][0] == 2:
        return f"ARP {ip('arp.spa')} is at {packet[22:28].hex(':')}"
    source, destination, ttl = ip("ipv4.src"), ip("ipv4.dst"), batch["ipv4.ttl"][0]
    if batch.has("icmp")[0]:
        kind = "ping" if batch["icmp.type"][0] else "pong"
        return f"{kind} {source} > {destination}, id {batch['icmp.id'][0]}, TTL {ttl}"
    if batch["ipv4.protocol"][0] == 4:
        return f"IP {source} > {destination}, with {words(packet[:14] + packet[34:])}"
    if batch["udp.dport"][0] == 4789:
        return f"VXLAN {source} > {destination}, with {words(packet[50:])}"
    kind = "TCP" if batch.has("tcp")[0] else "UDP"
    ends = f"{source}:{batch['l4.sport'][0]} > {destination}:{batch['l4.dport'][0]}"
    return f"{kind} {ends}, TTL {ttl}"
