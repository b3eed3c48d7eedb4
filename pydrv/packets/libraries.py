"""Loads the shared library that holds a handler, in such a way that it can be loaded again.

Writing over a library that is running, as cp does, would crash the process. The loader would also
answer a file that it knows with the old code. So what runs is a copy, in a memfd.
"""

import ctypes
import os
import re
import struct
from contextlib import ExitStack
from pathlib import Path

from pydrv.errors import UsageError
from pydrv.host.syscalls import memfd_create

BUILD_IT = "build it for this machine with cc -shared -fPIC, and wait until it is all written"
# For the loader's complaints. One about another library begins with that library's name.
REMEDIES = {
    ": cannot open shared object file": "link with -Wl,-rpath and the folder of that library",
    "not found (required by": "link against the version of that library that is installed here",
    "undefined symbol: ": "link with -l and the library that defines it",
}
ORIGIN = re.compile(rb"\$\{?ORIGIN")
# Parts of a 64-bit ELF file, from elf.h.
ELF_MAGIC = b"\x7fELF\x02"
FILE_HEADER = struct.Struct("32xQ14xHH")  # e_phoff, e_phentsize, e_phnum
SEGMENT_HEADER = struct.Struct("8xQ16xQ")  # p_offset, p_filesz

_latest: dict[Path, tuple[bytes, ctypes.CDLL]] = {}


def load_library(path: Path) -> ctypes.CDLL:
    """If the file has not changed since the last call, the result is the same library."""
    try:
        code = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check its permissions.") from None
    if not _is_whole(code):
        raise UsageError(f"{path} is not a whole 64-bit shared library: {BUILD_IT}")
    if path not in _latest or _latest[path][0] != code:
        _latest[path] = code, _load_copy(path, code)
    return _latest[path][1]


def _is_whole(code: bytes) -> bool:
    """The loader does not check this, and dies of SIGBUS on a segment that is cut short."""
    try:
        first, step, count = FILE_HEADER.unpack_from(code)
        segments = [SEGMENT_HEADER.unpack_from(code, first + i * step) for i in range(count)]
    except (struct.error, OverflowError):
        return False
    return code.startswith(ELF_MAGIC) and all(start + size <= len(code) for start, size in segments)


def _load_copy(path: Path, code: bytes) -> ctypes.CDLL:
    # The copy stays open, so that its name is unique and a debugger can read it by that name.
    fd = memfd_create("pydrv-handler")
    copy = Path("/proc/self/fd").resolve() / str(fd)  # To a debugger, "self" is the debugger.
    copy.write_bytes(code)
    with ExitStack() as links:
        alias = _alias_beside(links, path, copy) if ORIGIN.search(code) else str(copy)
        try:
            return ctypes.CDLL(alias)
        except OSError as error:
            os.close(fd)
            complaint = str(error).removeprefix(f"{alias}: ").replace(alias, str(path))
    raise UsageError(f"cannot load {path}: {complaint}: {_remedy(complaint)}")


def _alias_beside(links: ExitStack, path: Path, copy: Path) -> str:
    """$ORIGIN, where a library looks for others, is the folder of the name that it is loaded by."""
    link = path.with_name(f".pydrv-{os.urandom(8).hex()}")
    try:
        link.symlink_to(copy)
    except OSError:  # Then the file itself has to run, under a name that the loader has not met.
        return f"{path.parent}/{'./' * int(copy.name)}{path.name}"
    links.callback(link.unlink)
    return str(link)


def _remedy(complaint: str) -> str:
    return next((remedy for words, remedy in REMEDIES.items() if words in complaint), BUILD_IT)
