from pydrv._fast.bar import Ticker
from pydrv._fast.descriptors import DescriptorRing
from pydrv._fast.driver import Driver
from pydrv._fast.ring import Rings
from pydrv._fast.umem import Umem

class QueuePair(Driver):
    rx_ring_was_full: bool
    vectorised: bool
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
    @property
    def umem_iova(self) -> int: ...
    def counts(self) -> dict[str, int]: ...
    def rewind(self) -> None: ...
    def rx_frames(self) -> list[int]: ...
    def tx_frames(self) -> list[int]: ...
