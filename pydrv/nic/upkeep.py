"""What a NIC needs once it runs: its link and counters, and one owner for reset and failure."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pydrv._fast.xsk.backend import Backend
from pydrv.device import Device
from pydrv.errors import DeviceError, Error, LinkError
from pydrv.lifetime import uninterruptible
from pydrv.nic.counters import PortStats
from pydrv.nic.driver import Nic, Queue
from pydrv.nic.observe import step
from pydrv.nic.registers import Registers
from pydrv.nic.watchdog import Watchdog
from pydrv.xsk.counting import statistics
from pydrv.xsk.life import State, log
from pydrv.xsk.port import Port
from pydrv.xsk.reports import Counters, Link, Statistics


class Upkeep(Port):
    """NicPort starts the NIC and its queues. This keeps them going, and stops them."""

    zero_copy = True
    regs: Registers
    device: Device  # what it drives, which on a `sim:` port is a `SoftwareNic`

    def __init__(self, nic: Nic) -> None:
        self.nic, self.chip, self.regs, self.device = nic, nic.chip, nic.regs, nic.regs.device
        super().__init__(self.device.name, queues=nic.settings.queues, mtu=nic.settings.mtu)
        self.simulated, self.numa_node = self.device.simulated, self.device.numa_node
        self.promiscuous = nic.promiscuous
        self.stats, self.watchdog = PortStats(nic), Watchdog(nic)
        self.open_queues: list[Queue] = []
        self.resets = 0

    @abstractmethod
    def _bring_up(self) -> None: ...

    @abstractmethod
    def _spread(self) -> None: ...

    def _close_queue(self, index: int) -> None:
        before = self.open_queues
        [queue] = [queue for queue in before if queue.index == index]
        self.open_queues = [other for other in before if other is not queue]
        try:
            with self._or_fail():
                self._stop(queue, before)
        finally:
            queue.rewind()
            self.stats.retire(queue)
            queue.mappings.close()  # Only now that its DMA has ended, one way or another.

    def _stop(self, queue: Queue, counted: list[Queue]) -> None:
        if self.state is State.FAILED:
            return
        if not queue.stops_alone:
            self.stats.collect(counted)
            with suppress(DeviceError):  # The port has failed then, which stops the NIC too.
                self.restart()
            return
        try:
            try:
                self._spread()
                queue.stop()
            finally:
                self.stats.collect(counted)
        except DeviceError as error:
            if self.regs.error:  # The NIC is gone, and its DMA with it.
                self.fail(error)
            else:
                self.restart(f"queue {queue.index} would not stop")

    @step
    def check(self) -> None:
        """Look the NIC over. What cannot be mended is raised by the sockets' next call."""
        with self.lock:
            if self.state is State.OPEN:
                try:
                    self.stats.collect(self.open_queues)  # before they overflow
                    if why := self.watchdog.diagnose(self.open_queues, self.stats.traffic["sent"]):
                        self.restart(why)
                except Exception as error:
                    self.fail(error)

    @uninterruptible
    @step
    def restart(self, why: str = "") -> None:
        """Reset the NIC under its open sockets. Packets not yet sent come back as abandoned."""
        with self.lock, ExitStack() as paused:
            if self.error:
                raise self.error.afresh()
            if why:
                log.warning("%s: %s; resetting the port", self.name, why)
            with self._or_fail():
                self.state = State.RESETTING
                for queue in self.open_queues:
                    paused.callback(queue.backend.resume)
                    queue.backend.pause()
                self.stats.collect(self.open_queues)
                self._bring_up()
                for queue in self.open_queues:
                    queue.rewind()
            self.state = State.OPEN
            self.resets += 1
            self.watchdog.forget()

    def fail(self, error: BaseException) -> None:
        """Stop the NIC for good, and have every socket say why."""
        if not isinstance(error, Error):
            error = DeviceError(f"{self.name} was stopped by {error!r}: close it and open it again")
        with self.lock, ExitStack() as steps:
            if not self.error:
                self.state, self.error = State.FAILED, error.afresh()
                steps.callback(self._shut_down)
                for queue in self.open_queues:
                    queue.backend.fail(self.error)
                    steps.callback(queue.backend.umem.guard.synchronize)

    @contextmanager
    def _or_fail(self) -> Iterator[None]:
        """For work that, left half done, could leave the NIC writing to memory given away."""
        try:
            yield
        except BaseException as error:
            self.fail(error)
            raise

    def _shut_down(self) -> None:
        self.watchdog.stop()
        try:
            if not self.regs.error:
                self.stats.collect(self.open_queues)
                self.nic.shut_down()
        except DeviceError as error:
            log.warning("%s", str(error))  # Closing the device ends its DMA all the same.
        finally:
            self.regs.close(self.error)
            self.device.close()

    @uninterruptible
    def close(self) -> None:
        super().close()
        self.watchdog.join()

    def disown(self) -> None:
        super().disown()
        self.regs.close(self.error)

    @property
    @uninterruptible  # It may hold a semaphore that the NIC's firmware needs too.
    def link(self) -> Link:
        with self.lock:
            try:
                return self.nic.phy.link()
            except Error as error:
                return Link(False, reason="the port is closed" if self.closed else str(error))

    @step
    def wait_for_link(self, timeout: float = 10.0) -> Link:
        """Wait for the link, helping it along where the medium needs that."""
        regs, phy = self.regs, self.nic.phy
        deadline = self.device.now() + timeout

        @uninterruptible
        def up() -> bool:
            with self.lock:
                if phy.link():
                    return True
                phy.tend()
                return False

        # An 82599 gets one more reset, early enough to leave a slow link its eight seconds.
        if (
            phy.reset_after
            and timeout > 2 * phy.reset_after
            and not regs.until(up, phy.reset_after)
        ):
            self.restart()
        if not regs.until(up, deadline - self.device.now()):
            raise LinkError(
                f"{self.name} has no link after {timeout:g} s: {self.link.reason}. Check the cable "
                "and that the far end is up. link_timeout=0 opens a port without waiting."
            )
        with self.lock:
            self.watchdog.had_link = True
            phy.wait_for_partner()
        return self.link

    @uninterruptible  # The NIC forgets what has been read.
    def counters(self) -> Counters:
        with self.lock:
            self.stats.collect(self.open_queues)
            return self.stats.report(self.open_queues)

    @uninterruptible
    def statistics(self, backend: Backend) -> Statistics:
        with self.lock:
            self.stats.collect(self.open_queues)
            return statistics(backend)

    @property
    def warnings(self) -> list[str]:  # type: ignore[override]
        return [*self.device.warnings, *self.nic.warnings]

    def __repr__(self) -> str:
        return f"<Port {self.name}: {self.chip.name}, {'closed' if self.closed else self.link}>"
