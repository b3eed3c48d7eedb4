"""What stays the same from trial to trial: the ports, their traffic and their addresses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from pydrv._fast.packet.template import Template
from pydrv.apps.discovery import Address, tags_of
from pydrv.apps.frames import UdpFlow
from pydrv.apps.neighbours import Host, Span, parse_host
from pydrv.apps.sending import check_fits
from pydrv.apps.templates import Templates, read_templates
from pydrv.apps.traffic import Sizes, Traffic
from pydrv.errors import UsageError
from pydrv.packets.variations import Vary
from pydrv.units import CRC, parse_mac
from pydrv.xsk.port import Port

Addresses = str | Address | Iterable[str | Address]


class Way(NamedTuple):
    near: Port
    far: Port | None
    traffic: Traffic

    def frames(self, sizes: Sizes) -> list[bytes]:
        frames = self.traffic.frames(sizes, stamped=self.far is not None)
        check_fits(self.near, max(map(len, frames)) + CRC)
        return frames

    def in_turn(self, count: int) -> "Way":
        """Such that `count` packets miss no value of a range that has no more than that."""
        varied = [
            replace(each, random=False) if each.count <= count else each
            for each in self.traffic.varied
        ]
        return self._replace(traffic=replace(self.traffic, varied=varied))


class Testbed:
    """What the generator sends, and through which gateways.

    `port` sends the packets of `template`, or those of `flow`, with the columns in `vary` changing
    from one to the next. With `both`, the `receiver` sends the same flows back.

    Packets go by way of `gateway`, and come back by way of `return_gateway` or to `return_mac`. The
    gateways are asked for their MAC addresses at once. Each port answers for the traffic's IP
    addresses at its end, and for those in `ips` or `receiver_ips`.
    """

    def __init__(
        self,
        port: Port,
        receiver: Port | None = None,
        *,
        flows: int = 1,
        flow: UdpFlow | None = None,
        template: Templates | None = None,
        vary: Vary = (),
        both: bool = False,
        return_mac: str | None = None,
        gateway: str | Address | None = None,
        return_gateway: str | Address | None = None,
        ips: Addresses = (),
        receiver_ips: Addresses = (),
    ) -> None:
        there, back = (None if ip is None else parse_host(ip) for ip in (gateway, return_gateway))
        near_ips, far_ips = _parse_hosts(ips), _parse_hosts(receiver_ips)
        gateways = [address for address in (there, back) if address]
        if both and receiver in (None, port):
            raise UsageError("both directions need two ports: name another one to receive on")
        if (return_mac or back) and not both:
            what = "MAC" if return_mac else "gateway"
            raise UsageError(f"the return {what} is for the way back: ask for both directions")
        if both and there and not (return_mac or back):
            raise UsageError("the way back needs a gateway too: name the return gateway")
        if far_ips and not receiver:
            raise UsageError("there is no receiving port to have that address: name one")
        if clashes := set(gateways) & {*near_ips, *far_ips}:
            raise UsageError(f"{clashes.pop()} cannot be both ours and a gateway: give another")

        dst_mac = receiver.mac if receiver else UdpFlow.dst_mac
        udp = flow or UdpFlow(port.mac, dst_mac)
        self._warnings: list[str] = []
        if template is not None:
            template = read_templates(template, udp, self._warnings.append)
        traffic = Traffic.of(udp, template, vary, flows, avoid=gateways)
        columns = {each.column: each for each in (*traffic.fixed, *traffic.varied)}
        if (there and "eth.dst" in columns) or (back and return_mac):
            raise UsageError("a gateway sets the destination MAC address: give only one of them")

        self.port, self.receiver = port, receiver
        # For a look at its Ethernet header. The packets of imix grow to fit any template.
        first = replace(traffic, templates=traffic.templates[:1]).frames("imix", stamped=False)[0]
        spans = {port: [*((ip, ip) for ip in near_ips), *_spans(traffic, "src")]}
        macs = {port: first[6:12] if "eth.src" in columns or flow else parse_mac(port.mac)}
        if receiver:
            spans.setdefault(receiver, []).extend((ip, ip) for ip in far_ips)
            spans[receiver] += _spans(traffic, "dst")
            macs.setdefault(receiver, parse_mac(receiver.mac))
        if not (there or near_ips or both or receiver is port):
            del spans[port]  # It only sends, which even an interface that the host uses may do.
        tags = tags_of(first)
        self.hosts = {end: Host(end, macs[end], spans[end], gateways, tags) for end in spans}
        for end, gateway in (port, there), (receiver, back):
            if end and gateway and (gateway, gateway) in spans[end]:
                self._warnings.append(
                    f"some packets come from the gateway's own address, {gateway}, and a router "
                    "forwards no such packet: give them another"
                )

        # Whether there is said to be a router, which has to find us before it can deliver.
        self.is_routed = bool(gateways or near_ips or far_ips)
        names_a_device = ("eth.dst" in columns or flow) and first[:6] != parse_mac(dst_mac)
        if receiver and names_a_device and not self.is_routed:
            # It may be one. A single destination needs no learning, if it is ready to answer.
            destinations = list(_spans(traffic, "dst"))
            self.is_routed = len({address for span in destinations for address in span}) > 1
            if destinations and not self.is_routed:
                self.hosts[receiver].claim(destinations[0][0])

        if there:
            traffic = self._by_way_of(there, port, traffic)
        self.ways = [Way(port, receiver, traffic)]
        if both and receiver:
            traffic = traffic.reversed()
            if back:
                traffic = self._by_way_of(back, receiver, traffic)
            elif return_mac:
                traffic = traffic.varying({"eth.src": receiver.mac, "eth.dst": return_mac})
            self.ways.append(Way(receiver, port, traffic))

    def avoid_taken_addresses(self) -> None:
        """Such as the router's own on its far side, which shows only when the router speaks."""
        taken = [address for host in self.hosts.values() for address in host.taken]
        self.ways = [way._replace(traffic=way.traffic.avoiding(taken)) for way in self.ways]

    def warnings(self) -> list[str]:
        avoided = {value for each in self.ways[0].traffic.varied for value in each.skipped}
        return self._warnings + [
            f"another host on the link of {port.name} has the address {address}, and gets any "
            "packet that a router sends to it: choose addresses that are free"
            for port, host in self.hosts.items()
            for address in host.taken
            if int(address) not in avoided
        ]

    def _by_way_of(self, gateway: Address, port: Port, traffic: Traffic) -> Traffic:
        host = self.hosts[port]
        macs = {"eth.dst": host.resolve(gateway).hex(":")}
        if all(each.column != "eth.src" for each in traffic.varied):
            macs["eth.src"] = host.mac.hex(":")
        return traffic.varying(macs)


def _parse_hosts(given: Addresses) -> list[Address]:
    many = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [parse_host(each) for each in many]


def _spans(traffic: Traffic, end: str) -> Iterator[Span]:
    """The IP addresses at one end of the traffic."""
    variations = {each.column: each for each in (*traffic.fixed, *traffic.varied)}
    for column, kind in (f"ipv4.{end}", IPv4Address), (f"ipv6.{end}", IPv6Address):
        if variation := variations.get(column):
            yield kind(variation.first), kind(variation.last)
        else:
            packets = (packet for packet in map(Template, traffic.templates) if packet.has(column))
            for number in dict.fromkeys(packet[column] for packet in packets):
                yield kind(number), kind(number)
