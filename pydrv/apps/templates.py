"""The packets that gen starts from: where they come from, and how they change size."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, SupportsBytes

from pydrv._fast.packet.template import Template
from pydrv.apps.frames import DESTINATIONS, IPV6_HEADER, SOURCES, UdpFlow
from pydrv.captures import Reader
from pydrv.errors import UsageError
from pydrv.units import CRC, ETHERNET_HEADER, MAX_SIZE

MAX_TEMPLATES = 100_000

Packet = bytes | bytearray | memoryview | SupportsBytes
Templates = str | os.PathLike[str] | Packet | Iterable[Packet]
Warn = Callable[[str], object]

# The fixed part of each header that may be a packet's last.
HEADER_SIZES = {"eth": 14, "vlan": 4, "vlan2": 4, "arp": 28, "ipv4": 20, "ipv6": 40}
HEADER_SIZES |= {"icmp": 8, "icmpv6": 8, "udp": 8, "tcp": 20}
HEADER_SIZES |= {f"inner.{name}": size for name, size in HEADER_SIZES.items()}
HEADER_SIZES |= {"vxlan": 8, "gre": 4, "gre.checksum": 4, "gre.key": 4, "gre.seq": 4}
HEADER_SIZES |= {"mpls": 4, "pppoe": 8}
# Each header with a length, outermost first, and how many of its own bytes that leaves out.
LENGTHS = {"pppoe": 6, "ipv4": 0, "ipv6": IPV6_HEADER, "udp": 0}
LENGTHS |= {"inner.ipv4": 0, "inner.ipv6": IPV6_HEADER, "inner.udp": 0}


def read_templates(
    source: Templates, flow: UdpFlow | None = None, warn: Warn = lambda warning: None
) -> list[bytes]:
    """From a capture file, or from one or more packets. Bare IP gets the MACs of `flow`."""
    if isinstance(source, str | os.PathLike):
        name, packets = os.fspath(source), _captured(source, warn)
    else:
        name, packets = "the template", (_frame(each, flow or UdpFlow()) for each in _each(source))
    templates = list(islice(packets, MAX_TEMPLATES + 1))
    if not templates:
        raise UsageError(f"{name} has no packets that can be sent: give at least one")
    if len(templates) > MAX_TEMPLATES:
        raise UsageError(
            f"{name} has more than {MAX_TEMPLATES:,} packets: take some, as with "
            "`tcpdump -r IN -c 1000 -w OUT`, or send them all with `pydrv replay`"
        )
    return templates


def _captured(path: str | os.PathLike[str], warn: Warn) -> Iterator[bytes]:
    runts = 0
    with Reader(path) as reader:
        for block in reader:
            # What a snap length has cut off comes back as zeros.
            lengths = block.original_lengths.clip(max=MAX_SIZE).tolist()
            for packet, length in zip(block.packets(), lengths, strict=True):
                if len(packet) < ETHERNET_HEADER:
                    runts += 1
                else:
                    yield packet[:MAX_SIZE].ljust(length, b"\0")
        if reader.warning:
            warn(reader.warning)
        if runts:
            warn(f"{reader.name} has {runts:,} packets without a whole header, which are left out")


def _each(source: Any) -> Iterable[Any]:
    """A scapy packet with ranges in its fields stands for several, and iterates over them."""
    is_one = isinstance(source, Packet) or not isinstance(source, Iterable)
    for packet in [source] if is_one else source:
        yield from packet if hasattr(packet, "fields_desc") else [packet]


def _frame(packet: Any, flow: UdpFlow) -> bytes:
    frame = bytes(packet) if isinstance(packet, Packet) else b""
    if version := {"IP": 4, "IPv6": 6}.get(type(packet).__name__):  # as scapy calls them
        flow = replace(flow, src_ip=SOURCES[version], dst_ip=DESTINATIONS[version])
        frame = flow.ethernet_header() + frame
    if len(frame) < ETHERNET_HEADER:
        raise UsageError(
            f"{packet!r:.60} is no template: give a capture file, a scapy packet, "
            "the bytes of an Ethernet packet, or a list of packets"
        )
    return frame


def least_size(packet: bytes) -> int:
    """The size, with the CRC, of this packet without a payload."""
    template, end = Template(packet), 0
    for header, size in HEADER_SIZES.items():
        if template.has(header):
            if header.endswith(("tcp", "ipv4")):  # Options follow.
                words = template[header + (".offset" if header.endswith("tcp") else ".ihl")]
                size = max(size, 4 * words)
            end = max(end, template.offset(header) + size)
    for header in filter(template.has, ("ipv6", "inner.ipv6")):
        last = template.offset(f"{header}.protocol")  # The last extension header starts with it.
        if last >= template.offset(header) + IPV6_HEADER:
            end = max(end, last + 8)
    return min(end, len(packet)) + CRC


def resized(packet: bytes, size: int) -> Template:
    """With its payload cut or filled up with zeros, and every length to match."""
    length = size - CRC
    before, after = Template(packet), Template(packet[:length].ljust(length, b"\0"))
    for header, uncounted in LENGTHS.items():
        if before.has(header):
            after[f"{header}.length"] = length - before.offset(header) - uncounted
            if header.endswith(("ipv4", "ipv6")) and before.has(header[:-4] + "fragment"):
                break  # The lengths inside are those of the whole datagram.
    return after
