"""What gen sends in one direction: templates, and the columns that vary in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Self

from pydrv._fast.loops.sender import STAMP_SIZE
from pydrv._fast.packet.template import Template
from pydrv.apps.discovery import Address
from pydrv.apps.frames import SOURCES, UdpFlow
from pydrv.apps.sending import mtu_to_send
from pydrv.apps.templates import Templates, least_size, read_templates, resized
from pydrv.errors import UsageError
from pydrv.packets.protocols import FIELDS
from pydrv.packets.variations import Variation, Vary, count_sources, parse_variations
from pydrv.units import CRC, IMIX, MAX_SIZE, MIN_SIZE, VLAN_TAG, check_count, parse_sizes

MAX_FLOWS = 1 << 24
MAX_SKIPPED = 2  # addresses of a range: as many as the sender can step over
MAX_FRAMES = 250_000  # templates times sizes

Sizes = str | int | Sequence[int] | None

_ENDS = {"src": "dst", "sport": "dport"}
OPPOSITES = {
    name: f"{header}.{_ENDS[end]}"
    for name in FIELDS
    for header, _, end in [name.rpartition(".")]
    if end in _ENDS
}
OPPOSITES |= {destination: source for source, destination in OPPOSITES.items()}


@dataclass(frozen=True)
class Traffic:
    templates: Sequence[bytes]
    fixed: Sequence[Variation] = ()  # columns with one value
    varied: Sequence[Variation] = ()

    @classmethod
    def of(
        cls,
        flow: UdpFlow,
        template: Templates | None,
        vary: Vary,
        flows: int = 1,
        avoid: Sequence[Address] = (),
    ) -> Self:
        """Without a template, the packet of `flow`, with IPv6 or a tag if `vary` names those.

        Ranges of addresses step over those to `avoid`.
        """
        check_count(flows, "flows", MAX_FLOWS)
        variations = parse_variations(vary)
        headers = {variation.column.partition(".")[0] for variation in variations}
        if template is None:
            if {"ipv4", "ipv6"} <= headers:
                raise UsageError("a packet is IPv4 or IPv6: give addresses of one version")
            if "ipv6" in headers and flow.version == 4:
                flow = replace(flow, src_ip=SOURCES[6])
            if "vlan" in headers:
                flow = replace(flow, vlan_tag=flow.vlan_tag or 0)
        traffic = cls([flow.frame()] if template is None else read_templates(template, flow))
        traffic = traffic.varying(_skipping(each, avoid) for each in variations)
        if flows == 1:
            return traffic
        if {"ipv4.src", "ipv6.src"} & {variation.column for variation in traffic.varied}:
            raise UsageError("flows vary the source address, which varies already: leave one out")
        packets = [traffic._finished(Template(packet)) for packet in traffic.templates]
        sources = count_sources(packets, int(flows))
        return traffic.varying(_skipping(each, avoid, keep_count=True) for each in sources)

    def varying(self, vary: Vary) -> Self:
        """With these columns set or varied, whatever they did before."""
        variations = {old.column: old for old in (*self.fixed, *self.varied)}
        for new in parse_variations(vary):
            if not any(Template(packet).has(new.column) for packet in self.templates):
                raise UsageError(f"no packet has {new.column}: give a template that does")
            variations[new.column] = new
        fixed = [each for each in variations.values() if each.first == each.last]
        varied = [each for each in variations.values() if each.first != each.last]
        return replace(self, fixed=fixed, varied=varied)

    def avoiding(self, addresses: Sequence[Address]) -> Self:
        return replace(self, varied=[_skipping(each, addresses) for each in self.varied])

    def reversed(self) -> Self:
        """The same flows the other way: addresses and ports change places."""

        def opposites(packets: Sequence[bytes]) -> dict[str, str]:
            if not any(Template(packet).has("vxlan") for packet in packets):
                return OPPOSITES
            # A tunnel has the same destination port at both ends.
            return {a: b for a, b in OPPOSITES.items() if not a.startswith(("udp.", "l4."))}

        def turned(packet: bytes) -> bytes:
            before, after = Template(packet), Template(packet)
            for column, opposite in opposites([packet]).items():
                if before.has(column):
                    after[column] = before[opposite]
            return bytes(after)

        names = opposites(self.templates)
        fixed, varied = (
            [replace(each, column=names.get(each.column, each.column)) for each in variations]
            for variations in (self.fixed, self.varied)
        )
        return type(self)([turned(packet) for packet in self.templates], fixed, varied)

    def least_size(self, *, stamped: bool) -> int:
        """The smallest size that suits every template."""
        return max(MIN_SIZE, max(map(least_size, self.templates)) + STAMP_SIZE * stamped)

    def frames(self, sizes: Sizes, *, stamped: bool) -> list[bytes]:
        """Each template at each size, or at its own. The varied columns are left to the sender."""
        wanted = _parse_sizes(sizes)
        if len(self.templates) * len(wanted) > MAX_FRAMES:
            raise UsageError(
                f"{len(self.templates):,} templates at {len(wanted):,} sizes are more than "
                f"{MAX_FRAMES:,} packets: give fewer of either"
            )

        @cache
        def sized(packet: bytes, size: int) -> bytes:
            return self._finished(resized(packet, size))

        frames = []
        for packet in self.templates:
            least = least_size(packet) + STAMP_SIZE * stamped
            if not wanted:
                if len(packet) + CRC > MAX_SIZE:
                    raise UsageError(f"a template is longer than {MAX_SIZE} bytes: give a size")
                own = max(len(packet) + CRC, least, MIN_SIZE)
                frames.append(sized(packet, own) if stamped else self._finished(Template(packet)))
            elif min(wanted) < least and wanted != IMIX:  # That stands for a mix, not for sizes.
                contents = "the headers and a stamp" if stamped else "the headers"
                raise UsageError(
                    f"packets of {min(wanted)} bytes cannot hold {contents}: "
                    f"use a size of {self.least_size(stamped=stamped)} or more"
                )
            frames += [sized(packet, max(size, least)) for size in wanted]
        return frames

    def _finished(self, template: Template) -> bytes:
        template.update_checksums()
        for each in self.fixed:
            template[each.column] = each.first
        return bytes(template).ljust(MIN_SIZE - CRC, b"\0")


def _skipping(
    variation: Variation, avoid: Sequence[Address], keep_count: bool = False
) -> Variation:
    for address in sorted(set(avoid), key=int):
        is_its_kind = variation.column in (f"ipv{address.version}.src", f"ipv{address.version}.dst")
        has_room = variation.count > 1 and len(variation.skipped) < MAX_SKIPPED
        if is_its_kind and has_room and variation.first <= int(address) <= variation.last:
            skipped = variation.skipped | {int(address)}
            variation = replace(variation, last=variation.last + keep_count, skipped=skipped)
    return variation


def mtu_needed(specs: Sequence[str], template: Templates | None, sizes: Sizes, vary: Vary) -> int:
    """What to open these ports with. It also finds most mistakes before they are opened."""
    traffic = Traffic.of(UdpFlow(), template, vary)
    own = [min(len(packet) + CRC, MAX_SIZE) for packet in traffic.templates]
    wanted = _parse_sizes(sizes)
    kinds = {
        (max(wanted, default=size), Template(packet).has("vlan"))
        for packet, size in zip(traffic.templates, own, strict=True)
    }
    size, tagged = max(kinds, key=lambda kind: kind[0] - VLAN_TAG * kind[1])
    return mtu_to_send(specs, size, tagged=tagged)


def _parse_sizes(sizes: Sizes) -> tuple[int, ...]:
    if sizes is None:
        return ()
    if isinstance(sizes, str | int | Integral):
        return parse_sizes(str(sizes))
    if not len(sizes) or not MIN_SIZE <= min(sizes) <= max(sizes) <= MAX_SIZE:
        raise UsageError(f"sizes count the CRC: give some from {MIN_SIZE} to {MAX_SIZE}")
    return tuple(map(int, sizes))
