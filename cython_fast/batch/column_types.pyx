"""The arrays that columns come as. To numpy a string is unequal to every number, so a rule like
batch["ipv4.dst"] == "10.0.0.2" would match nothing. These hand such operands to `comparisons`.

Numbers go straight to numpy, on plain views, since it is slow to work on a subclass.
"""

cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from pydrv._fast.batch cimport arithmetic

import numpy as np

from pydrv.packets import comparisons

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_View(cnp.ndarray, void *dtype, PyTypeObject *kind)
    object PyArray_New(PyTypeObject *kind, int dimensions, cnp.npy_intp *shape, int dtype,
                       void *strides, void *data, int itemsize, int flags, PyObject *parent)
    object ndarray_getitem "PyArray_Type.tp_as_mapping->mp_subscript" (array, index)

cdef object ndarray = np.ndarray, WHERE = np.where, SEARCHSORTED = np.searchsorted
cdef object ndarray_function = np.ndarray.__array_function__
cdef frozenset COMPARING = comparisons.COMPARING, MASKING = comparisons.MASKING
cdef frozenset MIXING = comparisons.MIXING, JOINING = comparisons.JOINING
cdef object is_written_out = comparisons.is_written_out, WIDEST = comparisons.WIDEST
cdef dict OPERATIONS = {
    np.add: arithmetic.ADD, np.subtract: arithmetic.SUBTRACT,
    np.equal: arithmetic.EQUAL, np.not_equal: arithmetic.NOT_EQUAL,
    np.less: arithmetic.LESS, np.less_equal: arithmetic.AT_MOST,
    np.greater: arithmetic.GREATER, np.greater_equal: arithmetic.AT_LEAST,
}


cdef inline view(array, kind):
    return PyArray_View(<cnp.ndarray>array, NULL, <PyTypeObject *>kind)


cdef inline plain(value):
    return view(value, ndarray) if is_column(value) else value


cdef inline bint needs_parsing(value) except -1:
    if type(value) is int:
        return value > WIDEST
    if cnp.PyArray_Check(value) and cnp.PyArray_ISNUMBER(value):
        return False
    return not isinstance(value, cnp.number) and is_written_out(value)


cdef first_column(values):
    for value in values:
        if is_column(value):
            return value


cdef like(column, result):
    """What was made of addresses, by masking or choosing, is addresses too."""
    if type(column) is not NUMBERS and cnp.PyArray_CheckExact(result):
        if cnp.PyArray_ISINTEGER(result):
            return view(result, type(column))
    return result


cdef bint fits(value, cnp.ndarray column) except -1:
    """Whether it is an int that the column's type can hold, and not negative."""
    if type(value) is not int or not cnp.PyArray_ISINTEGER(column):
        return False
    cdef cnp.npy_intp bits = 8 * cnp.PyArray_ITEMSIZE(column) - cnp.PyArray_ISSIGNED(column)
    return 0 <= value <= <uint64_t>-1 >> 64 - bits


cdef operand(cnp.ndarray column, value):
    """numpy is slow to find a type for an int. Sparing it that pays for the detour through here."""
    if not fits(value, column):
        return plain(value)
    cdef uint64_t number = value
    cdef cnp.ndarray scalar = cnp.PyArray_EMPTY(0, NULL, cnp.PyArray_TYPE(column), 0)
    memcpy(cnp.PyArray_DATA(scalar), &number, cnp.PyArray_ITEMSIZE(scalar))  # Little-endian.
    return scalar


def operator(ufunc, name):
    cdef bint masks = ufunc in MASKING, reflected = name in ("__rand__", "__ror__", "__rxor__")
    cdef arithmetic.Operation operation = OPERATIONS.get(ufunc, arithmetic.ANY_OTHER)
    numpys = getattr(ndarray, name)

    def method(cnp.ndarray self not None, other):
        if operation and arithmetic.is_plain_row(self) and fits(other, self):
            result = arithmetic.with_number(operation, self, other)
            return like(self, result) if masks else result
        if needs_parsing(other) and cnp.PyArray_ISINTEGER(self):
            return ufunc(other, self) if reflected else ufunc(self, other)
        array, other = view(self, ndarray), operand(self, other)
        if cnp.PyArray_CheckExact(other) and cnp.PyArray_TYPE(other) == cnp.PyArray_TYPE(array):
            result = ufunc(other, array) if reflected else ufunc(array, other)
        else:
            result = numpys(array, other)
        return like(self, result) if masks else result

    return method


def reduction(numpys):
    return lambda self, *arguments, **options: numpys(view(self, ndarray), *arguments, **options)


class Numbers(np.ndarray):
    """A column of numbers."""

    __slots__ = ()
    bits = 0  # Of an address.

    __eq__, __ne__ = operator(np.equal, "__eq__"), operator(np.not_equal, "__ne__")
    __lt__, __le__ = operator(np.less, "__lt__"), operator(np.less_equal, "__le__")
    __gt__, __ge__ = operator(np.greater, "__gt__"), operator(np.greater_equal, "__ge__")
    __add__, __sub__ = operator(np.add, "__add__"), operator(np.subtract, "__sub__")
    __mul__, __mod__ = operator(np.multiply, "__mul__"), operator(np.remainder, "__mod__")
    __and__, __rand__ = operator(np.bitwise_and, "__and__"), operator(np.bitwise_and, "__rand__")
    __or__, __ror__ = operator(np.bitwise_or, "__or__"), operator(np.bitwise_or, "__ror__")
    __xor__, __rxor__ = operator(np.bitwise_xor, "__xor__"), operator(np.bitwise_xor, "__rxor__")
    __lshift__ = operator(np.left_shift, "__lshift__")
    __rshift__ = operator(np.right_shift, "__rshift__")
    all, any, sum = reduction(ndarray.all), reduction(ndarray.any), reduction(ndarray.sum)
    max, min = reduction(ndarray.max), reduction(ndarray.min)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        arrays = [plain(value) for value in inputs]
        out = options.get("out")
        if out is not None:
            options["out"] = tuple([plain(value) for value in out])
        if "where" in options:
            options["where"] = plain(options["where"])
        if len(inputs) == 2 and method == "__call__" and cnp.PyArray_ISINTEGER(self):
            if needs_parsing(arrays[0]) or needs_parsing(arrays[1]):
                if ufunc in COMPARING:
                    return comparisons.compare(self.bits, ufunc, *arrays, **options)
                arrays = [comparisons.parse(self.bits, value) for value in arrays]
        result = getattr(ufunc, method)(*arrays, **options)
        if out is not None and len(out) == 1:
            return out[0]
        return like(self, result) if ufunc in MASKING else result

    def __array_function__(self, function, types, arguments, options):
        column = self
        if function is WHERE:  # Its condition says nothing about its values.
            column = first_column(arguments[1:])
        if column is None or function not in MIXING or not cnp.PyArray_ISINTEGER(column):
            result = ndarray_function(self, function, types, arguments, options)
            if function is np.unique and type(result) is tuple:  # With counts or indices.
                return (like(self, result[0]), *result[1:])
            return like(self, result) if function in JOINING else result
        cdef bint is_simple = not options and column.bits != 128
        for value in arguments:
            is_simple = is_simple and not needs_parsing(value)
        arguments = tuple([plain(value) for value in arguments])
        if is_simple:
            result = ndarray_function(self, function, types, arguments, options)
        else:
            options = {name: plain(value) for name, value in options.items()}
            result = comparisons.mix(column.bits, function, arguments, options)
        return result if function is SEARCHSORTED else like(column, result)

    def __contains__(self, value):
        return comparisons.contains(self.bits, view(self, ndarray), value)

    def __repr__(self):
        return repr(view(self, ndarray))


def item_type(number, column_type):
    """One address out of a column is a numpy number, which compares as its column does."""

    def comparison(name):
        numpys = getattr(number, name)

        def method(self, other):
            if needs_parsing(other):
                return getattr(view(np.array(self), column_type), name)(other)
            return numpys(self, other)

        return method

    names = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
    methods = {name: comparison(name) for name in names}
    methods |= {"__hash__": number.__hash__, "__repr__": lambda self: repr(number(int(self)))}
    return type(number.__name__, (number,), methods)


class Addresses(Numbers):
    __slots__ = ()

    def __getitem__(self, index):
        item = ndarray_getitem(self, index)
        if cnp.PyArray_Check(item) or type(item) is not self.item_type.__base__:
            return item
        return self.item_type(item)


class IPv4Addresses(Addresses):
    __slots__ = ()
    bits = 32


class MacAddresses(Addresses):
    __slots__ = ()
    bits = 48


class IPv6Addresses(Numbers):
    """Each is two numbers, along the last axis."""

    __slots__ = ()
    bits = 128

    def __getitem__(self, index):
        item = ndarray_getitem(self, index)
        if type(index) is tuple and len(index) > 1 and is_column(item):
            if type(index[len(index) - 1]) is not slice or item.shape[item.ndim - 1] != 2:
                return view(item, Numbers)  # Half of an address is none.
        return item


cdef object NUMBERS = Numbers  # Spares a look-up by name.
IPv4Addresses.item_type = item_type(np.uint32, IPv4Addresses)
MacAddresses.item_type = item_type(np.uint64, MacAddresses)


cdef bint is_column(value) noexcept:
    return PyObject_TypeCheck(value, <PyTypeObject *>NUMBERS)


cdef kind_of(field):
    if not field.is_address:
        return Numbers
    return {32: IPv4Addresses, 48: MacAddresses, 128: IPv6Addresses}[field.bits]


cdef cnp.ndarray new_column(kind, cnp.npy_intp rows, int dtype, cnp.npy_intp width):
    """An array to fill and return. It is read-only, as a write to a copy would be lost."""
    cdef cnp.npy_intp[2] shape = [rows, width]
    cdef cnp.ndarray column = <cnp.ndarray>PyArray_New(
        <PyTypeObject *>kind, 1 if width == 1 else 2, shape, dtype, NULL, NULL, 0, 0, NULL
    )
    cnp.PyArray_CLEARFLAGS(column, cnp.NPY_ARRAY_WRITEABLE)
    return column
