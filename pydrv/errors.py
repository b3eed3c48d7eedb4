"""pydrv's exceptions. A message gives the cause and then the remedy."""


class Error(Exception):
    """The base of every exception that pydrv raises."""


class UsageError(Error, ValueError):
    """An argument, a file or a call that cannot be right."""


class SetupError(Error):
    """The machine is not ready: a binding, a permission, a limit or memory is missing."""


class DeviceError(Error):
    """The NIC did not do what it should."""


class LinkError(DeviceError):
    """The link did not come up in time."""


class ClosedError(Error):
    """A port or a socket was used after it was closed."""
