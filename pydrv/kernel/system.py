"""System calls that Python lacks, and descriptors that a forked child must not keep."""

import ctypes
import os
from contextlib import ExitStack

libc = ctypes.CDLL(None, use_errno=True)
_held: set[int] = set()
_kept: set[ExitStack] = set()


def checked(result: int) -> int:
    """The result of a libc call, or its errno as an exception."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def hold(resources: ExitStack, fd: int) -> int:
    """Keep `fd` until `resources` closes, in this process alone."""
    resources.callback(os.close, fd)
    withhold_from_children(resources, fd)
    return fd


def keep(resources: ExitStack) -> ExitStack:
    """Take over `resources`, out of the garbage collector's reach: it would close them in any
    order, and before their owner's __del__ could."""
    kept = resources.pop_all()
    _kept.add(kept)
    kept.callback(_kept.discard, kept)
    return kept


def withhold_from_children(resources: ExitStack, fd: int) -> None:
    _held.add(fd)
    resources.callback(_held.discard, fd)


def _let_go_in_child() -> None:
    # A child's copy would keep the program attached and the queue taken after its parent has
    # closed them. The numbers stay occupied, so that closing them later hits nothing else.
    if _held:
        with open(os.devnull, "r+b") as null:
            for fd in _held:
                os.dup2(null.fileno(), fd, inheritable=False)


os.register_at_fork(after_in_child=_let_go_in_child)
