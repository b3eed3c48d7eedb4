"""All that a handler may do. Numba compiles much more, and checks little of it.

A function that is given only numbers has no array to overrun. Whatever takes an array is listed
here with the arguments for which it is known to stay inside. To allow more, add to the tables.
"""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import ir
from numba.core.unsafe import eh

from pydrv.packets.numba import bounds, halves
from pydrv.packets.numba.code import Thing, Verb
from pydrv.packets.numba.errors import ALLOCATES, ALWAYS_TRUE

Rule = Callable[..., bool]  # Takes the types of a call's arguments; a method's object comes first.


def is_value(kind):
    """Whether it is free of pointers: a number, a constant, or a tuple of such."""
    if isinstance(kind, types.Optional):
        return is_value(kind.type)
    if isinstance(kind, types.BaseTuple):
        return all(map(is_value, kind))
    numbers = types.Number | types.Boolean | types.EnumMember
    return isinstance(kind, numbers | types.NoneType | types.StringLiteral | types.DTypeSpec)


def values(*kinds):
    return all(map(is_value, kinds))


def anything(*_):
    return True


def one_array(array=None, *others):
    return isinstance(array, types.Array) and not others


def array_and_type(array=None, *others):
    return isinstance(array, types.Array) and all(isinstance(o, types.DTypeSpec) for o in others)


def one_sequence(sequence=None, *others):
    is_flat = isinstance(sequence, types.RangeType) or getattr(sequence, "ndim", 0) == 1
    return is_flat and values(*others)


def array_and_values(array=None, *others):
    return isinstance(array, types.Array) and values(*others)


def unbroken_row(array, *others):
    return array.ndim == 1 and array.layout == "C" and values(*others)


def fixed_shape(array, *sizes):
    """Numba compares the product of the sizes with the array's, and lets that overflow."""
    if len(sizes) == 1 and isinstance(sizes[0], types.BaseTuple):
        sizes = tuple(sizes[0])
    if len(sizes) == 1:
        return True
    known = [size.literal_value for size in sizes if isinstance(size, types.IntegerLiteral)]
    return len(known) == len(sizes) and min(known) >= -1 and abs(math.prod(known)) < 1 << 32


REDUCTIONS = ("all", "any", "argmax", "argmin", "mean", "prod", "std", "sum", "var")

# Their functions may be given values.
LIBRARIES = {"builtins", "cmath", "math", "numpy", "_operator", "_random", "random"}

FUNCTIONS: dict[Any, Rule] = {
    # These go through their arguments from end to end, if at all.
    **dict.fromkeys((bool, enumerate, isinstance, len, zip), anything),
    **dict.fromkeys((max, min, sum), one_sequence),
    **dict.fromkeys((getattr(np, name) for name in REDUCTIONS), array_and_type),
    **dict.fromkeys((np.asarray, np.ndenumerate), one_array),
    np.digitize: lambda value, *bins: is_value(value) and array_and_values(*bins),
    np.searchsorted: array_and_values,
    np.random.choice: one_array,
    numba.prange: values,
    # What `try` turns into.
    **dict.fromkeys((eh.mark_try_block, eh.end_try_block), anything),
    **dict.fromkeys((eh.exception_check, eh.exception_match), anything),
    # What the compiler puts in.
    bounds.operand: anything,
}

METHODS: dict[type, dict[str, Rule]] = {
    types.Array: {
        **dict.fromkeys(REDUCTIONS, array_and_type),
        "fill": array_and_values,
        "item": one_array,
        "reshape": fixed_shape,
        "transpose": one_array,
        "view": unbroken_row,  # It raises unless the bytes come out even.
    },
    types.Number: {"item": values, "view": values},
}

ATTRIBUTES: dict[type, set[str]] = {
    types.Array: {"T", "dtype", "flat", "itemsize", "nbytes", "ndim", "shape", "size", "strides"},
    types.RangeType: {"start", "stop", "step"},
    types.SliceType: {"start", "stop", "step"},
}
# Any attribute of these is a field or a constant.
NAMESPACES = types.Module | types.Record | types.BaseNamedTuple | types.EnumClass | Thing

# Subscripts have had their checks put in, and an iterator stops at the end.
HARMLESS_EXPRESSIONS = {
    *("getitem", "static_getitem", "build_tuple", "cast", "null", "undef"),
    *("getiter", "iternext", "pair_first", "pair_second", "exhaust_iter"),
}
HARMLESS_VALUES = ir.Arg | ir.Const | ir.FreeVar | ir.Global | ir.Var
HARMLESS_STATEMENTS = (
    *(ir.Branch, ir.Jump, ir.Return, ir.Del, ir.PopBlock),
    *(ir.Raise, ir.StaticRaise, ir.TryRaise, ir.StaticTryRaise),
)

USE_A_LOOP = "is not known to stay inside its arrays: write a loop over the elements"


def objection(statement, typemap):
    """Why a handler may not have this statement of Numba's typed code, if it may not."""

    def kind_of(variable):
        return typemap[variable.name]

    if isinstance(statement, HARMLESS_STATEMENTS):
        return None
    if isinstance(statement, ir.Print):
        printable = not statement.vararg and values(*map(kind_of, statement.args))
        return None if printable else "a handler can print only numbers and fixed text"
    if isinstance(statement, ir.DynamicRaise | ir.DynamicTryRaise):
        return "an exception with a computed argument is a new object: give it fixed text"
    value = statement.value if isinstance(statement, ir.Assign) else statement
    if isinstance(value, HARMLESS_VALUES):
        return None
    if not isinstance(value, ir.Expr):
        return f"a handler cannot use {type(value).__name__.lower()}: write a plain loop"
    if value.op == "call":
        arguments = [*map(kind_of, value.args), *(kind_of(each) for _, each in value.kws)]
        arguments += kind_of(value.vararg) if value.vararg else ()
        return _to_call(kind_of(value.func), arguments)
    if value.op == "getattr":
        return _to_attribute(kind_of(value.value), value.attr)
    if value.op in ("unary", "binop", "inplace_binop"):
        operands = [value.value] if value.op == "unary" else [value.lhs, value.rhs]
        return _to_operator(value, *map(kind_of, operands))
    if value.op == "static_getitem" and value.index_var is None:  # Unpacking, which has no check.
        return None if isinstance(kind_of(value.value), types.BaseTuple) else f"this {USE_A_LOOP}"
    if value.op == "phi":  # Where branches meet. Numba makes a null pointer of an unset record.
        if ir.UNDEFINED in value.incoming_values and _has_record(kind_of(statement.target)):
            name = statement.target.unversioned_name
            return f"the record {name} may be used before it is set: set it on every path"
        return None
    return None if value.op in HARMLESS_EXPRESSIONS else ALLOCATES


def takes_arrays(function):
    """Not bool() or isinstance(), by which Numba finds the branches that it need not compile."""
    is_builtin = _library_of(function) in ("builtins", "numpy")
    return is_builtin and callable(function) and function not in (bool, isinstance)


def has_effect(statement, typemap):
    """Whether an allowed statement may change anything. Verbs see to that themselves."""
    value = getattr(statement, "value", statement)
    if getattr(value, "op", None) == "inplace_binop":
        return isinstance(typemap[value.lhs.name], types.Array)
    if getattr(value, "op", None) == "call":
        name = str(getattr(typemap[value.func.name], "typing_key", "")).lower()
        return "fill" in name or "random" in name
    return isinstance(statement, ir.Print)


def _to_call(callee, arguments):
    if isinstance(callee, types.Dispatcher) and hasattr(callee.dispatcher, "is_confined"):
        return None
    if isinstance(callee, types.NamedTupleClass | types.ExceptionClass | Verb):
        return None
    if isinstance(callee, types.NumberClass):
        return None if values(*arguments) else ALLOCATES
    if isinstance(callee, types.BoundFunction):
        key = callee.typing_key  # Either "array.sum", or the type and "sum".
        name = key.rpartition(".")[2] if isinstance(key, str) else key[1]
        rule = _listed(METHODS, callee.this).get(name)
        return None if rule and rule(callee.this, *arguments) else f"this .{name}() {USE_A_LOOP}"
    function = callee.typing_key if isinstance(callee, types.Function) else None
    if function is bool and isinstance(arguments[0], types.BaseTuple):
        return ALWAYS_TRUE
    if function in FUNCTIONS and FUNCTIONS[function](*arguments):
        return None
    if function in (operator.is_, operator.is_not):
        return _to_identity(*arguments)
    if _library_of(function) == "_operator" and any(map(_has_text, arguments)):
        return _to_text(function, *arguments)
    if _library_of(function) in LIBRARIES:
        name = callee.typing_key.__name__
        return None if values(*arguments) else f"this {name}() {USE_A_LOOP}"
    return (
        "it calls code that cannot be checked, such as C or a Numba overload: "
        "call a plain Python function by its name"
    )


def _library_of(function):
    if isinstance(function, np.ufunc):
        return "numpy"
    if inspect.isbuiltin(function) and not function.__module__:  # A method, as random.random is.
        function = type(function.__self__)
    return (getattr(function, "__module__", None) or "").partition(".")[0]


def _to_attribute(owner, name):
    if isinstance(owner, types.Optional):
        owner = owner.type
    fields = getattr(getattr(owner, "dtype", None), "fields", ())
    if isinstance(owner, NAMESPACES) or is_value(owner) or name in fields:
        return None
    if name in _listed(ATTRIBUTES, owner) or name in _listed(METHODS, owner):
        return None
    if name in ("astype", "copy", "flatten", "tobytes"):
        return ALLOCATES
    return f".{name} {USE_A_LOOP}"


def _listed(table, owner):
    return next((names for kind, names in table.items() if isinstance(owner, kind)), {})


def _to_operator(expression, *operands):
    if expression.fn in (operator.is_, operator.is_not):
        return _to_identity(*operands)
    if any(map(_has_text, operands)):
        return _to_text(expression.fn, *operands)
    if expression.fn in (operator.eq, operator.ne) and halves.is_pair_and_row(*operands):
        return None
    if values(*operands):
        return None
    if expression.fn is operator.contains and is_value(operands[1]):
        return None
    if expression.op == "inplace_binop" and isinstance(operands[0], types.Array):
        return None  # bounds.operand has seen it.
    return "an operator on whole arrays makes a new one: write a loop over the elements"


def _to_text(operation, *operands):
    # `in` has the container first. Text that is nested in that is fixed, but not typed so.
    is_search = operation is operator.contains
    compared = operands[1:] if is_search else operands
    if not values(*compared) or any(map(_has_text_enum, operands)):
        return "a handler compares only fixed, plain text: use numbers, or an IntEnum"
    if types.none in operands:
        return None
    left, right = operands[0], operands[-1]
    candidates = left if is_search and isinstance(left, types.BaseTuple) else [left]
    if any(_sets_text_against_other(candidate, right) for candidate in candidates):
        return (
            "text is compared with something that is not text: "
            'for an address, write pydrv.address("10.0.0.1")'
        )
    return None


def _sets_text_against_other(one, other):
    """They would never be equal."""
    if isinstance(one, types.BaseTuple) and isinstance(other, types.BaseTuple):
        return any(map(_sets_text_against_other, one, other))
    return _has_text(one) != _has_text(other)


def _to_identity(*operands):
    """To Numba, text, bytes, packets and values that may be None are not even themselves."""
    if types.none in operands or all(map(_has_identity, operands)):
        return None
    if any(isinstance(kind, types.Optional) for kind in operands):  # == would fault on None.
        return "this may be None, so test that first: write `x is not None and x == y`"
    return "`is` can compare this only with None: write == or !="


def _has_identity(kind):
    if isinstance(kind, types.Optional) or _has_text(kind):
        return False
    return is_value(kind) or isinstance(kind, types.Array)


def _has_text_enum(kind):
    return any(_has_text(member.dtype) for member in _parts(kind, types.EnumMember))


def _has_text(kind):
    return bool(_parts(kind, types.StringLiteral | types.UnicodeType))


def _has_record(kind):
    return bool(_parts(kind, types.Record))


def _parts(kind, wanted):
    """The types of the wanted class in this one, however deep in tuples they lie."""
    if isinstance(kind, types.BaseTuple):
        return [part for item in kind for part in _parts(item, wanted)]
    return [kind] if isinstance(kind, wanted) else []
