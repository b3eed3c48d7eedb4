"""The kinds of handler that run() accepts, and how a Python function becomes one."""

import ctypes
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, overload

from pydrv._fast.handler import Handler
from pydrv._fast.loops.handling import BatchHandler, drop, swap_macs
from pydrv.errors import Error, SetupError, UsageError
from pydrv.packets.libraries import load_library

__all__ = ["Handler", "as_handler", "drop", "handler", "load_handler", "swap_macs"]

SIGNATURE = "uint32_t f(uint8_t *data, uint32_t length, uint32_t room, void *context)"


@overload
def handler(function: Callable[..., object], /) -> BatchHandler: ...
@overload
def handler(*state: Any, **named_state: Any) -> Callable[[Callable[..., object]], BatchHandler]: ...
def handler(*state: Any, **named_state: Any) -> Any:
    """Compile `function(packet, *state)` with Numba into a handler for `run`.

    Write `@pydrv.handler` above the function, or `@pydrv.handler(name=value, ...)` to give it
    state. The state is numpy arrays and tables, which stay shared with Python. The function returns
    a verdict: see docs/handlers.md#verdicts. Code that is not known to be safe raises `UsageError`.
    """
    if find_spec("numba") is None:
        raise SetupError("@pydrv.handler needs Numba: pip install 'numba==0.68.*'")
    from pydrv.packets.compiling import make_handler  # Only its users wait for LLVM to load.

    def make(function: Any, state: tuple[Any, ...] = state) -> BatchHandler:
        made = make_handler(function, state, named_state)
        arguments = inspect.signature(function).bind(None, *state, **named_state)
        arguments.apply_defaults()
        made.state = dict(list(arguments.arguments.items())[1:])
        return made

    return make(state[0], ()) if len(state) == 1 and callable(state[0]) else make


def as_handler(candidate: object) -> Handler:
    """Accepts a Handler, a ctypes function pointer or a Numba cfunc."""
    if isinstance(candidate, Handler):
        return candidate
    pointer = getattr(candidate, "ctypes", candidate)
    if isinstance(pointer, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        _check_signature(pointer)
        return Handler(ctypes.cast(pointer, ctypes.c_void_p).value or 0, owner=candidate)
    function = inspect.unwrap(candidate) if callable(candidate) else None
    if inspect.isfunction(function):
        raise UsageError(
            f"{function.__name__} is a Python function, and run() calls compiled ones only: "
            f"write @pydrv.handler above `def {function.__name__}(packet):`, "
            "or use receive() and send() in place of run()"
        )
    raise UsageError(
        f"{candidate!r} is no handler: use a function marked @pydrv.handler, a ctypes pointer or "
        f"a Numba cfunc for `{SIGNATURE}`, or pydrv.Handler(address)"
    )


def _check_signature(pointer: Any) -> None:
    if pointer._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # type: ignore[attr-defined]
        raise UsageError("a handler runs without the GIL: use CDLL or CFUNCTYPE, not PyDLL")
    if pointer.argtypes is None:
        return  # A library does not say what its functions take.
    sizes = [ctypes.sizeof(kind) if kind else 0 for kind in (pointer.restype, *pointer.argtypes)]
    if sizes != [4, 8, 4, 4, 8]:
        raise UsageError(f"this function's arguments or result are wrong: declare `{SIGNATURE}`")


def load_handler(text: str, old_state: dict[str, Any] | None = None) -> Handler:
    """The handler that FILE:FUNCTION names, in a Python file or a shared library.

    A Python file finds `old_state` among its globals.
    """
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"{text!r} names no handler: write FILE:FUNCTION, as in filter.py:keep")
    path = Path(file).expanduser().resolve()
    if not os.path.isfile(path):
        raise UsageError(
            f"there is no file {file}: give the path of the handler's file, "
            "in a folder that you may enter"
        )
    if ".so" in path.suffixes:
        return _load_from_library(path, name)
    names = _run_file(path, old_state or {})
    if name not in names:
        known = ", ".join(key for key, value in names.items() if isinstance(value, Handler))
        remedy = f"use one of {known}" if known else "define it, marked @pydrv.handler"
        raise UsageError(f"{file} has no {name}: {remedy}")
    return as_handler(names[name])


def _load_from_library(path: Path, name: str) -> Handler:
    library = load_library(path)
    try:
        return as_handler(library[name])
    except AttributeError:
        raise UsageError(
            f'{path} has no {name}: have it export `{SIGNATURE}`, in C++ as extern "C"'
        ) from None


def _run_file(path: Path, old_state: dict[str, Any]) -> dict[str, Any]:
    sys.path.insert(0, str(path.parent))  # As for a script, so that it finds its neighbours.
    try:
        # It stays loaded, since a handler may point into any of its objects.
        module = sys.modules[str(path)] = ModuleType(str(path))
        vars(module).update(__file__=str(path), old_state=old_state)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return vars(module)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        calls = [c for c in traceback.extract_tb(error.__traceback__) if c.filename == str(path)]
        line = f", line {calls[-1].lineno}" if calls else ""
        raise UsageError(
            f"{path}{line}: {type(error).__name__}: {error}. Mend the file so that Python runs it."
        ) from error
    finally:
        sys.path.remove(str(path.parent))
