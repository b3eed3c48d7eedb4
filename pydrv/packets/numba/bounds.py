"""The checks that go before each subscript, and assignment that neither overruns nor allocates.

Numba's own `boundscheck` lets a slice past the end come out short, does not extend to the
functions called, and can be switched off from the environment.
"""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from pydrv.packets.numba.errors import BECAME_A_FLOAT

OPEN_END = np.iinfo(np.intp).max  # How Numba writes the missing end of a slice, or its inverse.


def check(container, index):
    """Raise unless container[index] lies wholly inside. Compiled code only."""


@overload(check)
def _check(container, index):
    if isinstance(container, types.BaseTuple | types.Record):  # These check for themselves.
        return lambda container, index: None
    if isinstance(container, types.Bytes):
        return lambda container, index: check_axes((len(container),), index)
    if isinstance(container, types.Array):
        return lambda container, index: check_axes(container.shape, index)
    raise TypingError(f"a handler cannot index {container}: index the array itself")


def check_byte(value):
    """A number that fills a slice of the packet must be a byte, and not, say, a whole address."""


@overload(check_byte)
def _check_byte(value):
    if isinstance(value, types.Integer):
        return lambda value: _require(-128 <= value <= 255)
    return lambda value: None


def check_axes(shape, index):
    """Compiled code only."""


@overload(check_axes)
def _check_axes(shape, index):
    def in_turn(shape, index):
        check_axes(shape, index[0])
        check_axes(shape[1:], index[1:])

    def signed(shape, index):
        _require(np.uintp(index + shape[0] if index < 0 else index) < np.uintp(shape[0]))

    def both_ends(shape, index):
        for end in (index.start, index.stop):
            _require(-shape[0] <= end <= shape[0] or end == OPEN_END or end == ~OPEN_END)

    if isinstance(index, types.UnicodeType) or (isinstance(index, types.BaseTuple) and not index):
        return lambda shape, index: None
    if isinstance(index, types.BaseTuple):
        return in_turn
    if isinstance(index, types.Integer) and not index.signed:
        return lambda shape, index: _require(np.uintp(index) < np.uintp(shape[0]))
    if isinstance(index, types.Integer):
        return signed
    if isinstance(index, types.SliceType):
        return both_ends
    if isinstance(index, types.Boolean):
        raise TypingError(
            "a handler cannot index with True or False: use int(), or if this is what add() "
            "gave, write `slot, is_new = table.add(key)`"
        )
    if isinstance(index, types.Float):
        raise TypingError(f"an index must be a whole number: {BECAME_A_FLOAT}")
    raise TypingError(f"a handler cannot index with {index}: use whole numbers or slices")


@register_jitable
def _require(condition):
    if not condition:
        raise IndexError


@register_jitable
def pair(row):
    _require(len(row) == 2)
    return row[0], row[1]


@register_jitable
def _extent(array):
    first = np.intp(array.ctypes.data)
    last = first + (len(array) - 1) * array.strides[0]
    return min(first, last), max(first, last) + array.itemsize


@register_jitable
def _are_apart(one, other):
    (start, end), (other_start, other_end) = _extent(one), _extent(other)
    return end <= other_start or other_end <= start


def _is_row(kind):
    return isinstance(kind, types.Array) and kind.ndim == 1


def operand(target, value):
    """The value, if `target += value` and its like stay inside both. Compiled code only."""


@overload(operand)
def _operand(target, value):
    def rows(target, value):
        _require(len(target) == len(value))
        # numpy would copy an operand that the result overwrites.
        same = target.ctypes.data == value.ctypes.data and target.strides == value.strides
        _require(same or _are_apart(target, value))
        return value

    if not isinstance(target, types.Array):
        return lambda target, value: value
    is_number = isinstance(value, types.Number | types.Boolean)
    if not is_number and not (_is_row(target) and _is_row(value)):
        raise TypingError("arithmetic in place takes a number, or two rows: write a loop")
    given = value if is_number else value.dtype
    if not np.can_cast(as_dtype(given), as_dtype(target.dtype), "same_kind"):
        remedy = f"write np.{target.dtype}(number)" if is_number else "write a loop"
        raise TypingError(f"an array of {target.dtype} cannot take {given} in place: {remedy}")
    return (lambda target, value: value) if is_number else rows


def assign_field(record, name, value):
    """record[name] = value, for a record or an array of them. Compiled code only."""


@overload(assign_field, prefer_literal=True)
def _assign_field(record, name, value):
    if not isinstance(name, types.StringLiteral):
        return None
    field = name.literal_value

    def single(record, name, value):
        record[field] = value

    def several(record, name, value):
        assign(record[field], slice(None, None), value)

    is_single = isinstance(record, types.Record) and field in record.fields
    return single if is_single and not isinstance(record.typeof(field), types.Array) else several


def assign(container, index, value):
    """container[index] = value, without the allocations of Numba's. Compiled code only."""


@overload(assign)
def _assign(container, index, value):
    def plain(container, index, value):
        container[index] = value

    def each(container, index, value):
        target = container[index]
        _require(len(target) == len(value))
        for i in range(len(value)):
            target[i] = value[i]

    def overlapping(container, index, value):
        target = container[index]
        _require(len(target) == len(value))
        # Overlap can be mended by the order of copying only if both take the same steps.
        _require(target.strides == value.strides or _are_apart(target, value))
        forwards = (_extent(target)[0] <= _extent(value)[0]) == (target.strides[0] > 0)
        for step in range(len(value)):
            i = step if forwards else len(value) - 1 - step
            target[i] = value[i]

    if isinstance(value, types.Number | types.Boolean | types.Record | types.EnumMember):
        return plain
    indices = index if isinstance(index, types.BaseTuple) else [index]
    if getattr(container, "ndim", 0) - sum(isinstance(i, types.Integer) for i in indices) == 1:
        if _is_row(value):
            return overlapping
        if isinstance(value, types.Bytes | types.UniTuple):
            return each
    raise TypingError(f"a handler cannot store {value} there: store a number, or a row in a row")
