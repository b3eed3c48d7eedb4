"""The UDP packets that gen and xdpsock send."""

import struct
from dataclasses import dataclass

from pydrv._fast.packet.template import Template
from pydrv.errors import UsageError
from pydrv.packets.addresses import parse_address
from pydrv.units import CRC, MIN_SIZE, parse_mac

IPV4, IPV6, VLAN, UDP = 0x0800, 0x86DD, 0x8100, 17
IPV4_HEADER, IPV6_HEADER, UDP_HEADER = 20, 40, 8
TTL = 64
# From the ranges that are set aside for benchmarks.
SOURCES = {4: "198.18.0.1", 6: "2001:2::1"}
DESTINATIONS = {4: "198.19.0.1", 6: "2001:2:0:1::1"}


@dataclass(frozen=True)
class UdpFlow:
    """The UDP packets that the generator sends.

    If one IP address is IPv6 and the other is left out, that one becomes IPv6 too.
    """

    src_mac: str = "02:00:00:00:00:01"  # the source MAC address
    dst_mac: str = "02:00:00:00:00:02"  # the destination MAC address
    src_ip: str = SOURCES[4]  # the source IP address
    dst_ip: str = DESTINATIONS[4]  # the destination IP address
    port: int = 4096  # the source and the destination port
    vlan_tag: int | None = None  # `priority << 13 | id`, or None for no tag
    pattern: int = 0  # 32 bits that fill the payload
    udp_checksum: bool = False  # whether IPv4 packets have one, as IPv6 packets always do

    def __post_init__(self) -> None:
        if 6 in (parse_address(self.src_ip).version, parse_address(self.dst_ip).version):
            for name, defaults in ("src_ip", SOURCES), ("dst_ip", DESTINATIONS):
                if getattr(self, name) == defaults[4]:
                    object.__setattr__(self, name, defaults[6])
        if parse_address(self.dst_ip).version != self.version:
            raise UsageError(
                f"{self.src_ip} cannot send to {self.dst_ip}: give two addresses of one IP version"
            )

    @property
    def version(self) -> int:
        return parse_address(self.src_ip).version

    @property
    def payload_offset(self) -> int:
        ip_header = IPV4_HEADER if self.version == 4 else IPV6_HEADER
        return len(self.ethernet_header()) + ip_header + UDP_HEADER

    def ethernet_header(self) -> bytes:
        tag = b"" if self.vlan_tag is None else struct.pack("!HH", VLAN, self.vlan_tag)
        kind = IPV4 if self.version == 4 else IPV6
        return parse_mac(self.dst_mac) + parse_mac(self.src_mac) + tag + kind.to_bytes(2)

    def frame(self, size: int | None = None) -> bytes:
        """A packet that is `size` bytes long once the NIC has added the CRC, or the shortest."""
        headers = self.payload_offset + CRC
        length = (max(headers, MIN_SIZE) if size is None else size) - headers
        if length < 0:
            raise UsageError(f"the headers do not fit in {size} bytes: use {headers} or more")
        payload = (self.pattern.to_bytes(4) * (length // 4 + 1))[:length]
        # Any checksum but 0, which means "none", is made right below.
        udp = struct.pack("!HHHH", self.port, self.port, UDP_HEADER + length, self.udp_checksum)
        if self.version == 4:
            ip = struct.pack("!BxH4xBB2x", 0x45, IPV4_HEADER + UDP_HEADER + length, TTL, UDP)
        else:
            ip = struct.pack("!B3xHBB", 0x60, UDP_HEADER + length, UDP, TTL)
        ip += parse_address(self.src_ip).packed + parse_address(self.dst_ip).packed
        packet = Template(self.ethernet_header() + ip + udp + payload)
        packet.update_checksums()
        return bytes(packet)
