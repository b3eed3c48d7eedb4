"""A bound socket at work: a queue of the port, and the thread that relays the program's rings."""

import os
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from pydrv._fast.batch.umem import Umem
from pydrv._fast.relay.judge import Judge
from pydrv._fast.relay.loop import Loop
from pydrv._fast.relay.relay import Relay
from pydrv._fast.xsk.ring import Rings, count_packets
from pydrv.apps.workers import STOP_TIMEOUT, in_thread
from pydrv.exec.interface import Interface
from pydrv.host.syscalls import libc
from pydrv.xsk.reports import Statistics

FEWEST_ENTRIES, MOST_ENTRIES = 2048, 8192  # in the rings between the relay and the driver
JUMBO_PARTS = 16  # frames that are borrowed for a long packet of Linux's
SYS_SCHED_SETATTR, PR_SET_TIMERSLACK = 314, 29
NICENESS, SLICE_NANOSECONDS, SLACK_NANOSECONDS = -10, 100_000, 1000


class Manner(NamedTuple):
    """How a relay works."""

    runs_filter: bool
    nap: float  # seconds between its turns under load; 0 to spin
    cpu: int | None


class Binding:
    """It ends with `resources`, and its DMA with it."""

    def __init__(
        self,
        resources: ExitStack,
        interface: Interface,
        queue: int,
        umem: Umem,
        rings: Rings,
        *,
        chains: bool,
        manner: Manner,
    ) -> None:
        self.interface, self.queue, self._manner = interface, queue, manner
        ours, self.stand_in = socket.socketpair(type=socket.SOCK_SEQPACKET)
        resources.enter_context(ours)
        resources.enter_context(self.stand_in)

        size = min(max(rings.fill.size, FEWEST_ENTRIES), MOST_ENTRIES)
        rx = size if rings.rx.size else 0
        tx = FEWEST_ENTRIES if rings.tx.size or interface.shares_queues else 0
        self._socket = interface.port.socket(umem, queue, fill=rx, rx=rx, tx=tx, completion=tx)
        resources.enter_context(self._socket)
        tap = None
        if interface.shares_queues:
            parts = JUMBO_PARTS if interface.port.multi_buffer else 1
            from_linux = interface.tap.socket(umem, queue, fill=parts, rx=parts, tx=0)
            tap = resources.enter_context(from_linux).backend
        judge = Judge(interface.tap.fd(queue), interface.index, queue, off=not manner.runs_filter)
        # A software NIC's packets wait for their receiver, so that none of a capture is lost.
        lossless = interface.port.simulated
        self._relay = Relay(
            self._socket.backend, rings, judge, chains=chains, lossless=lossless, tap=tap
        )
        self.follow(is_in_a_map=False)

        self._loop = Loop(self._relay, ours.fileno(), self.stand_in.fileno(), nap=manner.nap)
        self._started = threading.Event()
        self._worker = in_thread(self._work)
        interface.workers.append(self._worker)
        resources.callback(self._end)
        self._started.wait(STOP_TIMEOUT)

    def _work(self) -> None:
        try:
            if self._manner.cpu is not None:
                os.sched_setaffinity(0, {self._manner.cpu})  # On Linux, 0 is the calling thread.
            if self._manner.nap:
                _wake_promptly()
            self._loop.run(self._started.set)
        finally:
            self._started.set()

    def follow(self, *, is_in_a_map: bool) -> None:
        """Use the interface's filter. On return the old one is not in use, and all that the
        program had put on its rings has been looked at."""
        filter = self.interface.filter
        self._relay.judge.use(filter.fd, blind=filter.is_blind, ambiguous=filter.is_ambiguous)
        is_ready = (is_in_a_map and bool(filter.id)) or not self._manner.runs_filter
        self._relay.receiving |= is_ready or not self.interface.port.simulated
        self._socket.backend.umem.guard.synchronize()

    @property
    def cannot_tell_verdicts_apart(self) -> bool:
        return self._manner.runs_filter and self.interface.filter.is_ambiguous

    def counts(self) -> Counter[str]:
        return Counter(self._relay.counts())

    def statistics(self) -> Statistics:
        self._socket.backend.umem.guard.synchronize()
        ours, drivers = self.counts(), self._socket.statistics()
        return replace(
            drivers,
            rx_dropped=drivers.rx_dropped + ours["rx_too_long"],
            rx_ring_full=drivers.rx_ring_full + ours["rx_ring_full"],
        )

    def _end(self) -> None:
        self._loop.stop()
        wait([self._worker], STOP_TIMEOUT)
        self._socket.close()
        undelivered = count_packets(self._socket.rings.rx.contents())
        left_over = Counter(rx_no_socket=undelivered, tx_abandoned=self._relay.unsent())
        self.interface.counts += self.counts() + left_over


def _wake_promptly() -> None:
    """Have this thread's naps end on time, even on the CPU of a program that spins.

    Linux lets a waking thread in first if it asks for a shorter time slice (6.12) or, before that,
    if it is less nice. A real-time priority could starve the program. A refusal only costs speed.
    """
    attributes = struct.pack(
        "IIQiIQQQ", 48, os.SCHED_OTHER, 0, NICENESS, 0, SLICE_NANOSECONDS, 0, 0
    )
    libc.syscall(SYS_SCHED_SETATTR, 0, attributes, 0)
    libc.prctl(PR_SET_TIMERSLACK, SLACK_NANOSECONDS, 0, 0, 0)
