"""One run of `pydrv exec`: open the ports, start the program, and answer it until it has ended."""

import os
import select
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import product, zip_longest

from pyroute2 import IPRoute

from pydrv._fast.relay import lost_pages
from pydrv.errors import UsageError, explaining_shortage
from pydrv.exec.binding import NICENESS, Manner
from pydrv.exec.calls import Calls
from pydrv.exec.interface import Interface
from pydrv.exec.program import Program
from pydrv.exec.seccomp import Call
from pydrv.exec.sockets import Sockets
from pydrv.ports import LINK_TIMEOUT
from pydrv.ports import open as open_port
from pydrv.xsk.port import Port

TEND_INTERVAL = 1.0
RTMGRP_LINK = 1
NAP = 30e-6  # At 10 Gbit/s, 450 packets at most arrive meanwhile.
CROWDED_NAP = 200e-6  # Where each turn interrupts the program, they have to be fewer.


def _open(spec: str, queues: int, mtu: int) -> Port:
    """With a spare queue for what Linux sends, if the NIC has one."""
    with suppress(UsageError):  # Any other mistake will show again.
        return open_port(spec, queues=queues + 1, mtu=mtu, link_timeout=0)
    return open_port(spec, queues=queues, mtu=mtu, link_timeout=0)


class Supervisor:
    """`ports` are by the names of their interfaces. `cpus`, if any, has one for each queue of each.

    `warn` is to show each text once. Everything ends with `resources`, the program first.
    """

    def __init__(
        self,
        resources: ExitStack,
        ports: Mapping[str, str],
        warn: Callable[[str], object],
        *,
        queues: int,
        mtu: int,
        runs_filter: bool,
        busy: bool,
        cpus: Sequence[int],
    ) -> None:
        self._resources, self._warn, self._runs_filter = resources, warn, runs_filter
        opened = [resources.enter_context(_open(spec, queues, mtu)) for spec in ports.values()]
        for port in opened:  # Of two that are cabled together, neither has a link before now.
            port.wait_for_link(LINK_TIMEOUT)
        with explaining_shortage():
            self.interfaces = [
                Interface(resources, name, port, queues, warn)
                for name, port in zip(ports, opened, strict=True)
            ]
            self._route = resources.enter_context(IPRoute(groups=0))
            # What it says is not read. It only tells when to look at the taps again.
            self._news = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
            resources.enter_context(self._news).bind((0, RTMGRP_LINK))
        places = zip_longest(product(self.interfaces, range(queues)), cpus)
        is_crowded = len(os.sched_getaffinity(0)) <= (len(set(cpus)) or len(ports) * queues)
        nap = 0 if busy else CROWDED_NAP if is_crowded else NAP
        self._manners = {place: Manner(runs_filter, nap, cpu) for place, cpu in places}
        self._program_cpus = os.sched_getaffinity(0) - set(cpus) or os.sched_getaffinity(0)

    def run(self, command: Sequence[str]) -> int:
        """Returns the program's exit status."""
        program = Program(self._resources, command, self._program_cpus)
        with suppress(PermissionError):  # A thread that waits for us may have others that spin.
            os.setpriority(os.PRIO_PROCESS, 0, NICENESS)
        self._sockets = Sockets(program.processes)
        self._resources.callback(self._sockets.close)
        calls = Calls(self.interfaces, self._manners, self._sockets, self._refresh, self._warn)
        waiting, next_tending = select.poll(), 0.0
        for fd in program.channel.fileno(), program.listener, self._news.fileno():
            waiting.register(fd, select.POLLIN)
        while True:
            ready = dict(waiting.poll(1000 * max(next_tending - time.monotonic(), 0)))
            if program.channel.fileno() in ready:
                self._inspect()
                return program.status()
            if self._news.fileno() in ready:
                self._refresh()
            if ready.get(program.listener, 0) & select.POLLIN:
                with suppress(FileNotFoundError):  # A signal has ended the call meanwhile.
                    calls.serve(Call(program.listener))
            elif program.listener in ready:  # The last process that it filtered has gone.
                waiting.unregister(program.listener)
            if time.monotonic() >= next_tending:
                next_tending = time.monotonic() + TEND_INTERVAL
                self._inspect()
                self._refresh()
                self._sockets.sweep()

    def _refresh(self) -> None:
        with suppress(OSError):  # It is empty, or has overflowed.
            while self._news.recv(1):
                pass
        for interface in self.interfaces:
            if (old := interface.follow(self._route)) is None:
                continue
            for each in self._sockets:
                each.follow()
            old.close()
            if interface.filter.is_ambiguous and self._runs_filter:
                self._warn(
                    f"the XDP filter on {interface.name} can redirect to a device or a CPU, which "
                    "would be mistaken for delivery: what it redirects is dropped, and sockets "
                    "cannot enter its XSKMAP. Use a filter with XSKMAPs alone, or --filter off."
                )

    def _inspect(self) -> None:
        if lost_pages.any_lost():
            self._warn(
                "the file behind the program's UMEM has shrunk, so packets in the part that is "
                "gone may be blank. Have the program close its sockets before it shrinks the file."
            )
        bindings = self._sockets.bindings()
        for interface in self.interfaces:
            interface.check_workers()
            counts = [binding.counts() for binding in bindings if binding.interface is interface]
            if sum(counts, interface.counts)["rx_xdp_tx"]:
                self._warn(
                    f"the XDP filter on {interface.name} returns XDP_TX, which is not supported: "
                    "those packets are dropped. Have the program send them from its socket."
                )
