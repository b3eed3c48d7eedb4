from libc.stdint cimport int64_t, uint32_t

from pydrv._fast.ring cimport Desc
from pydrv._fast.umem cimport Umem


cdef read_window(Umem umem, const Desc *rows, uint32_t n, offset, width)
cdef int write_window(Umem umem, const Desc *rows, uint32_t n, offset, data) except -1
cdef int push(Umem umem, Desc *rows, uint32_t n, data, at, where) except -1
cdef int pop(Umem umem, Desc *rows, uint32_t n, count, at, where) except -1
cdef int resize(Umem umem, Desc *rows, uint32_t n, lengths) except -1

cdef int check_length(Umem umem, int64_t length) except -1
cdef int find_frames(Umem umem, int64_t frames) except -1
