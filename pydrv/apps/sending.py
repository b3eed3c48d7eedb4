"""What the applications that send have in common: pace, and an honest end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pydrv._fast.loops.sender import Sender
from pydrv.errors import UsageError
from pydrv.lifetime import Deadline
from pydrv.specs import largest_mtu, split_spec
from pydrv.units import CRC, MIN_SIZE, Rate, longest_frame, mtu_for
from pydrv.xsk.port import STANDARD_MTU, Port

COMPLETION_PATIENCE = 3.0  # Seconds without progress after which queued packets are given up.
PATIENCE_AFTER_STOP = 0.2


@dataclass(frozen=True)
class Sent:
    queued: int  # the packets that were put on the Tx ring
    sent: int  # how many of those left; the port's counters say what became of the rest
    seconds: float  # how long the sending took
    interrupted: bool  # whether Ctrl-C ended it

    @property
    def pps(self) -> float:
        """The packets sent in a second."""
        return self.sent / self.seconds if self.seconds else 0.0


def mtu_to_send(specs: Iterable[str], size: int, *, tagged: bool) -> int:
    """The MTU to open these ports with. A chip's longest packets also fill the room for tags."""
    chips = [spec for spec in specs if split_spec(spec)[0] not in ("xdp", "tap")]
    mtus = mtu_for(size, tagged=tagged), *map(largest_mtu, chips)
    return min(mtus) if size - CRC <= longest_frame(min(mtus)) else mtus[0]


def check_fits(port: Port, size: int) -> None:
    """Refuse packets of `size` bytes, CRC included, that the port could not send."""
    if size - CRC > port.frame_limit:
        mtu = port.mtu + size - CRC - port.frame_limit
        remedy = f"open it with mtu={mtu}"
        if mtu <= STANDARD_MTU and port.name.startswith("xdp:"):  # That would not raise it.
            remedy = f"its MTU is {port.mtu}, so send shorter ones or raise that with `ip link`"
        raise UsageError(f"packets of {size} bytes are too long for {port.name}: {remedy}")


def pace(rate: Rate | None, port: Port) -> Callable[[NDArray[np.uint32]], NDArray[np.float64]]:
    """A function from the lengths of packets to the gaps between them; none for top speed."""
    if rate is None:
        return lambda lengths: np.empty(0)
    per_packet, per_byte = rate.packet_time(port.link.speed)
    return lambda lengths: per_packet + per_byte * np.maximum(lengths, MIN_SIZE - CRC)


def settle(sender: Sender, outstanding: Callable[[], int], patience: float) -> None:
    """Send nothing new, and wait while `outstanding()` falls at least every `patience` seconds."""
    stalled, last_call, least = Deadline(patience), None, outstanding()
    while least > 0 and stalled.remaining and (last_call is None or last_call.remaining):
        sender.wind_down(100e-6)
        if (now := outstanding()) < least:
            stalled, least = Deadline(patience), now
        if sender.stopped and last_call is None:
            last_call = Deadline(PATIENCE_AFTER_STOP)


def await_completions(sender: Sender, patience: float = COMPLETION_PATIENCE) -> None:
    """Let what is queued leave, however slow the wire, unless the link is down."""

    def in_flight() -> int:
        waiting = [socket for socket in sender.sockets if socket.in_flight]
        return sum(socket.in_flight for socket in waiting if socket.port.link)

    settle(sender, in_flight, patience)
