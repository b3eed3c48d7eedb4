"""Answers `pydrv stat`, `pydrv dump` and Prometheus, in threads that no loop ever waits for."""

import mmap
import os
import socket
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Protocol, Self

from pydrv._fast.base.bpf import Filter
from pydrv._fast.batch.socket import Socket
from pydrv._fast.loops.dump import SIZE, Dump
from pydrv.errors import Error, UsageError
from pydrv.host import syscalls
from pydrv.lifetime import close_at_exit, disown_in_child, hold, uninterruptible
from pydrv.service import figures, names

MOST_DUMPS = 4  # Each takes time from the loops.


class Loop(Protocol):
    """A Forwarder."""

    @property
    def sockets(self) -> tuple[Socket, ...]: ...
    @property
    def handler(self) -> object: ...
    def change_dumps(self, add: Dump | None = None, remove: Dump | None = None) -> None: ...


class Service:
    """Shows forwarders, usually one for each queue, to other processes until it is closed.

    `pydrv stat` and `pydrv dump` find the forwarders by `name`. `metrics` is the "ADDRESS:PORT" on
    which Prometheus can read their figures. docs/service.md describes both.
    """

    def __init__(
        self,
        forwarders: Iterable[Loop] = (),
        *,
        name: str | None = None,
        metrics: str | None = None,
    ) -> None:
        self.name = None if name is None else names.check_name(name)  # its name, or None
        self._started = time.monotonic()
        self._dumps = threading.Semaphore(MOST_DUMPS)
        self.follow(forwarders)
        with ExitStack() as resources:
            if self.name is not None:
                names.listen(self.name, self._answer, resources)
            if metrics is not None:
                from pydrv.service.metrics import serve_metrics  # Its library is slow to load.

                serve_metrics(metrics, self.figures, resources)
            self._resources = resources.pop_all()
        close_at_exit(self)
        disown_in_child(self)

    def follow(self, forwarders: Iterable[Loop], tables: Mapping[str, object] = {}) -> None:
        """Show these forwarders from now on, with their handlers' tables and any other `tables`."""
        loops = list(forwarders) if isinstance(forwarders, Iterable) else [forwarders]
        if not all(hasattr(loop, "change_dumps") for loop in loops):
            raise UsageError("a Service shows Forwarders: give it a list of pydrv.Forwarder")
        self._loops, self._tables = list(dict.fromkeys(loops)), dict(tables)

    def figures(self) -> figures.Figures:
        """Return the totals so far, for each port and table, as a dict that JSON can hold."""
        loops = self._loops
        handlers = [loop.handler for loop in loops]
        state = [item for handler in handlers for item in getattr(handler, "state", {}).items()]
        faults = filter(None, (getattr(handler, "last_fault", None) for handler in handlers))
        return {
            "name": self.name,
            "process": os.getpid(),
            "queues": len(loops),
            "ports": figures.of_ports([socket for loop in loops for socket in loop.sockets]),
            "seconds": time.monotonic() - self._started,
            "tables": figures.of_tables([*state, *self._tables.items()]),
            "last_fault": next(map(str, faults), None),
        }

    def _answer(self, client: socket.socket) -> None:
        if names.peer_of(client)[1] not in (0, os.geteuid()):
            return
        try:
            match names.receive(client):
                case {"verb": "ping"}:
                    names.send(client, {})
                case {"verb": "stat"}:
                    names.send(client, self.figures())
                case {"verb": "dump", "filter": program, "count": count, "snap_length": length}:
                    self._dump(client, program, count, length)
                case _:
                    raise UsageError(
                        "the request is unknown: use one version of pydrv at both ends"
                    )
        except (Error, OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
            names.send(client, {"error": f"{self.name} could not answer: {error}"})

    def _dump(self, client: socket.socket, program: Any, count: int, snap_length: int) -> None:
        """Lend the client a ring from each loop, for as long as it stays connected."""
        loops, wanted, descriptors = self._loops, Filter("", program), []
        if not loops:
            raise UsageError("it is still starting: try again in a moment")
        if not self._dumps.acquire(blocking=False):
            raise UsageError(f"it has {MOST_DUMPS} dumps already: end one of them")
        with ExitStack() as resources:
            resources.callback(self._dumps.release)
            for loop in loops:
                descriptors.append(_shared_memory(resources))
                # All pages now, or the loop would stop for each. They go when the Dump does.
                memory = mmap.mmap(descriptors[-1], SIZE, mmap.MAP_SHARED | mmap.MAP_POPULATE)
                frame_size = max(socket.umem.frame_size for socket in loop.sockets)
                dump = Dump(memory, wanted, count, snap_length, frame_size)
                resources.callback(loop.change_dumps, remove=dump)
                loop.change_dumps(add=dump)
            names.send(client, {}, descriptors)
            client.settimeout(None)
            client.recv(1)

    def disown(self) -> None:
        self._resources = ExitStack()  # The name stays the parent's.

    @uninterruptible
    def close(self) -> None:
        """Give up the name and stop serving. The forwarders go on."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _shared_memory(resources: ExitStack) -> int:
    """Sealed, since a client that shrank it would crash the loop."""
    memory = hold(resources, syscalls.memfd_create("pydrv dump", syscalls.MFD_ALLOW_SEALING))
    os.posix_fallocate(memory, 0, SIZE)
    syscalls.forbid_shrinking(memory)
    return memory
