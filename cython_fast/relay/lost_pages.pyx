"""Survives the loss of pages that belong to another process's file.

A program may shrink the file behind its UMEM, and touching a page past the new end raises SIGBUS.
The kernel's own driver would go on with pages that nobody else can see any more. To do the same,
the signal's handler maps blank pages there, and the access is repeated.
"""

from libc.signal cimport SIGBUS, raise_
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap
)
from posix.signal cimport SA_SIGINFO, sigaction, sigaction_t, sigemptyset, siginfo_t

from pydrv._fast.base.cpu cimport full_barrier


cdef extern from "<signal.h>":
    enum: BUS_ADRERR

cdef struct Span:  # One mapping of a file.
    uintptr_t start, end
    uintptr_t blank_from
    size_t page_size
    Span *next

# The handler can take no lock, so a span is never unlinked or freed. One that ends at 0 is unused.
cdef Span *spans = NULL
cdef sigaction_t earlier_action
cdef bint has_lost = False


def any_lost():
    return has_lost


cdef int watch(uintptr_t start, size_t size, size_t page_size) except -1:
    cdef Span *span = spans
    while span and span.end:
        span = span.next
    if not span:
        span = add_span()
    span.start, span.blank_from, span.page_size = start, start + size, page_size
    full_barrier()
    span.end = start + size
    return 0


cdef void stop_watching(uintptr_t start, size_t size) noexcept:
    """Forget every span in this range."""
    cdef Span *span = spans
    while span:
        if start <= span.start < start + size:
            span.end = 0
        span = span.next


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
    global has_lost
    cdef uintptr_t address = <uintptr_t>info.si_addr
    cdef Span *span = spans if info.si_code == BUS_ADRERR else NULL  # Not kill(), nor faulty RAM.
    while span and not span.start <= address < span.end:
        span = span.next
    if span and blank_the_rest(span, address):
        has_lost = True
    else:
        sigaction(SIGBUS, &earlier_action, NULL)
        raise_(SIGBUS)


cdef bint blank_the_rest(Span *span, uintptr_t address) noexcept nogil:
    """Later pages are past the file's end too. One by one, they would take too many mappings."""
    cdef int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE
    cdef uintptr_t page = address & ~(span.page_size - 1), end = span.blank_from
    if page >= end:  # Another thread has just done it.
        return True
    if mmap(<void *>page, end - page, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED:
        return False
    span.blank_from = page
    return True
