import numpy as np
from numpy.typing import NDArray

from pydrv._fast.bar import Bar, Ticker
from pydrv._fast.driver import Driver
from pydrv._fast.memory import Memory
from pydrv._fast.ring import Rings
from pydrv._fast.umem import Umem

class DescriptorRing:
    @staticmethod
    def bytes_needed(slots: int) -> int: ...
    def __init__(
        self, memory: Memory, iova: int, slots: int, bar: Bar, tail_offset: int
    ) -> None: ...
    @property
    def memory(self) -> Memory: ...
    @property
    def iova(self) -> int: ...
    @property
    def slots(self) -> int: ...
    @property
    def descriptors(self) -> NDArray[np.uint64]: ...
    @property
    def posted(self) -> int: ...
    @property
    def finished(self) -> int: ...
    @property
    def pending(self) -> int: ...

class QueuePair(Driver):
    rx_ring_was_full: bool
    def __init__(
        self,
        umem: Umem,
        rings: Rings,
        *,
        rx: DescriptorRing | None,
        tx: DescriptorRing | None,
        umem_iova: int,
        ticker: Ticker | None,
        rx_error_mask: int,
        report_every_packet: bool,
        rx_reach: int,
        frame_limit: int,
        multi_buffer: bool,
    ) -> None: ...
    @property
    def rx_descriptors(self) -> DescriptorRing | None: ...
    @property
    def tx_descriptors(self) -> DescriptorRing | None: ...
    def counts(self) -> dict[str, int]: ...
    def rewind(self) -> None: ...
    def rx_frames(self) -> list[int]: ...
