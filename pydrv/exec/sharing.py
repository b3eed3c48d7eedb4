"""Getting at a program's UMEM: pydrv maps the same pages, and can then map them for a NIC."""

import mmap
import os
from contextlib import ExitStack
from typing import NamedTuple

from pydrv._fast.base.memory import Memory
from pydrv._fast.relay.umem import Patchwork
from pydrv.errors import SetupError
from pydrv.exec.injection import interposed
from pydrv.exec.seccomp import Call
from pydrv.host import hugepages, syscalls
from pydrv.memory import MAP_HUGE_SHIFT

COPY_NAME = "pydrv-umem"
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
SYS_MMAP, SYS_CLOSE_RANGE = 9, 436  # close() might be caught, and nobody would answer.
MOST_AT_ONCE = 1 << 30  # bytes in one process_vm_readv()


class Piece(NamedTuple):
    """The part of one of the program's mappings that has some of the UMEM, in whole pages."""

    start: int
    end: int
    page_size: int
    is_shared: bool
    has_file: bool
    path: str
    link: str  # its name in /proc/PID/map_files
    offset: int  # in the file

    @property
    def is_anonymous(self) -> bool:
        """Anonymous huge pages have a file of the kernel's. A copy of ours is what is left where
        the heap had a UMEM before."""
        return not self.has_file or self.path.startswith(("/anon_hugepage", f"/memfd:{COPY_NAME}"))


def find_pieces(call: Call, address: int, size: int) -> list[Piece]:
    """Empty unless all of it can be written. The kernel then refuses it too."""
    pieces, reached = [], address
    for line in (call.proc / "maps").read_text("latin-1").splitlines():
        span, permissions, offset, _, inode, *path = line.split(maxsplit=5)
        low, high = (int(edge, 16) for edge in span.split("-"))
        if low <= reached < min(high, address + size) and permissions.startswith("rw"):
            link, has_file = f"{call.proc}/map_files/{low:x}-{high:x}", inode != "0"
            page = _page_size(link) if has_file else mmap.PAGESIZE
            start, end = reached // page * page, min(high, _round_up(address + size, page))
            kind = permissions[3] == "s", has_file, "".join(path)
            pieces.append(Piece(start, end, page, *kind, link, int(offset, 16) + start - low))
            reached = end
    return pieces if reached >= address + size else []


def _page_size(link: str) -> int:
    """hugetlbfs gives it as its block size."""
    block = os.statvfs(link).f_bsize
    return block if any(pool.page_size == block for pool in hugepages.pools()) else mmap.PAGESIZE


def map_shared(pieces: list[Piece], address: int, size: int) -> Memory:
    """The pages of the UMEM, laid out here as they are there."""
    alignment = max(piece.page_size for piece in pieces)
    first, length = pieces[0].start, pieces[-1].end - pieces[0].start
    memory = Patchwork(length + alignment, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
    shift = memory.address + (first - memory.address) % alignment - first
    for piece in pieces:
        with open(piece.link, "r+b", buffering=0) as file:
            place = piece.start + shift, piece.end - piece.start
            memory.patch(*place, file.fileno(), piece.offset, piece.page_size)
    memory.show(address + shift, _round_up(size, mmap.PAGESIZE))
    memory.page_size = min(piece.page_size for piece in pieces)
    return memory


def make_shared(call: Call, pieces: list[Piece]) -> None:
    """Copy a private UMEM to a memfd, and have the program map that in its place.

    The program then repeats its call, which finds the UMEM shared.
    """
    if not all(piece.is_anonymous for piece in pieces):
        what = "is partly private" if any(each.is_shared for each in pieces) else "maps a file"
        raise SetupError(
            f"the program's UMEM {what} and cannot be shared: "
            "have it map the whole UMEM either anonymously or with MAP_SHARED"
        )
    start, size = pieces[0].start, pieces[-1].end - pieces[0].start
    with ExitStack() as resources:
        fd = _copy(resources, call, start, size, min(piece.page_size for piece in pieces))
        theirs = call.give(fd)
        with interposed(call) as thread:
            protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED
            try:
                thread.call(SYS_MMAP, start, size, protection, flags, theirs, 0)
            finally:
                thread.call(SYS_CLOSE_RANGE, theirs, theirs, 0)


def _copy(resources: ExitStack, call: Call, start: int, size: int, page_size: int) -> int:
    flags = syscalls.MFD_ALLOW_SEALING
    if page_size > mmap.PAGESIZE:
        flags |= syscalls.MFD_HUGETLB | (page_size.bit_length() - 1) << MAP_HUGE_SHIFT
    resources.callback(os.close, fd := syscalls.memfd_create(COPY_NAME, flags))
    try:
        os.posix_fallocate(fd, 0, size)
    except OSError:
        if page_size == mmap.PAGESIZE:
            raise
        shortage = hugepages.explain_shortage(size, None)
        raise SetupError(f"sharing a private UMEM takes a copy of it: {shortage}") from None
    # The program cannot shrink private memory, so it must not be able to shrink this.
    syscalls.forbid_shrinking(fd)
    view = memoryview(Memory(size, mmap.MAP_SHARED, fd))
    for at in range(0, size, MOST_AT_ONCE):
        call.read_into(start + at, view[at : at + MOST_AT_ONCE])
    return fd


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
