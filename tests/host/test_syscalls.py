import os
import select
import subprocess

import pytest

from pydrv.host import syscalls
from tests.headers import evaluate


def test_the_numbers_match_the_kernel_headers():
    expected = {
        f"__NR_{name[4:].lower()}" if name.startswith("SYS_") else name: value
        for name, value in vars(syscalls).items()
        if name.isupper()
    }
    assert evaluate(["linux/memfd.h", "linux/fcntl.h", "linux/unistd.h"], expected) == expected


def test_a_sealed_file_grows_but_does_not_shrink():
    with open(syscalls.memfd_create("ring", syscalls.MFD_ALLOW_SEALING), "wb") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}") == "/memfd:ring (deleted)"
        assert not os.get_inheritable(file.fileno())
        syscalls.forbid_shrinking(file.fileno())
        file.truncate(2)
        with pytest.raises(PermissionError):
            file.truncate(1)


def test_a_descriptor_is_borrowed_from_a_process_until_that_ends():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        process = syscalls.pidfd_open(child.pid)
        try:
            borrowed = syscalls.pidfd_getfd(process, 0)
        except PermissionError:
            os.close(process)
            pytest.skip("a container's filter or Yama forbids pidfd_getfd()")
        with open(borrowed, "rb") as copy:
            assert os.path.sameopenfile(copy.fileno(), child.stdin.fileno())
        assert select.select([process], [], [], 0)[0] == []
    with open(process, "rb"), pytest.raises(ProcessLookupError):
        syscalls.pidfd_getfd(process, 0)
