"""The `pydrv` command: arguments and display, no logic."""

import importlib
import pkgutil
import signal
import sys

from pydrv.cli import commands
from pydrv.cli.app import app
from pydrv.errors import Error


def main() -> None:
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    # A service manager's SIGTERM gets the same orderly shutdown as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="pydrv")
    except Error as error:
        sys.exit(f"pydrv: {error}")
