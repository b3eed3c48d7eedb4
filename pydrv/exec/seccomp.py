"""Which of the program's system calls are caught, and how one is read and answered.

A caught call waits in the kernel until pydrv answers it or lets it go on (seccomp_unotify(2)).
libseccomp compiles the filter. This is no sandbox: it only redirects what AF_XDP needs.
"""

import ctypes
import errno
import fcntl
import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from pydrv.host.syscalls import checked, libc, memfd_create, pidfd_getfd, pidfd_open
from pydrv.kernel.program import BPF_MAP_UPDATE_ELEM
from pydrv.kernel.xsk import AF_XDP, SOL_XDP

LIBRARY = "libseccomp.so.2"
# From seccomp.h, linux/seccomp.h and linux/sockios.h.
ALLOW, NOTIFY, RETURN_ZERO = 0x7FFF0000, 0x7FC00000, 0x00050000
ATTRIBUTE_BAD_ARCHITECTURE, MASKED_EQUAL = 2, 7
NOTIF_RECV, NOTIF_SEND, NOTIF_ID_VALID, NOTIF_ADDFD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
FLAG_CONTINUE, FLAG_SETFD = 1, 1
NOTIFICATION = struct.Struct("QI4xiI8x6Q")  # id, thread, call, architecture, arguments
AUDIT_ARCH_X86_64 = 0xC000003E
SIOCETHTOOL = 0x8946
SOCKADDR_XDP = struct.Struct("HHIII")  # family, flags, interface, queue, the UMEM's owner

# A signal can make a caught call fail with EINTR, which nobody expects of close(). So AF_XDP
# sockets get these numbers, which select() can still take, and no other close() is caught.
SOCKET_FDS = range(0x300, 0x400)

INT, POINTER = 2**32 - 1, 2**64 - 1
# For each call: the arguments that must match, as (position, mask, value).
CAUGHT = {
    "socket": [(0, INT, AF_XDP)],
    "setsockopt": [(1, INT, SOL_XDP)],
    "getsockopt": [(1, INT, SOL_XDP)],
    "bind": [(2, INT, SOCKADDR_XDP.size)],
    "bpf": [(0, INT, BPF_MAP_UPDATE_ELEM)],
    "ioctl": [(1, INT, SIOCETHTOOL)],
    "close": [(0, INT & -len(SOCKET_FDS), SOCKET_FDS.start)],
}
# This recvfrom() only asks the driver to run. On a socket pair it would fail with EAGAIN.
RX_KICK = [(1, POINTER, 0), (2, POINTER, 0), (3, INT, socket.MSG_DONTWAIT)]


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(LIBRARY)
    library.seccomp_init.restype = ctypes.c_void_p
    return library


@cache
def _number(name: str) -> int:
    return int(_library().seccomp_syscall_resolve_name(name.encode()))


def make_filter() -> bytes:
    """As classic BPF."""
    library = _library()
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))
    with ExitStack() as resources, open(memfd_create("filter"), "rb") as file:
        resources.callback(library.seccomp_release, context)
        results = [library.seccomp_attr_set(context, ATTRIBUTE_BAD_ARCHITECTURE, NOTIFY)]
        for name, tests in [*CAUGHT.items(), ("recvfrom", RX_KICK)]:
            array = b"".join(struct.pack("IIQQ", at, MASKED_EQUAL, *test) for at, *test in tests)
            rule = NOTIFY if name in CAUGHT else RETURN_ZERO, _number(name), len(tests), array
            results.append(library.seccomp_rule_add_array(context, *rule))
        results.append(library.seccomp_export_bpf(context, file.fileno()))
        if code := -min(results):
            raise OSError(code, f"libseccomp: {os.strerror(code)}")
        file.seek(0)
        return file.read()


def as_int(argument: int) -> int:
    """The upper half of an int's register holds anything."""
    return ctypes.c_int(argument).value


class Call:
    """The next one that is caught. OSError means throughout that the program passed nonsense or
    that its thread has died."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        notification = bytearray(NOTIFICATION.size)
        self._request(NOTIF_RECV, notification)
        self._id, self.thread, number, architecture, *rest = NOTIFICATION.unpack(notification)
        self.arguments: list[int] = rest
        names = {_number(name): name for name in CAUGHT if architecture == AUDIT_ARCH_X86_64}
        self.name = names.get(number)  # None in a 32-bit program
        self.proc = Path(f"/proc/{self.thread}")

    def _request(self, request: int, argument: bytes | bytearray) -> int:
        buffer = argument if isinstance(argument, bytearray) else bytearray(argument)
        while True:
            with suppress(InterruptedError):
                return int(fcntl.ioctl(self._listener, request, buffer))

    def check_waiting(self) -> None:
        """As long as it waits, its thread's number is nobody else's."""
        self._request(NOTIF_ID_VALID, struct.pack("Q", self._id))

    def answer(self, result: int | None) -> None:
        """With a result, a negative errno, or None to have the kernel make the call after all."""
        value, error = max(result or 0, 0), min(result or 0, 0)
        response = struct.pack("QqiI", self._id, value, error, FLAG_CONTINUE * (result is None))
        with suppress(OSError):  # It has died, or has been answered.
            self._request(NOTIF_SEND, response)

    def field(self, file: str, name: str) -> str:
        """The value of a line in one of the thread's files in /proc."""
        match = re.search(rf"^{name}:\s*(\S+)", (self.proc / file).read_text("latin-1"), re.M)
        return match[1] if match else ""

    @property
    def process(self) -> int:
        return int(self.field("status", "Tgid"))

    def read(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        self.read_into(address, memoryview(data))
        return bytes(data)

    def read_into(self, address: int, target: memoryview) -> None:
        self._copy(libc.process_vm_readv, address, target)

    def write(self, address: int, data: bytes) -> None:
        self.check_waiting()
        self._copy(libc.process_vm_writev, address, memoryview(bytearray(data)))

    def _copy(self, function: "ctypes._NamedFuncPointer", address: int, local: memoryview) -> None:
        here, size = ctypes.addressof(ctypes.c_char.from_buffer(local)), len(local)
        one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
        ours, theirs = struct.pack("PN", here, size), struct.pack("PN", address, size)
        if checked(function(self.thread, ours, one, theirs, one, none)) != size:
            raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))

    def inode(self, fd: int) -> int | None:
        """Of the socket behind one of the program's descriptors."""
        return socket_inode(self.proc / "fd" / str(fd))

    @contextmanager
    def borrow(self, fd: int) -> Iterator[int]:
        """A copy of one of the program's descriptors."""
        with ExitStack() as resources:
            resources.callback(os.close, process := pidfd_open(self.process))
            self.check_waiting()
            resources.callback(os.close, copy := pidfd_getfd(process, fd))
            yield copy

    def give(self, fd: int, *, number: int | None = None, close_on_exec: bool = True) -> int:
        """Give the program one of our descriptors, in place of `number` or as a new one."""
        flags = FLAG_SETFD * (number is not None), fd, number or 0, os.O_CLOEXEC * close_on_exec
        return self._request(NOTIF_ADDFD, struct.pack("Q4I", self._id, *flags))


def socket_inode(link: str | Path) -> int | None:
    """From a link in a /proc/PID/fd. Unlike stat(), this never waits for a file system."""
    with suppress(OSError):
        if match := re.fullmatch(r"socket:\[(\d+)\]", os.readlink(link)):
            return int(match[1])
    return None
