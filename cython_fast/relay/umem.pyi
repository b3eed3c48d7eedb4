from typing import final

from pydrv._fast.base.memory import Memory
from pydrv._fast.batch.umem import Umem

@final
class Patchwork(Memory):
    def __new__(cls, size: int, flags: int = ...) -> Patchwork: ...
    def patch(self, address: int, size: int, fd: int, offset: int, page_size: int) -> None: ...
    def show(self, address: int, size: int) -> None: ...

def umem_over(
    memory: Memory, size: int, frame_size: int, headroom: int, unaligned: bool
) -> Umem: ...
