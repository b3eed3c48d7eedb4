"""Having a thread of the program make system calls for us, under ptrace. x86-64 only."""

import ctypes
import errno
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydrv.errors import SetupError
from pydrv.exec.seccomp import Call
from pydrv.host.syscalls import checked, libc
from pydrv.lifetime import Deadline

# From sys/ptrace.h.
GETREGS, SETREGS, DETACH, SYSCALL = 12, 13, 17, 24
SEIZE, INTERRUPT, GETSIGMASK, SETSIGMASK = 0x4206, 0x4207, 0x420A, 0x420B
O_TRACESYSGOOD = 1
AT_SYSCALL = signal.SIGTRAP | 0x80
WAIT_FOR_THREADS = 0x40000000  # __WALL

# Places in struct user_regs_struct.
Registers = ctypes.c_int64 * 27
RAX, ORIG_RAX, RIP = 10, 15, 16
ARGUMENTS = (14, 13, 12, 7, 9, 8)  # rdi, rsi, rdx, r10, r8, r9
SYSCALL_LENGTH = 2  # of the instruction
STOP_TIMEOUT = 60.0


class Puppet:
    """A thread that has stopped just behind a `syscall` instruction."""

    def __init__(self, thread: int) -> None:
        self._thread = thread
        self._saved, self._mask = Registers(), ctypes.c_uint64()
        self._was_told_to_stop = False

    def request(self, request: int, address: int = 0, data: object = None) -> None:
        checked(libc.ptrace(request, self._thread, ctypes.c_void_p(address), data))

    def take_over(self) -> None:
        self._wait()
        self.request(GETREGS, 0, self._saved)
        self._saved[RIP] -= SYSCALL_LENGTH
        self._saved[RAX], self._saved[ORIG_RAX] = self._saved[ORIG_RAX], -1
        self.request(GETSIGMASK, 8, ctypes.byref(self._mask))
        self.request(SETSIGMASK, 8, ctypes.byref(ctypes.c_int64(-1)))

    def call(self, number: int, *arguments: int) -> int:
        registers = Registers(*self._saved)
        for place, value in zip((RAX, *ARGUMENTS), (number, *arguments), strict=False):
            registers[place] = value
        self.request(SETREGS, 0, registers)
        for _ in "entry", "exit":
            self.request(SYSCALL)
            while (stop := self._wait()) != AT_SYSCALL:
                self._was_told_to_stop |= stop == signal.SIGSTOP  # No mask holds that one back.
                self.request(SYSCALL)
        self.request(GETREGS, 0, registers)
        if (result := int(registers[RAX])) < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def let_go(self) -> None:
        """It then makes the call again in which it was caught."""
        try:
            self.request(SETREGS, 0, self._saved)
            self.request(SETSIGMASK, 8, ctypes.byref(self._mask))
            self.request(DETACH, 0, ctypes.c_void_p(signal.SIGSTOP * self._was_told_to_stop))
        except ProcessLookupError:  # Its parent learns of its death only after we have.
            with suppress(OSError):
                self._wait()

    def _wait(self) -> int:
        """The signal that it has stopped with."""
        deadline = Deadline(STOP_TIMEOUT, firm=True)
        status: list[int] = []

        def has_changed() -> bool:
            status[:] = os.waitpid(self._thread, os.WNOHANG | WAIT_FOR_THREADS)
            return status[0] != 0

        if not deadline.wait_until(has_changed, 100e-6):
            raise OSError(errno.ETIMEDOUT, "the thread did not stop")
        if not os.WIFSTOPPED(status[1]):
            raise ProcessLookupError(errno.ESRCH, "the thread has died")
        return os.WSTOPSIG(status[1])


@contextmanager
def interposed(call: Call) -> Iterator[Puppet]:
    """Take the thread out of a caught call. Afterwards it repeats the call, none the wiser."""
    puppet = Puppet(call.thread)
    try:
        puppet.request(SEIZE, 0, ctypes.c_void_p(O_TRACESYSGOOD))
    except PermissionError:
        if call.field("status", "TracerPid") == "0":
            raise
        raise SetupError(
            "the program already has a tracer, so its private UMEM cannot be shared: attach strace "
            "or gdb once its sockets are open, or have it map the UMEM with MAP_SHARED"
        ) from None
    try:
        puppet.request(INTERRUPT)  # It stops on its way out of the call.
        call.answer(-errno.EINTR)
        puppet.take_over()
        yield puppet
    finally:
        puppet.let_go()
