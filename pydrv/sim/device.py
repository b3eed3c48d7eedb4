"""A software NIC as a `pydrv.device.Device`."""

import itertools
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from pydrv._fast.base.bar import Bar, Ticker
from pydrv._fast.base.memory import Memory
from pydrv.errors import ClosedError, UsageError
from pydrv.sim.chips import find_chip
from pydrv.sim.config import BUS_MASTER, COMMAND, INTEL
from pydrv.sim.core import ALL_ONES, BAR_SIZE, Core
from pydrv.sim.files import Path, RxFile, TxFile
from pydrv.sim.igb import Igb
from pydrv.sim.igc import Igc
from pydrv.sim.ixgbe import Ixgbe
from pydrv.sim.mac import Mac
from pydrv.sim.probe import Happening, Probe, Ring
from pydrv.sim.sfp import Cage

SENT_LIMIT = 64 << 20  # bytes kept for drain()
FIRST_IOVA = 1 << 32  # so that a driver that forgets the high half of an address is caught
IOVA_ALIGNMENT = 2 << 20

_serial_numbers = itertools.count(1)
observers: list[Callable[["SoftwareNic"], None]] = []  # Each is called with every new NIC.


def build_mac(
    chip: str, name: str, *, port: int = 0, module: str = "passive", strict: bool = True
) -> Mac:
    """A port with an address of its own."""
    found = find_chip(chip)
    if port not in range(found.ports):
        raise UsageError(f"the {found.name} has no port {port!r}: use 0 to {found.ports - 1}")
    if found.speeds and module != "passive":
        raise UsageError(f"the {found.name} has a copper port: only the 82599 takes modules")
    core = Core(found, name, port, strict=strict)
    address = b"\x02\x70\x79" + (next(_serial_numbers) % (1 << 24)).to_bytes(3)
    if found.family == "ixgbe":
        return Ixgbe(core, address, module)
    return Igb(core, address) if found.family == "igb" else Igc(core, address)


class TrappingBar(Bar):
    """Hands each access to the model. A plain store into `memory` is not trapped."""

    def __init__(self, mac: Mac) -> None:
        super().__init__(mac.core.memory)
        self.mac: Mac | None = mac
        self.lock = threading.RLock()
        self.probes: list[Probe] = []

    def read(self, offset: int, width: int) -> int:
        self._check(offset, width)
        with self.lock:
            value = self.mac.read(offset) if self.mac else ALL_ONES
            self.tell("read", offset, value)
            return value

    def write(self, offset: int, width: int, value: int) -> None:
        self._check(offset, width)
        if not 0 <= value <= ALL_ONES:
            super().write(offset, width, value)  # which refuses it
        with self.lock:
            if self.mac:
                self.tell("write", int(offset), int(value))
                self.mac.write(int(offset), int(value))
        self.tell("look")

    def tell(self, what: Happening, offset: int = 0, value: int = 0) -> None:
        for probe in self.probes:
            probe(what, offset, value)

    def _check(self, offset: int, width: int) -> None:
        if width != 4:
            raise UsageError("this NIC's registers are 32 bits wide: use read32() and write32()")
        if offset % 4 or not 0 <= offset < BAR_SIZE:
            super().read(offset, width)  # which refuses it


@dataclass
class _Mapping:
    iova: int
    users: int = 1


class SoftwareNic:
    """One port of a simulated `chip`, in the state in which the kernel's driver leaves a card.

    A `sim:` port has one as `port.device`. The packets of the capture file `rx` arrive at it, and
    those that it sends are written to the file `tx`. `module` is the SFP+ module of an 82599, as
    for `insert_module`, and `port` says which of the chip's ports this is.

    docs/software-nic.md explains the *ticks* in which it moves packets.
    """

    vendor_id = INTEL
    numa_node: int | None = None
    simulated = True

    def __init__(
        self,
        chip: str,
        *,
        name: str | None = None,
        rx: Path | None = None,
        tx: Path | None = None,
        module: str = "passive",
        port: int = 0,
    ) -> None:
        self.name = name or f"sim:{find_chip(chip).name}"
        self.mac = build_mac(chip, self.name, port=port, module=module)
        self.core = core = self.mac.core
        self.engine = core.engine
        self.wire = core.wire
        self.faults = core.faults  # a `Faults`, whose fields make things go wrong
        self.violations = core.violations  # the `RuleError` for each rule that was broken
        self.device_id = core.chip.device_id
        self._bar = TrappingBar(self.mac)
        self._lock = self._bar.lock
        self.bar: Bar = self._bar
        self.probes, self.tell = self._bar.probes, self._bar.tell
        self.ticker: Ticker | None = core.engine
        self.closed = False  # whether it has been closed
        self.peer: SoftwareNic | None = None
        self.reported_unrecorded = 0
        self._mappings: dict[Memory, _Mapping] = {}
        self.next_iova = FIRST_IOVA  # the next mapping's IOVA, which you may raise by whole pages
        self.faults.on_change = self._apply_faults
        self.wire.record(SENT_LIMIT)
        with ExitStack() as self._files:
            self.rx_file = self.tx_file = None
            if rx is not None:
                self.rx_file = RxFile(rx, self.engine)
                self._files.callback(self.rx_file.close)
            if tx is not None:
                self.tx_file = TxFile(tx, self.engine)
                self._files.callback(self.tx_file.close)
            self._files = self._files.pop_all()
        for observer in observers:
            observer(self)

    def __repr__(self) -> str:
        return f"<SoftwareNic {self.name}{', closed' if self.closed else ''}>"

    def __enter__(self) -> "SoftwareNic":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError(f"{self.name} is closed: open it again")

    def map_bar(self, index: int) -> Bar:
        if index:
            raise UsageError(f"{self.name} has no BAR {index}: its registers are in BAR 0")
        return self.bar

    def read_config(self, offset: int, size: int) -> int:
        with self._lock:
            self.check_open()
            value = self.mac.config.read(offset, size)
        return (1 << 8 * size) - 1 if self.faults.removed else value

    def write_config(self, offset: int, size: int, value: int) -> None:
        with self._lock:
            self.check_open()
            self.tell("config", offset, value)
            self.mac.config.write(offset, size, value)

    def set_bus_master(self, enabled: bool) -> None:
        with self._lock:
            self.check_open()
            command = self.mac.config.read(COMMAND, 2) & ~BUS_MASTER
            self.write_config(COMMAND, 2, command | (BUS_MASTER if enabled else 0))

    def map(self, memory: Memory) -> int:
        if not isinstance(memory, Memory):
            raise UsageError(
                f"map() takes what allocate() returns, not a {type(memory).__name__}: "
                "map the memory itself, and keep any view for your own use"
            )
        with self._lock:
            self.check_open()
            if mapping := self._mappings.get(memory):
                mapping.users += 1
                return mapping.iova
            # No address is used twice and a gap follows each mapping, so stray DMA faults.
            iova = self.next_iova
            self.next_iova += (memory.size // IOVA_ALIGNMENT + 2) * IOVA_ALIGNMENT
            self._mappings[memory] = _Mapping(iova)
            self.engine.map(iova, memory.size, memory.address, True)
            return iova

    def unmap(self, memory: Memory) -> None:
        with self._lock:
            if self.closed:
                return
            if not (mapping := self._mappings.get(memory)):
                raise UsageError(f"that memory is not mapped for {self.name}: unmap it only once")
            if mapping.users > 1:
                mapping.users -= 1
                return
            span = mapping.iova, mapping.iova + memory.size - 1
            if self.mac.can_reach_memory:
                user = self.mac.rx.user_of(*span) or self.mac.tx.user_of(*span)
                self.core.require(not user, "unmap-in-use", f"{user} can still reach it")
            self.engine.unmap(*span)
            del self._mappings[memory]

    def enable_interrupts(self, vectors: int) -> list[int]:
        with self._lock:
            self.check_open()
            if not 0 < vectors <= self.core.chip.vectors:
                raise UsageError(f"{self.name} has 1 to {self.core.chip.vectors} MSI-X vectors")
            interrupts = self.mac.interrupts
            for vector in set(range(vectors)) - set(interrupts.eventfds):
                interrupts.connect(vector, os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))
            return [interrupts.eventfds[vector] for vector in range(vectors)]

    def release_requested(self) -> bool:
        return self.faults.release_requested

    def reset(self) -> None:
        """Reset the device, as VFIO does when it is opened."""
        with self._lock:
            self.check_open()
            self.mac.reset_function()

    def now(self) -> float:
        return self.core.clock.now

    def sleep(self, seconds: float) -> None:
        """Takes no real time. The NIC runs meanwhile."""
        self.tell("sleep", 0, round(seconds * 1e6))
        self._run()
        with self._lock:
            self.core.clock.advance(max(seconds, 0))
        self._run()
        self.tell("look")

    def _run(self) -> None:
        if not self.closed and not self.manual:
            self.engine.run()

    def close(self) -> None:
        with self._lock:
            if self.closed:
                return
            self.set_bus_master(False)
            self.closed = True
            self.probes.clear()
            self._bar.mac = None
            self.mac.close()
            self.engine.unmap(0, (1 << 64) - 1)
            self._mappings.clear()
            if self.peer:
                self.peer.peer = None
            self.peer = None
        self._files.close()

    # What only a software NIC can do

    def _apply_faults(self) -> None:
        with self._lock:
            if not self.closed:
                self.mac.apply_faults()
        self.engine.wake()

    def insert_module(self, module: str) -> None:
        """Change an 82599's SFP+ module.

        The modules are "passive", "active", "optics", "dual-rate", "1g", "1g-copper", "blank"
        (which has no compliance codes) and "empty".
        """
        with self._lock:
            self.check_open()
            if not isinstance(self.mac.medium, Cage):
                raise UsageError(f"{self.name} has a copper port: only the 82599 takes modules")
            self.mac.medium.insert(module)

    def step(self) -> None:
        """Give the NIC one tick, even while `manual` is set."""
        self.tell("look")
        self.engine.run(by_driver=True)
        self.tell("look")

    def rings(self) -> list[Ring]:
        """The descriptor rings that the driver has described to the NIC."""
        with self._lock:
            return [] if self.closed else self.mac.rx.rings() + self.mac.tx.rings()

    def mapped(self) -> list[range]:
        """Return the ranges of device addresses (IOVAs) that the NIC can reach."""
        with self._lock:
            return [range(it.iova, it.iova + memory.size) for memory, it in self._mappings.items()]

    def peek(self, iova: int, size: int) -> bytes | None:
        """Return what the NIC would read at `iova` by DMA, or None if that is not mapped."""
        with self._lock:
            for memory, mapping in self._mappings.items():
                if 0 <= (start := iova - mapping.iova) <= memory.size - size:
                    return bytes(memoryview(memory)[start : start + size])
        return None

    @property
    def manual(self) -> bool:
        """While set, the NIC moves no packet except in step()."""
        return self.engine.manual

    @manual.setter
    def manual(self, value: bool) -> None:
        self.engine.manual = value

    @property
    def timed(self) -> bool:
        """While set, the time spent in ticks that have work adds up in `tick_seconds`."""
        return self.engine.timed

    @timed.setter
    def timed(self, value: bool) -> None:
        self.engine.timed = value

    @property
    def tick_seconds(self) -> float:
        """The real time that the model has used while `timed` was set."""
        return self.engine.tick_seconds

    @property
    def sent_frames(self) -> int:
        """The number of packets that the NIC has sent."""
        return self.engine.totals()["sent"]

    @property
    def sent_bytes(self) -> int:
        """The bytes of those packets, with padding and without CRCs."""
        return self.engine.totals()["sent_bytes"]

    @property
    def waiting(self) -> int:
        """The packets that have yet to reach a descriptor, not counting the unread part of `rx`."""
        return sum(self.wire.waiting)

    @property
    def rx_file_done(self) -> bool | None:
        """Whether all of the rx= file has reached descriptors; None without one."""
        if self.rx_file is None:
            return None
        return self.rx_file.exhausted and not self.wire.waiting[0]

    @property
    def warnings(self) -> list[str]:
        return self.rx_file.warnings if self.rx_file else []
