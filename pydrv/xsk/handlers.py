"""The kinds of handler that run() accepts."""

from pydrv._fast.handler import Handler, drop, swap_macs
from pydrv.errors import UsageError

__all__ = ["Handler", "as_handler", "drop", "swap_macs"]


def as_handler(handler: object) -> Handler:
    if isinstance(handler, Handler):
        return handler
    raise UsageError(f"{handler!r} is not a compiled handler: wrap its address in pydrv.Handler")
