"""System calls that not every Python offers, made through the C library.

A Python has only the calls and constants that the headers it was compiled with had. conda's is
compiled for a glibc older than memfd_create(), so it lacks these however new the machine is.
"""

import ctypes
import fcntl
import os

# From linux/memfd.h, linux/fcntl.h and asm/unistd.h. All are the same on x86-64 and arm64.
MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_HUGETLB = 1, 2, 4
F_ADD_SEALS, F_SEAL_SHRINK = 1033, 2
SYS_PIDFD_OPEN, SYS_PIDFD_GETFD = 434, 438  # glibc has functions for these only since 2.36.

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a libc call, or its errno as an exception."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def memfd_create(name: str, flags: int = 0) -> int:
    """An empty file in memory. Like every descriptor made here, it is closed on exec."""
    return checked(libc.memfd_create(os.fsencode(name), flags | MFD_CLOEXEC))


def forbid_shrinking(memfd: int) -> None:
    """Seal a file made with MFD_ALLOW_SEALING, so that no mapping of it can lose its pages."""
    fcntl.fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK)


def pidfd_open(pid: int) -> int:
    """A descriptor that stands for a process, and never for a later one with the same id."""
    return checked(libc.syscall(SYS_PIDFD_OPEN, pid, 0))


def pidfd_getfd(pidfd: int, fd: int) -> int:
    """A copy of one of that process's descriptors."""
    return checked(libc.syscall(SYS_PIDFD_GETFD, pidfd, fd, 0))
