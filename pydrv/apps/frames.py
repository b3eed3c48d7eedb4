"""The UDP packets that gen and xdpsock send."""

import struct
from dataclasses import dataclass
from ipaddress import AddressValueError, IPv4Address

from pydrv.errors import UsageError
from pydrv.units import CRC, parse_mac

IPV4, VLAN, UDP = 0x0800, 0x8100, 17
IPV4_HEADER, UDP_HEADER = 20, 8
TTL = 64


@dataclass(frozen=True)
class UdpFlow:
    """The default IP addresses are from the range that is set aside for benchmarks."""

    src_mac: str = "02:00:00:00:00:01"
    dst_mac: str = "02:00:00:00:00:02"
    src_ip: str = "198.18.0.1"
    dst_ip: str = "198.19.0.1"
    port: int = 4096  # source and destination
    vlan_tag: int | None = None  # priority << 13 | id
    pattern: int = 0  # 32 bits that fill the payload
    udp_checksum: bool = False  # 0 means "none", and stays right whatever is changed later.

    @property
    def payload_offset(self) -> int:
        return len(self._ethernet_header()) + IPV4_HEADER + UDP_HEADER

    def _ethernet_header(self) -> bytes:
        tag = b"" if self.vlan_tag is None else struct.pack("!HH", VLAN, self.vlan_tag)
        return parse_mac(self.dst_mac) + parse_mac(self.src_mac) + tag + struct.pack("!H", IPV4)

    def frame(self, size: int = 64) -> bytes:
        """A frame that is `size` bytes long once the NIC has added the CRC."""
        length = size - CRC - self.payload_offset
        payload = (self.pattern.to_bytes(4) * (length // 4 + 1))[:length]
        addresses = _address(self.src_ip) + _address(self.dst_ip)

        udp = struct.pack("!HHH", self.port, self.port, UDP_HEADER + length)
        pseudo_header = addresses + struct.pack("!HH", UDP, UDP_HEADER + length)
        udp += _checksum(pseudo_header + udp + payload) if self.udp_checksum else bytes(2)

        ip = struct.pack("!BxH4xBB", 0x45, IPV4_HEADER + UDP_HEADER + length, TTL, UDP)
        ip += _checksum(ip + addresses) + addresses
        return self._ethernet_header() + ip + udp + payload


def _address(text: str) -> bytes:
    try:
        return IPv4Address(text.strip()).packed
    except AddressValueError:
        raise UsageError(f"{text!r} is no IPv4 address: write it as in 198.18.0.1") from None


def _checksum(data: bytes) -> bytes:
    # Adding 16-bit words with end-around carry is the same as taking a remainder.
    total = int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF
    return (0xFFFF - total).to_bytes(2)
