"""Describes all that goes into a compiled function: its code, and whatever it names outside."""

import builtins
import dis
import enum
import inspect
import marshal
from collections.abc import Iterator
from itertools import product
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pydrv.packets import fields

# What these define is known by its name and their versions.
LIBRARIES = {"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator"}
LIBRARIES |= {"random", "_random"}
PLAIN = (bool, int, str, bytes, type(None), type(...), slice)


class UnknownError(Exception):
    """The function names something that could change without the description changing."""


def describe_function(function: FunctionType) -> list[Any]:
    """Plain values, for hashing. The function's own defaults are state, and are left out."""
    walk = _Walk()
    description = [walk.body(function)]
    # Which module an attribute is looked up in is not known, so each is tried in all.
    while pairs := [p for p in product(walk.modules, walk.attributes) if p not in walk.tried]:
        walk.tried.update(pairs)
        for module, name in pairs:
            if not _is_library(module.__name__):
                found = walk.value(getattr(module, name)) if hasattr(module, name) else None
                description.append((module.__name__, name, found))
            elif isinstance(value := vars(module).get(name), int | float):  # such as math.pi
                description.append((module.__name__, name, value))
    return description


def _is_library(module: str) -> bool:
    return module == "pydrv" or module.partition(".")[0] in LIBRARIES


def describe_dtype(dtype: np.dtype[Any]) -> str:
    return f"{dtype!r} {dtype.isalignedstruct}"


class _Walk:
    def __init__(self) -> None:
        self.functions: list[FunctionType] = []
        self.modules: dict[ModuleType, int] = {}  # Numbered, since two can have one name.
        self.attributes: dict[str, None] = {}  # A set, in an order that is the same each time.
        self.tried: set[tuple[ModuleType, str]] = set()

    def body(self, function: FunctionType) -> Any:
        self.functions.append(function)
        outside = []
        for code in _with_inner(function.__code__):
            for instruction in dis.get_instructions(code):
                if instruction.opname == "LOAD_GLOBAL":
                    outside.append(instruction.argval)
                elif instruction.opcode in dis.hasname:
                    self.attributes[instruction.argval] = None
        try:
            visible = vars(builtins) | function.__globals__
            values = [visible[name] for name in outside]
            values += [cell.cell_contents for cell in function.__closure__ or ()]
        except (KeyError, ValueError):  # It is not defined yet.
            raise UnknownError from None
        # Version 2 keeps every bit of a float. Later ones depend on which strings are shared.
        return marshal.dumps(_without_slices(function.__code__), 2), self.value(tuple(values))

    def value(self, value: Any) -> Any:
        if type(value) in PLAIN or value is fields.address:
            return "address" if value is fields.address else repr(value)
        if type(value) in (float, complex):  # repr() would lose the sign of a NaN.
            return np.array(value).tobytes()
        if isinstance(value, enum.Enum):  # Undeclared bits of a flag have no name.
            return self.value(type(value)), value.name, self.value(value.value)
        if isinstance(value, tuple):
            return self.value(type(value)), [*map(self.value, value)]
        if isinstance(value, np.dtype):
            return describe_dtype(value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            if value.flags.writeable and isinstance(value, np.ndarray):
                raise UnknownError
            return describe_dtype(value.dtype), value.shape, value.strides, value.tobytes()
        if isinstance(value, ModuleType):
            return value.__name__, self.modules.setdefault(value, len(self.modules))
        if hasattr(value, "py_func"):  # @njit, whose declared types count.
            signatures = None if value._can_compile else value.nopython_signatures
            return self.value(value.py_func), repr(signatures), repr(value.locals)
        return self._callable(value)

    def _callable(self, value: Any) -> Any:
        if value is hasattr or value is getattr:  # They name their attribute in a string.
            raise UnknownError
        if inspect.isfunction(value) and not _is_library(value.__globals__.get("__name__", "")):
            if value in self.functions:
                return self.functions.index(value)
            keywords = tuple((value.__kwdefaults__ or {}).items())
            return self.body(value), self.value((value.__defaults__, keywords))
        if isinstance(value, enum.EnumType):
            members: dict[str, Any] = dict(value.__members__)
            return issubclass(value, int), {k: self.value(m.value) for k, m in members.items()}
        if inspect.isclass(value) and issubclass(value, tuple) and hasattr(value, "_fields"):
            return value._fields, self.value(value.__new__.__defaults__)
        if inspect.isclass(value) and issubclass(value, BaseException):
            return value.__module__, value.__qualname__
        if type(value).__module__.startswith("numba.core.types"):
            return repr(value)
        owner = (
            getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__
        )
        if callable(value) and hasattr(value, "__name__") and _is_library(owner):
            return owner, value.__name__
        raise UnknownError


def _without_slices(constant: Any) -> Any:
    """Since Python 3.14 a slice can be a constant, and marshal's version 2 cannot write one."""
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=_without_slices(constant.co_consts))
    if isinstance(constant, tuple):
        return tuple(map(_without_slices, constant))
    return repr(constant) if isinstance(constant, slice) else constant


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
