"""What procfs says about this process and others."""

import contextlib
import os
import shlex
import shutil
import sys
from pathlib import Path

from pydrv.host import sysfs


def status(field: str) -> str:
    """The value of one line of /proc/self/status, without its unit."""
    for line in sysfs.read(sysfs.path("/proc/self/status")).splitlines():
        if line.startswith(f"{field}:"):
            return line.split()[1]
    return ""


def has_capability(number: int) -> bool:
    return bool(int(status("CapEff") or "0", 16) >> number & 1)


def pydrv_as_root() -> str:
    """How to start pydrv as root. sudo has a PATH of its own, with no virtual environment."""
    if os.geteuid() == 0:
        return "pydrv"
    found = shutil.which("pydrv", path=Path(sys.executable).parent) or shutil.which("pydrv")
    return f"sudo {shlex.quote(found or 'pydrv')}"


def holders(*files: str) -> dict[int, str]:
    """The processes that have one of `files` open: names by id. Only root sees them all."""
    found = {}
    for folder in sysfs.path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It is another user's, or has just ended.
            for fd in os.scandir(folder / "fd"):
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(fd) in files:
                        found[int(folder.name)] = sysfs.read(folder / "comm")
    return found
