"""Compiles a Python function for its state, once this Numba has been seen to confine one."""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from pydrv._fast.loops.handling import LARGE_ARRAY
from pydrv.errors import SetupError, UsageError
from pydrv.packets.machine_code import MachineCode
from pydrv.packets.numba import TESTED
from pydrv.packets.numba.code import Needs, needs
from pydrv.packets.numba.compiler import confined
from pydrv.packets.numba.errors import finding
from pydrv.packets.numba.linking import link
from pydrv.packets.numba.packet import PACKET
from pydrv.packets.numba.tables import kind_of_table


def compile_handler(function: Any, state: list[Any]) -> MachineCode:
    with global_compiler_lock:
        _prove_confinement()
        return _compile(function, state)


def _canary(frame):
    try:
        frame[frame[0]] = 1
    except Exception:
        frame[2] = 1
    return frame[frame[1]] < 255


@cache
def _prove_confinement() -> None:
    """See a read and a write just past a packet's end stopped, with this Numba and this LLVM."""
    canary = _compile(_canary, []).load([])
    for written, read, faults in ((63, 63, False), (64, 0, False), (2, 64, True)):
        frame = bytearray([written, read]).ljust(128, b"\0")
        if canary._faults_on(frame, 64) != faults or any(frame[64:]):
            raise SetupError(
                f"with this Numba ({numba.__version__}) a handler could leave its arrays unnoticed:"
                f" run pip uninstall numba llvmlite, and then pip install 'numba=={TESTED}.*'"
            )


def _compile(function: Any, state: list[Any]) -> MachineCode:
    needs.set(Needs(stages=int(any(getattr(s, "nbytes", 0) >= LARGE_ARRAY for s in state))))
    dispatcher = confined(function)
    try:
        kinds = [numba.typeof(s) if isinstance(s, np.ndarray) else kind_of_table(s) for s in state]
        dispatcher.compile((PACKET, *kinds))
    except Exception as error:  # Numba's are of many unrelated classes.
        place, cause = finding(function, error)
        raise UsageError(f"{function.__name__} does not compile ({place}): {cause}") from None
    code: MachineCode = link(dispatcher.overloads[PACKET, *kinds], state)
    return code if code.is_portable else code._replace(owner=dispatcher)
