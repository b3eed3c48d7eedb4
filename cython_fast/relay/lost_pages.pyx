"""Survives the loss of pages that belong to another process's file.

A program may shrink the file behind its UMEM, and touching a page past the new end raises SIGBUS.
The kernel's own driver would go on with pages that nobody else can see any more. To do the same,
the signal's handler maps a blank page there, and the access is repeated.
"""

from libc.signal cimport SIGBUS, raise_
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap
)
from posix.signal cimport SA_SIGINFO, sigaction, sigaction_t, sigemptyset, siginfo_t

from pydrv._fast.base.cpu cimport full_barrier

cdef enum:  # On x86-64, pages have 4 KiB, 2 MiB or 1 GiB.
    SMALLEST_PAGE = 4096
    PAGE_SIZE_STEP = 512

# The handler can take no lock, so a span is never unlinked or freed. An empty one is used again.
cdef Span *spans = NULL
cdef sigaction_t earlier_action


cdef Span *watch(void *start, size_t size) except NULL:
    cdef Span *span = spans
    while span and span.end:
        span = span.next
    if not span:
        span = add_span()
    span.start = <uintptr_t>start
    full_barrier()
    span.end = <uintptr_t>start + size
    return span


cdef void stop_watching(Span *span) noexcept:
    span.end = 0


cdef Span *add_span() except NULL:
    global spans
    cdef Span *span = <Span *>calloc(1, sizeof(Span))
    if not span:
        raise MemoryError
    if not spans:
        catch_bus_errors()
    span.next = spans
    full_barrier()
    spans = span
    return span


cdef void catch_bus_errors() noexcept:
    cdef sigaction_t action
    action.sa_sigaction, action.sa_flags = on_bus_error, SA_SIGINFO
    sigemptyset(&action.sa_mask)
    sigaction(SIGBUS, &action, &earlier_action)


cdef void on_bus_error(int number, siginfo_t *info, void *context) noexcept nogil:
    cdef Span *span = spans if info.si_code > 0 else NULL  # A signal from kill() has no address.
    while span:
        if replace_page(span, <uintptr_t>info.si_addr):
            return
        span = span.next
    sigaction(SIGBUS, &earlier_action, NULL)
    raise_(SIGBUS)


cdef bint replace_page(Span *span, uintptr_t address) noexcept nogil:
    """Linux refuses to replace part of a huge page, so each size is tried, from the smallest."""
    cdef int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE
    cdef uintptr_t size = SMALLEST_PAGE, page = address & ~(size - 1)
    while span.start <= page < span.end and size <= span.end - page:
        if mmap(<void *>page, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED:
            return True
        size *= PAGE_SIZE_STEP
        page &= ~(size - 1)
    return False
