"""Loads the shared library that holds a handler, in such a way that it can be loaded again.

Writing over a library that is running, as cp does, would crash the process. The loader would also
answer a file that it knows with the old code. So what runs is a copy, in a memfd.
"""

import ctypes
import os
import re
import secrets
import struct
from contextlib import ExitStack
from pathlib import Path

from pydrv.errors import UsageError
from pydrv.host.syscalls import memfd_create

BUILD_IT = "build it with cc -shared -fPIC, and wait until the whole file is written"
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
        raise UsageError(f"{path} is not a whole shared library: {BUILD_IT}")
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
    # The copy stays open, so that its name is unique and a debugger can read its symbols.
    fd = memfd_create("pydrv-handler")
    alias = Path("/proc/self/fd").resolve() / str(fd)  # To a debugger, "self" is the debugger.
    try:
        with ExitStack() as links:
            alias.write_bytes(code)
            if re.search(rb"\$\{?ORIGIN", code):
                alias = _link_beside(links, path, alias)
            try:
                return ctypes.CDLL(str(alias))
            except OSError as error:
                raise UsageError(
                    _explain(path, str(error).replace(str(alias), str(path)))
                ) from None
    except (OSError, UsageError):
        os.close(fd)
        raise


def _link_beside(links: ExitStack, path: Path, copy: Path) -> Path:
    """$ORIGIN, where a library looks for others, is the folder of the name that it is loaded by."""
    link = path.with_name(f".pydrv-{secrets.token_hex(8)}")
    try:
        link.symlink_to(copy)
    except OSError as error:
        raise UsageError(
            f"{path} uses $ORIGIN, so pydrv must make a link in its folder: {error.strerror}. "
            "Copy the folder to a place where you may write, or link with an absolute -rpath."
        ) from None
    links.callback(link.unlink)
    return link


def _explain(path: Path, complaint: str) -> str:
    """The loader's complaint may be about the library or about one that it needs."""
    if "cannot open shared object file" in complaint:
        remedy = "link with -Wl,-rpath,FOLDER, naming the folder that has that library"
    elif "undefined symbol" in complaint or "version" in complaint:
        remedy = "link with -l and the library that defines it"
    else:
        remedy = BUILD_IT
    return f"cannot load {path}: {complaint.removeprefix(f'{path}: ')}: {remedy}"
