cimport numpy as cnp
from libc.stdint cimport uint64_t


cdef enum Operation:
    ANY_OTHER
    ADD
    SUBTRACT
    EQUAL  # This and the rest are comparisons.
    NOT_EQUAL
    LESS
    AT_MOST
    GREATER
    AT_LEAST


cdef bint is_plain_row(cnp.ndarray column) noexcept
cdef cnp.ndarray widened(cnp.ndarray column)
cdef cnp.ndarray with_number(Operation operation, cnp.ndarray column, uint64_t number)
