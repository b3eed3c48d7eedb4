"""A capture file's packets as they are to be sent, loop after loop."""

import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pydrv._fast.loops.timeline import Timeline
from pydrv._fast.packet.offloads import do_offloads
from pydrv.captures import Block, Reader
from pydrv.errors import UsageError
from pydrv.host.files import Path
from pydrv.units import ETHERNET_HEADER, longest_frame

BYTES_KEPT = 8 << 20  # A file of no more than this is read once for all loops.
PACKETS_KEPT = 1 << 17
NO_TIMES = np.empty(0, np.int64)
REASONS = {
    "above_mtu": "too long for an MTU of {mtu}. Raise it with --mtu, if the port can have more",
    "cut_by_snap_length": "cut by the capture's snap length. Capture again with -s 0",
    "too_short": "shorter than an Ethernet header",
    "not_ethernet_or_ip": "neither Ethernet nor IP packets",
}


@dataclass(frozen=True)
class Piece:
    block: Block
    count: int | None  # how many packets to send, going round the block; None is for ever
    gaps: NDArray[np.float64]  # seconds before each packet as recorded, if the tape is `timed`


class Editor:
    """Makes blocks fit for a port, and counts what that took. `tell` gets each warning once."""

    def __init__(
        self, mtu: int, path_mtu: int | None, macs: dict[int, bytes], tell: Callable[[str], object]
    ) -> None:
        self._mtu, self._tell = mtu, tell
        self._path_mtu = path_mtu  # Long packets are cut to fit it. None leaves all as recorded.
        self._macs = macs  # by their offset in the packet
        self.skipped: Counter[str] = Counter()
        self.offloads: Counter[str] = Counter()
        self.warnings: dict[str, str] = {}

    def edit(self, block: Block) -> Block:
        cut = block.lengths < block.original_lengths
        block = self._without(block, cut, "cut_by_snap_length")
        block = self._without(block, block.lengths < ETHERNET_HEADER, "too_short")
        if not block.data.flags.writeable:
            block = replace(block, data=block.data.copy())
        if self._path_mtu:
            block, done = do_offloads(block, self._path_mtu, longest_frame(self._mtu))
            self.offloads.update(done)
            if done["udp_segmented"]:
                self._warn(
                    "udp_segmented",
                    f"cutting long UDP packets to fit an MTU of {self._path_mtu}, since a capture "
                    "does not say how long their datagrams were. Give the sender's MTU as --mtu",
                )
        block = self._without(block, block.lengths > longest_frame(self._mtu), "above_mtu")
        for offset, mac in self._macs.items() if len(block) else ():
            fields = sliding_window_view(block.data[offset:], len(mac), writeable=True)
            fields[block.offsets] = np.frombuffer(mac, np.uint8)
        return block

    def _without(self, block: Block, rows: NDArray[np.bool_], reason: str) -> Block:
        if not rows.any():
            return block
        self.skip(reason, int(np.count_nonzero(rows)))
        return block[~rows]

    def skip(self, reason: str, count: int) -> None:
        self.skipped[reason] += count
        why = REASONS[reason].format(mtu=self._mtu)
        if reason == "above_mtu" and not self._path_mtu:
            why += ", or leave out --as-recorded so that long packets are cut"
        self._warn(reason, f"skipping packets ({reason}) that are {why}")

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self.warnings:
            self.warnings[topic] = text
            self._tell(text)


class Tape:
    """An iterator over Pieces. A small file is one Piece for all its loops."""

    def __init__(self, path: Path, loops: int | None, editor: Editor, *, timed: bool) -> None:
        self._path, self._loops, self._editor, self._timed = path, loops, editor, timed
        self._reader = Reader(path)
        self.before_waiting: Callable[[], object] = lambda: None  # for a silent pipe
        self._kept: Block | None = None
        self._stopped = False
        self.warning = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def stop(self) -> None:
        """From any thread: end the iteration soon, even if a pipe is silent."""
        self._stopped = True
        self._reader.stop()

    def __iter__(self) -> Iterator[Piece]:
        blocks = self._read()
        head, is_all = ([], False) if self._loops == 1 else _start_of(blocks)
        if is_all:
            if head:
                self._kept = kept = self._editor.edit(Block.join(head))
                if len(kept):
                    gaps = self._gaps(Timeline(), kept, NO_TIMES, starts_loop=True)
                    yield Piece(kept, self._loops and self._loops * len(kept), gaps)
            return
        if head and (self._path == "-" or self._reader.is_pipe):
            raise UsageError(f"{self._reader.name} is too long to loop over: save it as a file")
        for loop in itertools.count(1):
            played = yield from self._play(itertools.chain(head, blocks))
            if loop == self._loops or not played or self._stopped:
                return
            self._reader.close()
            self._reader, head = Reader(self._path), []
            blocks = self._read()

    def _read(self) -> Iterator[Block]:
        counted: Counter[str] = Counter()
        while True:
            block = self._reader.read(0)
            if block is not None and not len(block):
                self.before_waiting()
                block = self._reader.read()
            for reason, count in (self._reader.skipped - counted).items():
                self._editor.skip(reason, count)
                counted[reason] += count
            if block is None:
                break
            if len(block):
                yield block
        self.warning = self._reader.warning

    def _play(self, blocks: Iterable[Block]) -> Generator[Piece, None, bool]:
        """One loop. Returns whether there was anything to send."""
        timeline, played = Timeline(), False
        can_look_ahead = self._timed and not self._reader.is_pipe
        pairs = _with_next_times(blocks) if can_look_ahead else ((b, NO_TIMES) for b in blocks)
        for recorded, following in pairs:
            if len(block := self._editor.edit(recorded)):
                yield Piece(block, len(block), self._gaps(timeline, block, following, not played))
                played = True
        return played

    def _gaps(
        self, timeline: Timeline, block: Block, following: NDArray[np.int64], starts_loop: bool
    ) -> NDArray[np.float64]:
        if not self._timed:
            return np.empty(0)
        gaps = timeline.gaps(block.times, following)
        if starts_loop and len(gaps) > 1:  # It follows the loop before it by an average gap.
            gaps[0] = gaps[1:].mean()
        return gaps

    def repeats(self, queued: int) -> int:
        """How often the editor's counts apply: a kept file was edited once for all loops begun."""
        if self._kept is None:
            return 1
        return max(-(-queued // len(self._kept)), 1) if len(self._kept) else self._loops or 1


def _start_of(blocks: Iterator[Block]) -> tuple[list[Block], bool]:
    """As many as may be kept, and whether that is all."""
    head, size, packets = [], 0, 0
    for block in blocks:
        head.append(block)
        size, packets = size + len(block.data), packets + len(block)
        if size > BYTES_KEPT or packets > PACKETS_KEPT:
            return head, False
    return head, True


def _with_next_times(blocks: Iterable[Block]) -> Iterator[tuple[Block, NDArray[np.int64]]]:
    held = None
    try:
        for block in blocks:
            if held is not None:
                yield held, block.times
            held = block
    except UsageError:  # What comes before the damage is still sent.
        if held is not None:
            yield held, NO_TIMES
        raise
    if held is not None:
        yield held, NO_TIMES
