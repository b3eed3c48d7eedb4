"""Housekeeping and recovery: a thread per port that looks the NIC over once a second."""

import logging
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from pydrv.errors import ClosedError, DeviceError, Error
from pydrv.nic.observe import WATCHDOG_THREAD, step

if TYPE_CHECKING:
    from pydrv.nic.port import NicPort
    from pydrv.nic.queue import Queue

PERIOD = 1.0  # The byte counters of an 82599 overflow after 55 s.
STALL_SECONDS = 2.0  # on the device's clock
MAX_FRUITLESS_RESETS = 3
JOIN_TIMEOUT = 5.0  # A signal handler may close a port while its own thread holds the lock.

log = logging.getLogger("pydrv")


class Stall(NamedTuple):
    """Where a Tx queue with work to do was last seen, and since when."""

    position: tuple[int, int]
    since: float


class Watchdog:
    def __init__(self, port: "NicPort") -> None:
        self._port = weakref.ref(port)  # A port that nobody else wants must be free to close.
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=WATCHDOG_THREAD, daemon=True)
        self._stalls: dict[int, Stall] = {}
        self.had_link = False  # since the last reset
        self._fruitless_resets = 0
        self._sent_at_last_hang = 0
        self.resets = 0

    @property
    def port(self) -> "NicPort":
        port = self._port()
        assert port is not None
        return port

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End the thread. check() can still be called."""
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(JOIN_TIMEOUT)

    def _run(self) -> None:
        while not self._stopping.wait(PERIOD) and (port := self._port()):
            self.check()
            del port

    @step
    def check(self) -> None:
        """Look the NIC over. What cannot be mended is raised by the sockets' next call."""
        port = self.port
        with port.lock:
            if port.released:
                return
            try:
                self._look(port)
            except Exception as error:
                self.give_up(error)

    def _look(self, port: "NicPort") -> None:
        if port.device.release_requested():
            raise ClosedError(
                f"{port.name} was asked for by an unbind, so pydrv has let go of it. "
                f"To use it again: pydrv bind {port.name}"
            )
        port.tally.collect(port.open_queues)  # before they overflow
        link = port.nic.phy.link()
        self.had_link |= link.up
        stalled = [stall for queue in port.open_queues if (stall := self._stall(queue, link.up))]
        if stalled and link:
            self._mend_hang(f"{stalled[0]}, though the link is {link}")
        elif stalled and self.had_link:
            # Without a link the NIC never finishes what it holds, and only a reset frees it
            # (ixgbe_watchdog_flush_tx). Once is enough: each starts the link's negotiation over.
            self.recover(f"{stalled[0]}, and the link is {link}")
        elif not link:
            port.nic.phy.tend()

    def _stall(self, queue: "Queue", link_up: bool) -> str:
        """A diagnosis, if the queue has had work to do for some time and done none."""
        regs, ring = self.port.regs, queue.tx_descriptors
        last = self._stalls.pop(queue.index, None)
        if ring is None or not ring.pending:
            return ""
        head, tail = regs.TDH[queue.index].read(), regs.TDT[queue.index].read()
        if head == tail:  # The NIC is done; the application has yet to look.
            return ""
        now, position = regs.device.now(), (head + link_up * ring.slots, ring.finished)
        stall = last if last and last.position == position else Stall(position, now)
        self._stalls[queue.index] = stall
        if now - stall.since < STALL_SECONDS:
            return ""
        return f"Tx queue {queue.index} is stuck at head {head}, tail {tail}"

    def _mend_hang(self, diagnosis: str) -> None:
        sent = self.port.tally.traffic["sent"]
        self._fruitless_resets = 0 if sent > self._sent_at_last_hang else self._fruitless_resets
        self._sent_at_last_hang = sent
        if self._fruitless_resets == MAX_FRUITLESS_RESETS:
            raise self.port.regs.fault(
                f"{diagnosis}, and {MAX_FRUITLESS_RESETS} resets did not help"
            )
        self._fruitless_resets += 1
        self.recover(diagnosis)

    def recover(self, diagnosis: str) -> None:
        log.warning("%s: %s; resetting the port", self.port.name, diagnosis)
        self.restart()

    @step
    def restart(self) -> None:
        """Reset the NIC under its open sockets. Frames not yet sent come back as abandoned."""
        port = self.port
        with port.lock, self._paused(), self.giving_up_on_failure():
            port.tally.collect(port.open_queues)
            port.bring_up()
            for queue in port.open_queues:
                queue.rewind()
        self.resets += 1
        self.had_link = False
        self._stalls.clear()
        port.interrupts.wake_all()

    def give_up(self, error: BaseException) -> None:
        """Stop the NIC for good, and have every socket say why."""
        port = self.port
        if not isinstance(error, Error):
            error = DeviceError(f"{port.name} was stopped by {error!r}: close it and open it again")
        with port.lock, self._paused():
            for queue in port.open_queues:
                queue.fail(error)
            port.interrupts.wake_all()
            port.release(error)

    @contextmanager
    def giving_up_on_failure(self) -> Iterator[None]:
        """For work that, left half done, could leave the NIC writing to memory given away."""
        try:
            yield
        except BaseException as error:
            self.give_up(error)
            raise

    @contextmanager
    def _paused(self) -> Iterator[None]:
        with ExitStack() as queues:
            for queue in self.port.open_queues:
                queue.pause()
                queues.callback(queue.resume)
            yield
