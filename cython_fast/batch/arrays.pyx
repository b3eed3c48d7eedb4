"""Checks the arrays that a batch is given, so that the loops can trust them."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t

from pydrv._fast.batch.arithmetic cimport is_plain_row, widened

import numpy as np

from pydrv.errors import UsageError
from pydrv.packets.fields import wrong_shape

cnp.import_array()

cdef enum:
    MAX_COUNT = 1 << 20  # Far more bytes than any packet has, and far from any overflow.


cdef cnp.ndarray as_mask(where, uint32_t count):
    cdef cnp.ndarray mask = where if cnp.PyArray_CheckExact(where) else np.asarray(where)
    is_boolean = cnp.PyArray_TYPE(mask) == cnp.NPY_BOOL or not count
    if not is_boolean or cnp.PyArray_NDIM(mask) != 1 or cnp.PyArray_DIM(mask, 0) != count:
        raise UsageError(
            f"the mask is {mask.dtype} with shape {(<object>mask).shape}, but this batch needs "
            f'{count} booleans: compare one of its columns, as in where=batch["ipv4.ttl"] > 1'
        )
    return cast(mask, cnp.NPY_BOOL)


cdef cnp.ndarray as_counts(str what, values, uint32_t count):
    """A number of bytes for each row, in a new array, from one number or one for each."""
    cdef cnp.ndarray counts = new_result(count, cnp.NPY_INT64), given = np.asarray(values)
    if not cnp.PyArray_ISINTEGER(given) and cnp.PyArray_SIZE(given):
        raise UsageError(f"{what} is a number of bytes, not {values!r}: use whole numbers")
    cdef size_t step = cnp.PyArray_NDIM(given), row
    if step > 1 or step and cnp.PyArray_DIM(given, 0) != count:
        raise wrong_shape(what, (<object>given).shape, count)
    given = cast(given, cnp.NPY_INT64)
    cdef const int64_t *source = <int64_t *>bytes_of(given)
    cdef int64_t *target = <int64_t *>bytes_of(counts)
    for row in range(count):
        target[row] = source[row * step]
        if not 0 <= target[row] <= MAX_COUNT:
            raise UsageError(f"{what}={target[row]} is out of range: use 0 to {MAX_COUNT} bytes")
    return counts


cdef cnp.ndarray as_socket_numbers(values, uint32_t count):
    """64 bits for each row, from one number or one for each."""
    if isinstance(values, int):
        return np.full(count, values if 0 <= values <= MAX_COUNT else -1, np.int64)
    cdef cnp.ndarray given = values if cnp.PyArray_Check(values) else np.asarray(values)
    if not (cnp.PyArray_ISINTEGER(given) or cnp.PyArray_ISBOOL(given)) and cnp.PyArray_SIZE(given):
        raise UsageError(
            f"send_to takes places in its list of sockets, not {given.dtype}: use whole numbers"
        )
    if not cnp.PyArray_NDIM(given):
        return as_socket_numbers(int(given), count)
    if cnp.PyArray_NDIM(given) != 1 or cnp.PyArray_DIM(given, 0) != count:
        raise wrong_shape("send_to", (<object>given).shape, count)
    return widened(given) if is_plain_row(given) else cast(given, cnp.NPY_INT64)


cdef cnp.ndarray as_byte_rows(str what, data, uint32_t count):
    """Bytes for all rows alike (one dimension), or for each row (two)."""
    if hasattr(data, "__bytes__"):
        data = bytes(data)
    given = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.asarray(data)
    if given.dtype.kind not in "iu" or not 1 <= given.ndim <= 2:
        raise UsageError(
            f"{what} takes bytes, or an array of uint8 with a row for each packet, "
            f"not {given.dtype} with shape {given.shape}"
        )
    if given.ndim == 2 and len(given) != count:
        raise wrong_shape(what, given.shape, count)
    if given.dtype != np.uint8 and (given.astype(np.int64) >> 8).any():
        raise UsageError(f"{what} takes bytes: use 0 to 255. Nothing was written.")
    return cast(given, cnp.NPY_UINT8)
