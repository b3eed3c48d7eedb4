"""A UMEM that lives in another process, seen through the files that it maps."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from posix.mman cimport MAP_FAILED, MAP_FIXED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap
from posix.types cimport off_t

from pydrv._fast.base.memory cimport Memory
from pydrv._fast.batch.umem cimport Umem
from pydrv._fast.relay.lost_pages cimport stop_watching, watch
from pydrv._fast.xsk.umem cimport UmemArea

import numpy as np


@cython.final
cdef class Patchwork(Memory):
    """Pieces of files side by side. It starts as blank address space, of which show() picks a part.

    Huge pages can only be mapped whole, while a UMEM may start and end inside one. Only the part
    that is shown is ever mapped for a NIC.
    """

    cdef uint8_t *whole
    cdef size_t whole_size

    def __cinit__(self, *arguments):
        self.whole, self.whole_size = self.base, self.size

    def __dealloc__(self):
        stop_watching(<uintptr_t>self.whole, self.whole_size)
        self.base, self.size = self.whole, self.whole_size  # for Memory to unmap

    def patch(self, uintptr_t address, size_t size, int fd, off_t offset, size_t page_size):
        cdef int flags = MAP_SHARED | MAP_FIXED
        check_inside(self, address, size)
        if mmap(<void *>address, size, PROT_READ | PROT_WRITE, flags, fd, offset) == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        watch(address, size, page_size)

    def show(self, uintptr_t address, size_t size):
        check_inside(self, address, size)
        self.base, self.size = <uint8_t *>address, size

    def detach(self):
        shown = self.address, self.size
        self.show(<uintptr_t>self.whole, self.whole_size)
        Memory.detach(self)
        self.show(*shown)


cdef int check_inside(Patchwork memory, uintptr_t address, size_t size) except -1:
    if size > memory.whole_size or address - <uintptr_t>memory.whole > memory.whole_size - size:
        raise ValueError("that is outside the address space that was set aside")
    return 0


def umem_over(Memory memory not None, uint64_t size, frame_size, headroom, unaligned):
    """A Umem of `size` bytes, which in unaligned mode need be no whole number of frames."""
    if size > memory.size:
        raise ValueError(f"{size} bytes do not fit {memory.size}")
    cdef Umem umem = Umem(1)
    umem.area = UmemArea(memory, size // frame_size, frame_size, headroom, unaligned)
    if unaligned:
        umem.area.size = size
    umem.data = np.frombuffer(memory, np.uint8, size)
    return umem
