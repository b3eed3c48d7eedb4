"""Sends the packets of a capture file."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydrv._fast.batch.umem import Umem
from pydrv._fast.loops.sender import Sender
from pydrv.apps.sending import Sent, await_completions, pace
from pydrv.apps.tape import Editor, Tape
from pydrv.apps.workers import Watch, unwatched
from pydrv.errors import UsageError
from pydrv.host.files import Path
from pydrv.lifetime import Deadline
from pydrv.units import Rate, check_count, parse_mac, parse_rate
from pydrv.xsk.port import Port

DESTINATION_MAC, SOURCE_MAC = 0, 6  # in a packet


@dataclass(frozen=True)
class Replayed(Sent):
    """The result of `replay`.

    `skipped`, `segmented` and `checksums_finished` count packets as they are in the file.
    """

    skipped: dict[str, int]  # the packets that were not sent, by the names in docs/drops.md
    warnings: list[str]  # what the user should be told about the file
    segmented: int  # packets above the MTU that were cut into segments
    checksums_finished: int  # packets whose sender had left a checksum for its NIC to compute


def replay(
    port: Port,
    path: Path,
    *,
    speed: float = 1.0,
    rate: str | Rate | None = None,
    loops: int | None = 1,
    duration: float | None = None,
    as_recorded: bool = False,
    path_mtu: int | None = None,
    src_mac: str | None = None,
    dst_mac: str | None = None,
    on_skip: Callable[[str], object] = lambda warning: None,
    watch: Watch = unwatched,
) -> Replayed:
    """Send the packets of a capture file, as `pydrv replay` does.

    The file is sent `loops` times, or for ever if that is None. It is sent at `rate`, or else
    `speed` times as fast as it was recorded, and a `speed` of `math.inf` is top speed. `src_mac`
    and `dst_mac` replace each packet's MAC addresses.

    Unless `as_recorded` is true, oversized TCP and UDP packets are cut into segments and unfinished
    checksums are completed, as the NIC of the captured host did. The segments fit the port's MTU,
    or that host's `path_mtu` if that is less. `on_skip` is called with each warning about packets
    at once, on the sending thread.
    """
    check_count(loops, "loops")
    check_count(path_mtu, "path_mtu")
    Deadline(duration, "duration")
    if not speed > 0:
        raise UsageError(f"speed={speed!r} is no multiple of the recorded pace: use one above 0")
    given = {SOURCE_MAC: src_mac, DESTINATION_MAC: dst_mac}
    macs = {offset: parse_mac(str(mac)) for offset, mac in given.items() if mac is not None}
    path_mtu = None if as_recorded else min(path_mtu or port.mtu, port.mtu)
    editor = Editor(port.mtu, path_mtu, macs, on_skip)
    steady = pace(None if rate is None else parse_rate(rate), port)
    timed = rate is None and speed != math.inf
    before = port.counters().tx_packets
    with (
        Tape(path, loops, editor, timed=timed) as tape,
        port.socket(Umem(node=port.numa_node), rx=0) as socket,
    ):
        sender = Sender([socket])
        tape.before_waiting = lambda: await_completions(sender)  # Nobody else moves the Tx ring.

        def work() -> tuple[float, bool]:
            start, end = time.monotonic(), Deadline(duration)
            with _calling_after(duration, tape.stop):  # It may be waiting for a pipe.
                for piece in tape:
                    gaps = piece.gaps / speed if timed else steady(piece.block.lengths)
                    sender.load(piece.block, piece.count, gaps)
                    sender.run(end.remaining)
                    if sender.stopped or not end.remaining:
                        break
            await_completions(sender)
            return time.monotonic() - start, sender.stopped

        def stop() -> None:
            sender.stop()
            tape.stop()

        [(seconds, interrupted)] = watch([work], stop)
    repeats = tape.repeats(sender.queued)
    return Replayed(
        sender.queued,
        port.counters().tx_packets - before,
        seconds,
        interrupted,
        skipped={reason: count * repeats for reason, count in editor.skipped.items()},
        warnings=[*editor.warnings.values(), *filter(None, [tape.warning])],
        segmented=editor.offloads["segmented"] * repeats,
        checksums_finished=editor.offloads["checksums_finished"] * repeats,
    )


@contextmanager
def _calling_after(seconds: float | None, function: Callable[[], object]) -> Iterator[None]:
    longest = threading.TIMEOUT_MAX
    timer = threading.Timer(longest if seconds is None else min(seconds, longest), function)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
