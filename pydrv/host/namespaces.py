"""Network namespaces: finding them, and working inside one. Each is named by a descriptor."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from glob import glob
from threading import Thread
from typing import Any, TypeVar

from pyroute2 import IPRoute, NetlinkError

from pydrv.host.syscalls import checked, libc
from pydrv.lifetime import hold

T = TypeVar("T")

OWN_NAMESPACE = "/proc/thread-self/ns/net"
CLONE_NEWNET = 0x40000000
# A namespace lives on through a name, of `ip netns` or of Docker, or through a process.
HOLDERS = ("/run/netns/*", "/run/docker/netns/*", "/proc/self/task/*/ns/net", "/proc/*/ns/net")


def own(resources: ExitStack) -> int:
    """The calling thread's namespace."""
    return hold(resources, os.open(OWN_NAMESPACE, os.O_RDONLY))


def others(resources: ExitStack, home: int) -> list[int]:
    """Every other namespace that this process can see."""
    here = os.fstat(home)
    found, seen = [], {here.st_ino}
    for path in (path for pattern in HOLDERS for path in glob(pattern)):
        with suppress(OSError):  # It is another user's, or its process has just ended.
            identity = os.stat(path)
            if identity.st_dev == here.st_dev and identity.st_ino not in seen:
                found.append(hold(resources, os.open(path, os.O_RDONLY)))
                seen.add(identity.st_ino)
    return found


def inside(namespace: int, function: Callable[[], T]) -> T:
    """Call `function` in a namespace.

    It gets a thread of its own: a namespace belongs to a thread, and pyroute2 cannot run in one
    that has an asyncio loop going.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            if not os.path.samestat(os.fstat(namespace), os.stat(OWN_NAMESPACE)):
                checked(libc.setns(namespace, CLONE_NEWNET))
            results.append(function())
        except NetlinkError as error:
            errors.append(OSError(error.code, error.args[1]))
        except BaseException as error:
            errors.append(error)

    thread = Thread(target=work, name="pydrv-netlink")
    thread.start()
    try:
        thread.join()
    finally:
        thread.join()  # After Ctrl-C too: a change must not land after it has been undone.
    if errors:
        raise errors.pop()
    return results.pop()


def netlink(namespace: int, request: Callable[[Any], T], *, strict: bool = False) -> T:
    """Call `request` with an `IPRoute`. If that is `strict`, the kernel filters its dumps."""

    def work() -> T:
        with IPRoute(groups=0, strict_check=strict) as route:
            return request(route)

    return inside(namespace, work)
