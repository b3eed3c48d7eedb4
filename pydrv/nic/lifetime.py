"""Ports are closed when the interpreter exits, and never by a forked child."""

import atexit
import os
import threading
import weakref
from contextlib import ExitStack
from typing import TYPE_CHECKING

from pydrv.errors import ClosedError

if TYPE_CHECKING:
    from pydrv.nic.port import NicPort

_ports: "weakref.WeakSet[NicPort]" = weakref.WeakSet()


def track(port: "NicPort") -> None:
    _ports.add(port)


def tracked() -> list["NicPort"]:
    """The ports of this process."""
    return list(_ports)


@atexit.register
def _close_all() -> None:
    with ExitStack() as ports:  # Each is closed, whichever of them fails.
        for port in tracked():
            ports.callback(port.close)


def _disown_all() -> None:
    for port in tracked():
        port.closed = port.released = True
        port.lock = threading.RLock()  # A thread that the child does not have may hold the old one.
        port.interrupts.close()
        port.regs.refusal = ClosedError(
            f"{port.name} belongs to the process that opened it: open ports after forking"
        )


os.register_at_fork(after_in_child=_disown_all)
