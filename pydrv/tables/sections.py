"""Sorts a long list of rules into blocks, so that a flow need not be tried against all of them.

One part of the flow, such as its destination, is cut into sections. Each section gets blocks of
its own, with those rules that reach into it. A rule that reaches into several is in each of them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydrv._fast.tables.acl import BLOCK_RULES, Part

LAST_KEY = (1 << 64) - 1
MOST_GROWTH = 1.5  # of the number of blocks, and so of memory, by the copies of wide rules


class Section(NamedTuple):
    end: int  # its last key
    blocks: int


class Layout(NamedTuple):
    part: Part
    ends: NDArray[np.uint64]  # for each block, the last key of its section
    numbers: NDArray[np.uint32]  # for each block, a row with its rules' numbers and then zeros


def lay_out(rules: Sequence[Any]) -> Layout:
    """Cut the part that leaves the fewest blocks to try."""
    whole = Section(LAST_KEY, _blocks_for(len(rules)))
    part, sections, spans = Part.DST, [whole], np.zeros((len(rules), 2), np.uint64)
    for other in Part if whole.blocks > 1 else ():
        name = other.name.lower()
        other_spans = np.array([span_of(getattr(rule, name)) for rule in rules], np.uint64)
        cut = list(_sections(*np.sort(other_spans.T)))
        is_lean = sum(section.blocks for section in cut) <= whole.blocks * MOST_GROWTH + 1
        if is_lean and _effort(cut) < _effort(sections):
            part, sections, spans = other, cut, other_spans
    ends = np.array([end for end, blocks in sections for _ in range(blocks)], np.uint64)
    numbers, start = [], 0
    for end, blocks in sections:
        members = np.flatnonzero((spans[:, 0] <= end) & (spans[:, 1] >= start)) + 1
        numbers.append(np.pad(members, (0, blocks * BLOCK_RULES - len(members))))
        start = end + 1
    return Layout(part, ends, np.concatenate(numbers).astype(np.uint32).reshape(-1, BLOCK_RULES))


def span_of(wanted: Any) -> tuple[int, int]:
    """The lowest and highest key that a part of a rule allows. IPv6's key is its upper half."""
    if wanted is None:
        return 0, LAST_KEY
    if isinstance(wanted, int | tuple):
        return wanted if isinstance(wanted, tuple) else (wanted, wanted)
    shift = max(wanted.max_prefixlen - 64, 0)
    return int(wanted.network_address) >> shift, int(wanted.broadcast_address) >> shift


def _sections(lows: NDArray[np.uint64], highs: NDArray[np.uint64]) -> Iterator[Section]:
    """Each is as wide as its blocks allow. Both arrays are sorted, so they only serve to count."""
    start = 0
    while start <= LAST_KEY:
        key = np.uint64(start)
        ended = int(highs.searchsorted(key))
        carried = int(lows.searchsorted(key)) - ended
        at_start = int(lows.searchsorted(key, "right")) - ended
        # With less room than this for new rules, a few wide ones would be copied over and over.
        beyond = ended + _blocks_for(max(2 * carried, at_start)) * BLOCK_RULES
        end = int(lows[beyond]) - 1 if beyond < len(lows) else LAST_KEY
        yield Section(end, _blocks_for(int(lows.searchsorted(np.uint64(end), "right")) - ended))
        start = end + 1


def _blocks_for(rules: int) -> int:
    return max(-(-rules // BLOCK_RULES), 1)


def _effort(sections: list[Section]) -> float:
    """Blocks to try for a flow, if traffic goes where the rules are."""
    blocks = [section.blocks for section in sections]
    return float(np.average(blocks, weights=blocks))
