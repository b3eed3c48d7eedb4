from libc.stdint cimport uintptr_t


cdef int watch(uintptr_t start, size_t size, size_t page_size) except -1
cdef void stop_watching(uintptr_t start, size_t size) noexcept
