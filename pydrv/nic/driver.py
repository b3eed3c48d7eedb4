"""What a family of NICs must supply. The port decides when; these know how."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pydrv._fast.xsk.backend import Backend
from pydrv._fast.xsk.ring import Rings
from pydrv._fast.xsk.umem import UmemArea
from pydrv.errors import UsageError
from pydrv.nic.access import Register
from pydrv.nic.chip import Chip, Settings
from pydrv.nic.registers import Registers
from pydrv.xsk.reports import Link


class Phy(ABC):
    """Whatever lies between the MAC and the cable."""

    reset_after: float | None = None  # seconds without link after which one more reset may help
    has_loopback = True
    looped = False

    @abstractmethod
    def start(self) -> None:
        """Power up and begin to look for a link, without waiting for one."""

    @abstractmethod
    def link(self) -> Link:
        """The link as it is now."""

    def tend(self) -> None:  # noqa: B027
        """Called now and then while the link is down, for media that need help."""

    def wait_for_partner(self) -> None:  # noqa: B027
        """Called once the link is up, for media whose far end may not be listening yet."""

    def loopback_refusal(self) -> str:
        """Why the port cannot hear itself just now, or "" if it can."""
        return "" if self.has_loopback else "the device has no loopback"

    def set_loopback(self, on: bool) -> None:
        """Turn what is sent back into the receiver, or stop doing so."""
        if on:
            raise UsageError(self.loopback_refusal())

    @contextmanager
    def loopback(self) -> Iterator[None]:
        """Inside, the port hears itself and needs no cable."""
        self.looped = True
        try:
            self.set_loopback(True)
            yield
        finally:
            self.looped = False
            self.set_loopback(False)  # A reset of the MAC would not undo it.


class Descriptor(NamedTuple):
    """One that the driver has handed to the NIC and not taken back, for showing."""

    slot: int
    addr: int | None  # in the UMEM
    done: bool  # The NIC has finished with it.
    text: str
    words: tuple[int, ...]  # as it lies in memory


class NicRing(NamedTuple):
    """One of the NIC's own rings, for showing."""

    slots: int
    posted: int  # free-running
    pending: int
    head: Register
    tail: Register
    oldest: list[Descriptor]


class Queue(ABC):
    """The NIC's side of one socket. Between start() and stop(), its backend does all the work."""

    backend: Backend
    stops_alone = True  # If not, only a reset of the whole NIC ends its DMA.

    def __init__(self, index: int, rx_index: int | None) -> None:
        self.index = index  # the socket's number, and its Tx queue's on the NIC
        self.rx_index = rx_index  # its Rx queue's; None if it only sends
        self.mappings = ExitStack()  # Closing this unmaps its memory.

    @abstractmethod
    def start(self) -> None:
        """Show the NIC the rings, and enable them."""

    @abstractmethod
    def stop(self) -> None:
        """End the queue's DMA, or raise DeviceError."""

    @abstractmethod
    def rewind(self) -> None:
        """After a stop or a reset: complete what was not sent, and lend the Rx frames anew."""

    @abstractmethod
    def tx_backlog(self) -> tuple[int, int] | None:
        """The NIC's Tx head and tail, if it has work to do."""

    @abstractmethod
    def nic_rings(self, descriptors: int = 0) -> dict[str, NicRing]:
        """As "nic_rx" and "nic_tx", each with so many of its oldest descriptors."""


class MacCounts(NamedTuple):
    """What the MAC has counted since the last look. Bytes leave out the CRC."""

    seen: int  # packets that came off the wire
    received: int  # of those, the ones that went on towards a queue
    sent: int
    received_bytes: int
    sent_bytes: int
    drops: dict[str, int]  # the ones that did not, as far as it knows why


class Nic(ABC):
    """A family's control plane. A chip's table row names the class."""

    phy: Phy
    mac = ""  # known after initialize()

    def __init__(self, regs: Registers, chip: Chip, settings: Settings) -> None:
        self.regs, self.chip, self.settings = regs, chip, settings
        self.promiscuous = settings.promiscuous  # A NIC that cannot be says so here.

    @property
    def warnings(self) -> list[str]:
        """What a user should know, such as a setting that the NIC cannot honour."""
        return []

    def diagnose(self, queues: Collection[Queue]) -> str:
        """The family's own part of the watchdog's look: why the NIC needs a reset, or ""."""
        return ""

    def raise_interrupt(self, rx_index: int) -> bool:
        """Fire an Rx queue's vector with no packet, for the selftest. False if it cannot."""
        return False

    @abstractmethod
    def initialize(self) -> None:
        """From any state to one in which queues can start."""

    @abstractmethod
    def start_receiving(self) -> None:
        """Let packets in. The Rx queues are enabled by now."""

    @abstractmethod
    def shut_down(self) -> None:
        """Stop all DMA, and leave the NIC fit for its next driver."""

    @abstractmethod
    def make_queue(
        self, umem: UmemArea, rings: Rings, index: int, rx_index: int | None, eventfd: int
    ) -> Queue:
        """Its memory, mapped, and its backend. `eventfd` gets the Rx queue's interrupts."""

    @abstractmethod
    def idle(self, rx_index: int) -> None:
        """Have an Rx queue that no socket uses count the packets that it is sent."""

    @abstractmethod
    def spread(self, rx_indices: Sequence[int]) -> None:
        """Deal the flows out to these Rx queues."""

    @abstractmethod
    def take_mac_counts(self) -> MacCounts: ...

    @abstractmethod
    def take_queue_drops(self, queue: int) -> int:
        """Packets for which an Rx queue had no descriptor, since the last call."""
