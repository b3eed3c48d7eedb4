"""The file-backed card as a Device, for pydrv's unmodified driver."""

import ctypes
import mmap
import os
import time
from pathlib import Path

from pydrv._fast.base.bar import Bar
from pydrv.host import syscalls
from pydrv.memory import Memory

BAR_SIZE = 512 << 10
MAP_FIXED = 0x10
IOVA_STEP = 1 << 30


class FileDevice:
    name = "the file-backed 82599"
    vendor_id, device_id = 0x8086, 0x10FB
    numa_node = None
    simulated = True
    ticker = None
    warnings = ()

    def __init__(self, folder: Path) -> None:
        with open(folder / "bar", "r+b") as file:
            self.bar = Bar(Memory(BAR_SIZE, mmap.MAP_SHARED, file.fileno()))
        self._interrupt = os.open(folder / "interrupt", os.O_RDWR | os.O_NONBLOCK)
        self._iovas: dict[Memory, int] = {}

    def map(self, memory: Memory) -> int:
        """Put a shared file, named after the IOVA, in the place of the (still blank) memory."""
        if memory not in self._iovas:
            iova = self._iovas[memory] = (len(self._iovas) + 4) * IOVA_STEP
            # For a moment this takes the huge pages twice. Under bench.py there are enough.
            huge = memory.page_size > mmap.PAGESIZE and _share(memory, iova, syscalls.MFD_HUGETLB)
            if not huge and not _share(memory, iova, 0):
                raise MemoryError(f"cannot share {memory.size} bytes with the card")
        return self._iovas[memory]

    def enable_interrupts(self, vectors: int) -> list[int]:
        return [self._interrupt]

    def release_requested(self) -> bool:
        return False

    def read_config(self, offset: int, size: int) -> int:
        return 0

    def _ignore(self, *arguments: object) -> None:
        """A file has no configuration space and no IOMMU."""

    write_config = set_bus_master = unmap = close = _ignore
    now = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)


def _share(memory: Memory, iova: int, flags: int) -> bool:
    fd = syscalls.memfd_create(f"dma-{iova}", flags)
    os.ftruncate(fd, memory.size)
    result = ctypes.CDLL(None).mmap(
        *(ctypes.c_void_p(memory.address), ctypes.c_size_t(memory.size)),
        mmap.PROT_READ | mmap.PROT_WRITE,
        *(mmap.MAP_SHARED | mmap.MAP_POPULATE | MAP_FIXED, fd, ctypes.c_long(0)),
    )
    if result == -1:
        os.close(fd)
    return result != -1


def dma_memory(pid: int) -> dict[int, mmap.mmap]:
    """What a FileDevice in that process has mapped, by IOVA."""
    mappings = {}
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        if name := os.readlink(fd).partition("/memfd:dma-")[2]:
            with fd.open("r+b") as file:
                flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
                mappings[int(name.split()[0])] = mmap.mmap(file.fileno(), 0, flags)
    return mappings
