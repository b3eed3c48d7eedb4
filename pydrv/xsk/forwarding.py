"""run(): the compiled forwarding loop, and the sleeping in between."""

import math
import threading
from collections.abc import Mapping

from pydrv._fast.forward import Loop
from pydrv._fast.socket import Socket
from pydrv.errors import UsageError
from pydrv.xsk.handlers import as_handler
from pydrv.xsk.waiting import SPIN, Deadline, Sleeper, occupying

MAX_BATCH = 1 << 16
SIGNAL_INTERVAL = 0.1  # Seconds between the main thread's looks for Ctrl-C.
FLUSH_TIMEOUT = 0.1


class Forwarder:
    """run() as an object, for stopping it from another thread."""

    def __init__(
        self,
        routes: Mapping[Socket, Socket],
        handler: object = None,
        *,
        batch: int = 256,
        busy: bool = False,
    ) -> None:
        _check_routes(routes)
        if not isinstance(batch, int) or not 1 <= batch <= MAX_BATCH:
            raise UsageError(f"batch={batch!r} is out of range: use 1 to {MAX_BATCH}")
        self.routes = dict(routes)
        self._loop = Loop(self.routes, None if handler is None else as_handler(handler), batch)
        self._patience = math.inf if busy else SPIN

    def run(self, duration: float | None = None) -> None:
        """Forward until stop(), or for `duration` seconds."""
        deadline = Deadline(duration, "duration")
        # Only the main thread runs signal handlers. Any other never needs the GIL under load.
        main = threading.current_thread() is threading.main_thread()
        interval = SIGNAL_INTERVAL if main else math.inf
        with occupying(self.routes):
            while True:
                if self._loop.spin(min(interval, deadline.remaining), self._patience):
                    Sleeper(list(self.routes)).sleep_until(self._has_work, deadline)
                if self._loop.stopped or not deadline.remaining:
                    break
            self._loop.stopped = False
            self._flush(Deadline(FLUSH_TIMEOUT))

    def drain(self, timeout: float) -> None:
        """Forward until nothing is left, for `timeout` seconds at most."""
        deadline = Deadline(timeout)
        while self._flush(deadline) and self._has_work() and deadline.remaining:
            pass

    def stop(self) -> None:
        """Make run() return soon. Any thread may call this."""
        self._loop.stopped = True

    def _flush(self, deadline: Deadline) -> bool:
        flushed = [sink.flush(deadline.remaining) for sink in self.routes.values()]
        return all(flushed)

    def _has_work(self) -> bool:
        return self._loop.stopped or not self._loop.spin(0, 0)


def run(
    routes: Mapping[Socket, Socket],
    handler: object = None,
    *,
    batch: int = 256,
    duration: float | None = None,
    busy: bool = False,
) -> None:
    """Send what each key of `routes` receives through its value, with no Python per packet.

    It spins under load and sleeps when idle; with `busy` it always spins.
    """
    Forwarder(routes, handler, batch=batch, busy=busy).run(duration)


def _check_routes(routes: Mapping[Socket, Socket]) -> None:
    sockets = [*routes, *routes.values()] if isinstance(routes, Mapping) else []
    if not sockets or not all(isinstance(socket, Socket) for socket in sockets):
        raise UsageError("routes lead from socket to socket: write {left: right, right: left}")
    for source, sink in routes.items():
        if source.umem is not sink.umem:
            raise UsageError(f"{source} and {sink} have different UMEMs: open both on one Umem")
        if not source.rx.size:
            raise UsageError(f"{source} cannot receive: open it with rx=2048")
        if not sink.tx.size:
            raise UsageError(f"{sink} cannot send: open it with tx=2048")
