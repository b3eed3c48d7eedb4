cimport cython
from libc.stdint cimport uint32_t

from pydrv._fast.batch.pool cimport Pool
from pydrv._fast.packet.headers cimport Layers
from pydrv._fast.xsk.ring cimport Desc


@cython.final
cdef class Parse:
    cdef Layers *layers
    cdef uint32_t count
    cdef uint32_t present  # The headers that any row has.
    cdef uint32_t aligned  # Those that every row has at the same offset, as far as is known.
    cdef Pool pool
    cdef const Desc *rows
    cdef dict copies  # By row: packets of several frames, put together.

    cdef Parse at_level(self, uint32_t level)
    cdef int join(self, uint32_t row) except -1
    cdef int join_all(self) except -1
    cdef int update_checksums(self) except -1
    cdef int write_back(self) except -1


cdef Parse parse_rows(Pool pool, const Desc *rows, uint32_t count)
