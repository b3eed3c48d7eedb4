from libc.stdint cimport uintptr_t


cdef struct Span:
    uintptr_t start, end
    Span *next


cdef Span *watch(void *start, size_t size) except NULL
cdef void stop_watching(Span *span) noexcept
