# distutils: extra_compile_args = -ftree-vectorize
"""The commonest things to do with a column and a number, as in `ttl > 1` and `ttl - 1`.

For a batch's few rows, numpy takes ten times as long to choose its loop as to run it.
"""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from pydrv._fast.batch.arrays cimport bytes_of

cnp.import_array()

ctypedef fused number_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef bint is_plain_row(cnp.ndarray column) noexcept:
    return column.ndim == 1 and cnp.PyArray_ISUNSIGNED(column) and cnp.PyArray_ISCARRAY_RO(column)


cdef cnp.ndarray with_number(Operation operation, cnp.ndarray column, uint64_t number):
    """What numpy would give, for a plain row and a number that fits its type."""
    cdef int kind = cnp.NPY_BOOL if operation >= EQUAL else cnp.PyArray_TYPE(column)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, column.shape, kind, 0)
    cdef uint8_t *values = bytes_of(column)
    cdef size_t size = cnp.PyArray_ITEMSIZE(column), rows = column.shape[0]
    if size == 1:
        apply[uint8_t](operation, values, number, rows, bytes_of(result))
    elif size == 2:
        apply[uint16_t](operation, <uint16_t *>values, number, rows, bytes_of(result))
    elif size == 4:
        apply[uint32_t](operation, <uint32_t *>values, number, rows, bytes_of(result))
    else:
        apply[uint64_t](operation, <uint64_t *>values, number, rows, bytes_of(result))
    return result


cdef void apply(Operation operation, const number_t *values, number_t number, size_t rows,
                uint8_t *result) noexcept:
    cdef uint8_t opposite = operation in (NOT_EQUAL, AT_MOST, AT_LEAST)
    cdef size_t i
    if operation in (ADD, SUBTRACT):
        number = number if operation == ADD else -number  # Both wrap round.
        for i in range(rows):
            (<number_t *>result)[i] = values[i] + number
    elif operation in (EQUAL, NOT_EQUAL):
        for i in range(rows):
            result[i] = <uint8_t>(values[i] == number) ^ opposite
    elif operation in (LESS, AT_LEAST):
        for i in range(rows):
            result[i] = <uint8_t>(values[i] < number) ^ opposite
    else:
        for i in range(rows):
            result[i] = <uint8_t>(values[i] > number) ^ opposite
