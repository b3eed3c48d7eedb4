"""Rates, sizes, counts and durations, as people type them."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral
from typing import Literal

from pydrv.errors import UsageError

ETHERNET_HEADER, VLAN_TAG, CRC = 14, 4, 4
WIRE_OVERHEAD = CRC + 8 + 12  # bytes that each packet also takes: CRC, preamble, gap
MIN_SIZE, MAX_SIZE = 64, 9728  # of a packet, CRC included
IMIX = (64, 594, 64, 594, 64, 64, 1518, 64, 594, 64, 594, 64)  # 7 : 4 : 1, interleaved

# Letter case is ignored, since nobody means millipackets.
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_SECONDS = {"": 1, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1}
_SECONDS |= {"m": 60, "min": 60, "h": 3600, "d": 86400}
_PACKET_UNITS = {"pps", "p/s", "fps", "pkt/s"}
_BIT_UNITS = {"bit", "bits", "bit/s", "bits/s", "bps", "b/s"}
_GROUPED = r"[1-9]\d{0,2}(?:[,_]\d{3})+"
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
_QUANTITY = re.compile(rf"\s*(?:({_GROUPED})|({_DECIMAL}))\s*([a-zµ/%]*)\s*", re.IGNORECASE)

# The key of Microsoft's RSS specification, which most drivers default to.
DEFAULT_RSS_KEY = bytes.fromhex(
    "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa"
)


@dataclass(frozen=True)
class Rate:
    """Packets or bits a second, or a percentage of the link. Bits are counted as on the wire."""

    value: float
    unit: Literal["pps", "bit/s", "%"]

    def packet_time(self, link_speed: int) -> tuple[float, float]:
        """(a, b) such that a packet takes a + b * length seconds on a link of so many Mbit/s."""
        if self.unit == "pps":
            return 1 / self.value, 0.0
        if self.unit == "%" and not link_speed:
            raise UsageError(
                "a percentage needs the link's speed, which this port does not give: "
                "write the rate as 1.5Mpps or 10Gbit"
            )
        bits = self.value if self.unit == "bit/s" else self.value / 100 * link_speed * 1e6
        return WIRE_OVERHEAD * 8 / bits, 8 / bits

    def __str__(self) -> str:
        return f"{self.value:g}%" if self.unit == "%" else with_prefix(self.value, self.unit)


def longest_frame(mtu: int) -> int:
    """The MTU, an Ethernet header and two VLAN tags. The CRC comes on top."""
    return mtu + ETHERNET_HEADER + 2 * VLAN_TAG


def with_prefix(value: float, unit: str) -> str:
    """14880000, "pps" gives "14.88 Mpps"."""
    for prefix, factor in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if value >= factor:
            return f"{value / factor:.2f} {prefix}{unit}"
    return f"{value:.0f} {unit}"


def _split(text: str) -> tuple[Decimal, str]:
    """The number and its unit in lower case; 0 where `text` is no such thing."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        return Decimal(0), ""
    grouped, decimal, unit = match.groups()
    if grouped and unit.lower() not in {"", *_PACKET_UNITS, *_BIT_UNITS}:
        return Decimal(0), ""  # 1,500M is one and a half million in much of the world.
    return Decimal(decimal or grouped.replace(",", "")), unit.lower()


def parse_rate(text: str | Rate) -> Rate:
    """1.5Mpps, 10Gbit or 50%."""
    if isinstance(text, Rate):
        return text
    text = str(text)
    number, unit = _split(text)
    if 0 < number <= 100 and unit == "%":
        return Rate(float(number), "%")
    if text.rstrip().endswith(("Bps", "B/s")):
        raise UsageError(f"{text!r} reads as bytes a second: give bits, as in 10Gbit")
    prefix = unit[:1] if unit[:1] in _PREFIXES else ""
    value, unit = float(number * _PREFIXES[prefix]), unit.removeprefix(prefix)
    if 0 < value < math.inf and unit in _PACKET_UNITS | _BIT_UNITS:
        return Rate(value, "pps" if unit in _PACKET_UNITS else "bit/s")
    raise UsageError(
        f"{text!r} is no rate: write a number above 0 and its unit, "
        "as in 1.5Mpps, 10Gbit or 50% (of the link, up to 100)"
    )


def parse_duration(text: str) -> float:
    """Seconds, from 10, 1.5s, 200ms, 5m or 1h."""
    number, unit = _split(text)
    if number > 0 and unit in _SECONDS:
        return float(number) * _SECONDS[unit]
    raise UsageError(f"{text!r} is no duration: write one above 0, as in 10, 1.5s, 200ms or 5m")


def parse_count(text: str) -> int:
    """1000, 1,000, 1k, 2.5M or 1e6."""
    number, prefix = _split(text)
    count = number * _PREFIXES.get(prefix, 0)
    if 0 < count < 2**63 and count == int(count):
        return int(count)
    raise UsageError(f"{text!r} is no count: write a whole number above 0, as in 1000, 10k or 2.5M")


def parse_multiple(text: str) -> float:
    """2, 0.5 or 10x."""
    number, unit = _split(text)
    if number > 0 and unit in ("", "x"):
        return float(number)
    raise UsageError(f"{text!r} is no multiple: write a number above 0, as in 2 or 0.5")


def check_count(count: object, name: str, most: int = 2**63) -> None:
    """For a count given in Python, where None means no limit."""
    if count is not None and not (isinstance(count, Integral) and 1 <= int(count) <= most):
        limit = f"from 1 to {most:,}" if most < 2**63 else "above 0"
        raise UsageError(f"{name}={count!r} is out of range: use a whole number {limit}")


def mtu_for(size: int, *, tagged: bool = False) -> int:
    """The MTU that a packet of this size needs, and no less than the usual one."""
    return max(size - ETHERNET_HEADER - VLAN_TAG * tagged - CRC, 1500)


def parse_mac(text: str) -> bytes:
    """aa:bb:cc:dd:ee:ff, also with hyphens, or as aabb.ccdd.eeff."""
    groups = re.split(r"[-:.]", text.strip())
    digits = "".join(group.zfill(2) if group else "?" for group in groups)
    if len(groups) not in (1, 3, 6) or not re.fullmatch(r"[0-9a-fA-F]{12}", digits):
        raise UsageError(f"{text!r} is no MAC address: write it as in 02:00:00:00:00:01")
    return bytes.fromhex(digits)


def parse_sizes(text: str | int) -> tuple[int, ...]:
    """Packet sizes, CRC included, from 64, 64-1518, imix, or a list of those with commas."""
    text = str(text)
    sizes: list[int] = []
    for part in text.lower().split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*b?\s*(?:(?:-|\.\.)\s*(\d{1,9})\s*b?\s*)?", part)
        if part.strip() == "imix":
            sizes += IMIX
        elif match and MIN_SIZE <= int(match[1]) <= int(match[2] or match[1]) <= MAX_SIZE:
            sizes += range(int(match[1]), int(match[2] or match[1]) + 1)
        else:
            raise UsageError(
                f"{text!r} is no packet size: sizes count the CRC and run from {MIN_SIZE} to "
                f"{MAX_SIZE}. Write 64, a range such as 64-1518, a list such as 64,512, or imix."
            )
    return tuple(sizes)
