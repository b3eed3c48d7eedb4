"""The messages of ARP (RFC 826) and of IPv6's neighbour discovery (RFC 4861), which do one job.

They may come through a VXLAN tunnel, and then the answer has to go back through it.
"""

import struct
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address

ARP, IPV4, IPV6 = b"\x08\x06", b"\x08\x00", b"\x86\xdd"
VLAN_TYPES = b"\x81\x00", b"\x88\xa8", b"\x91\x00", b"\x92\x00", b"\x93\x00"
BROADCAST = b"\xff" * 6

ARP_BODY = struct.Struct("!6sH6s4s6s4s")
IPV4_OVER_ETHERNET = bytes.fromhex("0001 0800 06 04")
REQUEST, REPLY = 1, 2

IPV6_HEADER = struct.Struct("!IHBB16s16s")
ND_BODY = struct.Struct("!BBHB3x16s")
ICMPV6, SOLICITATION, ADVERTISEMENT = 58, 135, 136
SOURCE_MAC, TARGET_MAC = 1, 2  # options
SOLICITED = 0x40  # Without the flag "override", which would displace the answer of an owner.
ON_LINK = 255  # This hop limit proves that a message has passed no router.

IPV4_HEADER = struct.Struct("!BxH4xBBH4s4s")
UDP, TTL = 17, 64
VXLAN_PORTS = 4789, 8472  # The second is Linux's default.
UDP_AND_VXLAN = 16  # bytes of headers


@dataclass(frozen=True)
class Message:
    """`sender` is at `mac` and, unless this is an answer, asks who has the address `wanted`."""

    sender: Address
    mac: bytes
    wanted: Address | None
    tags: bytes = b""  # VLAN tags


@dataclass(frozen=True)
class Tunnel:
    """A packet that came in VXLAN, from `sender` to `end`."""

    sender: Message
    end: Address
    headers: bytes  # UDP's and VXLAN's
    frame: bytes


def tags_of(frame: bytes) -> bytes:
    end = 12
    while frame[end : end + 2] in VLAN_TYPES:
        end += 4
    return frame[12:end]


def _split(frame: bytes) -> tuple[bytes, bytes, bytes]:
    """Its VLAN tags, its type and its payload."""
    end = 12 + len(tags := tags_of(frame))
    return tags, frame[end : end + 2], frame[end + 2 :]


def read(frame: bytes) -> Message | None:
    """None for anything but a sound message."""
    tags, kind, body = _split(frame)
    if kind == ARP and len(body) >= ARP_BODY.size:
        form, operation, mac, sender, _, target = ARP_BODY.unpack_from(body)
        if form == IPV4_OVER_ETHERNET and operation in (REQUEST, REPLY):
            wanted = IPv4Address(target) if operation == REQUEST else None
            return Message(IPv4Address(sender), mac, wanted, tags)
    if kind == IPV6 and len(body) >= IPV6_HEADER.size + ND_BODY.size:
        return _read_nd(body, frame[6:12], tags)
    return None


def _read_nd(packet: bytes, mac: bytes, tags: bytes) -> Message | None:
    _, length, protocol, hop_limit, source, destination = IPV6_HEADER.unpack_from(packet)
    body = packet[IPV6_HEADER.size :][:length]
    if (protocol, hop_limit) != (ICMPV6, ON_LINK) or len(body) < ND_BODY.size:
        return None
    kind, code, _, _, target = ND_BODY.unpack_from(body)
    is_damaged = _checksum(_pseudo_header(source + destination, ICMPV6, body) + body)
    if kind not in (SOLICITATION, ADVERTISEMENT) or code or is_damaged:
        return None
    options = body[ND_BODY.size :]
    while len(options) >= 8 and options[1]:
        if options[0] == (SOURCE_MAC if kind == SOLICITATION else TARGET_MAC):
            mac = options[2:8]  # With VRRP this is not the address that the packet came from.
        options = options[8 * options[1] :]
    if kind == SOLICITATION:
        return Message(IPv6Address(source), mac, IPv6Address(target), tags)
    return Message(IPv6Address(target), mac, None, tags)


def ask(question: Message) -> bytes:
    """The packet that puts a question to whoever may know."""
    wanted = question.wanted
    assert wanted
    if wanted.version == 4:
        return _arp(REQUEST, question, BROADCAST, wanted)
    tail = wanted.packed[-3:]  # It picks a multicast group that few other hosts are in.
    group = IPv6Address("ff02::1:ff00:0") + int.from_bytes(tail)
    return _nd(SOLICITATION, question, b"\x33\x33\xff" + tail, group, wanted)


def answer(question: Message, mac: bytes) -> bytes:
    """The packet that says that the wanted address is at `mac`."""
    assert question.wanted
    ours = Message(question.wanted, mac, None, question.tags)
    if ours.sender.version == 4:
        return _arp(REPLY, ours, question.mac, question.sender)
    return _nd(ADVERTISEMENT, ours, question.mac, question.sender, ours.sender)


def unwrap(frame: bytes) -> Tunnel | None:
    tags, kind, body = _split(frame)
    if kind == IPV4 and len(body) >= IPV4_HEADER.size:
        first, _, _, protocol, _, source, end = IPV4_HEADER.unpack_from(body)
        udp = body[4 * (first & 15) :]
    elif kind == IPV6 and len(body) >= IPV6_HEADER.size:
        _, _, protocol, _, source, end = IPV6_HEADER.unpack_from(body)
        udp = body[IPV6_HEADER.size :]
    else:
        return None
    if protocol != UDP or int.from_bytes(udp[2:4]) not in VXLAN_PORTS:
        return None
    sender = Message(ip_address(source), frame[6:12], None, tags)
    return Tunnel(sender, ip_address(end), udp[:UDP_AND_VXLAN], udp[UDP_AND_VXLAN:])


def wrap(frame: bytes, tunnel: Tunnel, mac: bytes) -> bytes:
    """Send `frame` back through the tunnel. VXLAN goes to the same port in both directions."""
    ours, theirs = Message(tunnel.end, mac, None, tunnel.sender.tags), tunnel.sender
    lengths = struct.pack("!HH", UDP_AND_VXLAN + len(frame), 0)
    udp = tunnel.headers[:4] + lengths + tunnel.headers[8:] + frame
    return _frame(theirs.mac, ours, _ip(ours.sender, theirs.sender, UDP, udp))


def link_local(mac: bytes) -> IPv6Address:
    """The IPv6 address that comes with a MAC address."""
    identifier = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    return IPv6Address("fe80::") + int.from_bytes(identifier)


def _arp(operation: int, ours: Message, to_mac: bytes, to: Address) -> bytes:
    known = to_mac if operation == REPLY else bytes(6)
    fields = operation, ours.mac, ours.sender.packed, known, to.packed
    return _frame(to_mac, ours, ARP + ARP_BODY.pack(IPV4_OVER_ETHERNET, *fields))


def _nd(kind: int, ours: Message, to_mac: bytes, to: Address, target: Address) -> bytes:
    flags, option = (0, SOURCE_MAC) if kind == SOLICITATION else (SOLICITED, TARGET_MAC)
    body = ND_BODY.pack(kind, 0, 0, flags, target.packed) + bytes([option, 1]) + ours.mac
    return _frame(to_mac, ours, _ip(ours.sender, to, ICMPV6, body))


def _ip(source: Address, to: Address, protocol: int, body: bytes) -> bytes:
    """An Ethernet type and a packet of UDP or ICMPv6, with the checksums filled in."""
    addresses, at = (source.packed, to.packed), 6 if protocol == UDP else 2
    checksum = _checksum(_pseudo_header(b"".join(addresses), protocol, body) + body) or 0xFFFF
    body = body[:at] + checksum.to_bytes(2) + body[at + 2 :]
    if source.version == 6:
        return IPV6 + IPV6_HEADER.pack(6 << 28, len(body), protocol, ON_LINK, *addresses) + body
    fields = 0x45, IPV4_HEADER.size + len(body), TTL, protocol
    checksum = _checksum(IPV4_HEADER.pack(*fields, 0, *addresses))
    return IPV4 + IPV4_HEADER.pack(*fields, checksum, *addresses) + body


def _frame(to_mac: bytes, ours: Message, rest: bytes) -> bytes:
    return (to_mac + ours.mac + ours.tags + rest).ljust(60, b"\0")


def _pseudo_header(addresses: bytes, protocol: int, body: bytes) -> bytes:
    return addresses + struct.pack("!HH", protocol, len(body))


def _checksum(data: bytes) -> int:
    """0 if the data holds its right checksum already."""
    # Adding 16-bit words with end-around carry is the same as taking a remainder.
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF
