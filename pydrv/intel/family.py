"""What Intel's families do alike. Their data plane is one, and takes the differences as data."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from pydrv._fast.drivers.advanced.descriptors import DescriptorRing, RxRing, TxRing
from pydrv._fast.drivers.advanced.interrupt import Interrupt
from pydrv._fast.drivers.advanced.queue import QueuePair
from pydrv._fast.xsk.ring import Rings
from pydrv._fast.xsk.umem import UmemArea
from pydrv.intel import counters, rss
from pydrv.intel.buffers import buffer_size
from pydrv.intel.describe import describe
from pydrv.intel.registers import IntelRegisters
from pydrv.intel.rings import DESCRIPTOR_BYTES, start_rx, start_tx, stop_rx, stop_tx
from pydrv.memory import Memory, allocate
from pydrv.nic.chip import Chip, Settings
from pydrv.nic.driver import MacCounts, Nic, NicRing, Queue
from pydrv.nic.observe import step
from pydrv.units import longest_frame
from pydrv.xsk.port import STANDARD_MTU

STANDARD_FRAME_LIMIT = 1522
SLOTS, MOST_SLOTS, IDLE_SLOTS = 1024, 4096, 64


class IntelNic(Nic):
    rx_error_mask: ClassVar[int]  # the bits of an Rx descriptor that condemn a packet
    report_every_packet: ClassVar[bool]  # whether every Tx packet asks for a write-back
    rx_thresholds: ClassVar[Mapping[str, int]]  # when to fetch and write back descriptors
    tx_thresholds: ClassVar[Mapping[str, int]]
    rss_mode: ClassVar[int]  # the value of MRQC.MRQE that means plain RSS
    good_count_includes_missed: ClassVar[bool]

    regs: IntelRegisters
    rss_entries = 128  # 0 if it has no RSS

    def __init__(self, regs: IntelRegisters, chip: Chip, settings: Settings) -> None:
        super().__init__(regs, chip, settings)
        self.frame_limit = max(longest_frame(settings.mtu), STANDARD_FRAME_LIMIT)

    @abstractmethod
    def reset(self) -> None:
        """Stop all DMA and return the NIC to its defaults."""

    @step
    def set_up_addresses(self) -> None:
        """Learn our MAC address, and forget those that the last owner listened to."""
        regs = self.regs
        address = regs.RAL[0].read() | regs.RAH[0].get("ADDRESS") << 32  # Loaded from the NVM.
        self.mac = address.to_bytes(6, "little").hex(":")
        regs.RAH[0].update(AV=1)
        for register in regs.RAH[1:] + regs.MTA:
            register.write(0)

    @step
    def shut_down(self) -> None:
        """Reset the NIC and hand it back to its firmware."""
        self.reset()
        self.regs.CTRL_EXT.update(DRV_LOAD=0)

    def make_queue(
        self, umem: UmemArea, rings: Rings, index: int, rx_index: int | None, eventfd: int
    ) -> Queue:
        return IntelQueue(self, umem, rings, index, rx_index, eventfd)

    @step
    def idle(self, rx_index: int) -> None:
        """Run a queue with no socket on an empty ring. Disabled, it would not count its drops."""
        start_rx(self.regs, rx_index, self._idle_iova, IDLE_SLOTS, 2, self.rx_thresholds)

    @cached_property
    def _idle_iova(self) -> int:
        return self.regs.device.map(allocate(IDLE_SLOTS * DESCRIPTOR_BYTES))

    def spread(self, rx_indices: Sequence[int]) -> None:
        rss.steer(self.regs, rx_indices, self.rss_entries)

    def take_mac_counts(self) -> MacCounts:
        return counters.take_mac_counts(self.regs, self.good_count_includes_missed)


class IntelQueue(Queue):
    """Two descriptor rings in DMA memory, and the compiled backend that works on them."""

    backend: QueuePair

    def __init__(
        self,
        nic: IntelNic,
        umem: UmemArea,
        rings: Rings,
        index: int,
        rx_index: int | None,
        eventfd: int,
    ) -> None:
        super().__init__(index, rx_index)
        self.nic, self.regs, device = nic, nic.regs, nic.regs.device
        regs, rx, tx, interrupt, reach = nic.regs, None, None, None, 0
        with self.mappings:  # Unmapped again if a step fails.
            umem_iova = self._map(umem.memory)
            if rx_index is not None:
                self.buffer_kb, reach = buffer_size(umem, nic.frame_limit)
                # More slots ride out a longer pause, but cycle more frames through the caches.
                slots = min(max(rings.fill.size // 2, SLOTS), MOST_SLOTS)
                place = (*self._ring(slots), device.bar, regs.RDT[rx_index].offset, umem_iova)
                rx = RxRing(*place, error_mask=nic.rx_error_mask)
                interrupt = Interrupt(
                    device.bar, device.ticker, rx_index, eventfd,
                    cause=regs.EICR.offset, unmask=regs.EIMS.offset, status=regs.STATUS.offset,
                )  # fmt: skip
            if rings.tx.size:
                place = (*self._ring(SLOTS), device.bar, regs.TDT[index].offset, umem_iova)
                tx = TxRing(*place, report_every_packet=nic.report_every_packet)
            self.backend = QueuePair(
                umem, rings, rx, tx, rx_reach=reach, interrupt=interrupt, ticker=device.ticker,
                frame_limit=longest_frame(nic.settings.mtu), filter=nic.settings.filter,
                multi_buffer=nic.settings.mtu > STANDARD_MTU, hashes=nic.rss_entries > 0,
            )  # fmt: skip
            self.mappings = self.mappings.pop_all()

    def _map(self, memory: Memory) -> int:
        iova = self.regs.device.map(memory)
        self.mappings.callback(self.regs.device.unmap, memory)
        return iova

    def _ring(self, slots: int) -> tuple[Memory, int, int]:
        memory = allocate(DescriptorRing.bytes_needed(slots), node=self.regs.device.numa_node)
        return memory, self._map(memory), slots

    def start(self) -> None:
        nic, rx, tx = self.nic, self.backend.nic_rx, self.backend.nic_tx
        if tx:
            start_tx(self.regs, self.index, tx.iova, tx.slots, nic.tx_thresholds)
        if rx and self.rx_index is not None:
            if self.regs.RXDCTL[self.rx_index].get("ENABLE"):  # It was idling.
                stop_rx(self.regs, self.rx_index)
            start_rx(self.regs, self.rx_index, rx.iova, rx.slots, self.buffer_kb, nic.rx_thresholds)

    def stop(self) -> None:
        if self.rx_index is not None:
            stop_rx(self.regs, self.rx_index)
            self.nic.idle(self.rx_index)
        if self.backend.nic_tx:
            stop_tx(self.regs, self.index)

    def rewind(self) -> None:
        self.backend.rewind()

    def tx_backlog(self) -> tuple[int, int] | None:
        if not (self.backend.nic_tx and self.backend.nic_tx.pending):
            return None
        head, tail = self.regs.TDH[self.index].read(), self.regs.TDT[self.index].read()
        return (head, tail) if head != tail else None  # If equal, the application has yet to look.

    def nic_rings(self, descriptors: int = 0) -> dict[str, NicRing]:
        return describe(self.backend, self.regs, self.rx_index or 0, self.index, descriptors)
