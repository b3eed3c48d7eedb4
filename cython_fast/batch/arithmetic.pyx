# distutils: extra_compile_args = -ftree-vectorize
"""The commonest things to do with a column of unsigned numbers, as in `ttl > 1` and `ttl - 1`.

For a batch's few rows, numpy takes ten times as long to choose its loop as to run it.
"""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

cnp.import_array()

ctypedef fused number_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef bint is_plain_row(cnp.ndarray column) noexcept:
    return column.ndim == 1 and cnp.PyArray_ISUNSIGNED(column) and cnp.PyArray_ISCARRAY_RO(column)


cdef cnp.ndarray widened(cnp.ndarray column):
    """A plain row as uint64."""
    cdef size_t size = cnp.PyArray_ITEMSIZE(column), rows = column.shape[0]
    if size == 8:
        return column
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, column.shape, cnp.NPY_UINT64, 0)
    if size == 1:
        widen(<uint8_t *>column.data, rows, <uint64_t *>result.data)
    elif size == 2:
        widen(<uint16_t *>column.data, rows, <uint64_t *>result.data)
    else:
        widen(<uint32_t *>column.data, rows, <uint64_t *>result.data)
    return result


cdef void widen(const number_t *values, size_t rows, uint64_t *result) noexcept:
    cdef size_t i
    for i in range(rows):
        result[i] = values[i]


cdef cnp.ndarray with_number(Operation operation, cnp.ndarray column, uint64_t number):
    """What numpy would give, for a plain row and a number that fits its type."""
    cdef int kind = cnp.NPY_BOOL if operation >= EQUAL else cnp.PyArray_TYPE(column)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, column.shape, kind, 0)
    cdef uint8_t *values = <uint8_t *>column.data
    cdef uint8_t *out = <uint8_t *>result.data
    cdef size_t size = cnp.PyArray_ITEMSIZE(column), rows = column.shape[0]
    if size == 1:
        apply[uint8_t](operation, values, number, rows, out)
    elif size == 2:
        apply[uint16_t](operation, <uint16_t *>values, number, rows, out)
    elif size == 4:
        apply[uint32_t](operation, <uint32_t *>values, number, rows, out)
    else:
        apply[uint64_t](operation, <uint64_t *>values, number, rows, out)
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
