"""The kernel community's xdpsock benchmark, on any kind of port."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Literal

from pydrv._fast.batch.socket import Socket
from pydrv._fast.batch.umem import Umem
from pydrv._fast.loops.forward import Forwarder
from pydrv._fast.loops.sender import Sender
from pydrv.apps import workloads
from pydrv.apps.forward import CAPTURE_DRAIN
from pydrv.apps.frames import UdpFlow
from pydrv.apps.sending import await_completions, check_fits, mtu_to_send
from pydrv.apps.workers import captures_are_through, supervise
from pydrv.errors import SetupError, UsageError
from pydrv.units import CRC
from pydrv.xsk.port import Port
from pydrv.xsk.reports import Statistics

PKTGEN_MAGIC = 0xBE9BE955
PKTGEN_HEADER = 16
FLOW = UdpFlow(
    src_mac="ec:b1:d7:98:3a:c0",
    dst_mac="3c:fd:fe:9e:7f:71",
    src_ip="10.10.10.16",
    dst_ip="10.10.10.32",
    pattern=0x12345678,
    udp_checksum=True,
)


@dataclass(frozen=True)
class Benchmark:
    """The options of `pydrv xdpsock`, with the defaults of the kernel's sample program."""

    workload: Literal["rxdrop", "txonly", "l2fwd"] = "rxdrop"  # what to do with packets
    queues: range = range(1)  # a socket on each, all on one UMEM
    batch: int = workloads.BATCH  # the most packets to move at once
    poll: bool = False  # whether to sleep when idle
    frame_size: int = 4096  # as for `Umem`
    unaligned: bool = False  # as for `Umem`
    duration: float | None = None  # how long to run; None is until Ctrl-C
    interval: float = 1.0  # the time between two reports
    fifo_priority: int | None = None  # run under SCHED_FIFO, at this priority
    # For txonly:
    flow: UdpFlow = FLOW  # the addresses, port and contents of the packets to send
    size: int = 64  # their size, with the CRC
    count: int | None = None  # how many to send; None is no limit
    cycle: float | None = None  # Seconds from one batch to the next.
    stamp_clock: int | None = None  # Put this clock's time in each packet.
    patience: float = 3.0  # Seconds to wait for the last completions.

    @property
    def packet(self) -> bytes:
        if self.stamp_clock is None:
            return self.flow.frame(self.size)
        shortest = self.flow.payload_offset + PKTGEN_HEADER + CRC
        if self.size < shortest:
            raise UsageError(f"a time stamp does not fit: use a packet size of {shortest} or more")
        return replace(self.flow, udp_checksum=False).frame(self.size)

    def mtu_on(self, spec: str) -> int:
        return mtu_to_send([spec], self.size, tagged=self.flow.vlan_tag is not None)


@dataclass(frozen=True)
class SocketSample:
    """One socket's share of a `Sample`."""

    queue: int  # the number of the socket's queue
    rx_packets: int = 0  # the packets received
    tx_packets: int = 0  # the packets that have left
    rx_frags: int = 0  # the frames that held the received packets
    tx_frags: int = 0  # the frames that held the packets that have left
    statistics: Statistics = field(default_factory=Statistics)  # as from `Socket.statistics`
    calls: dict[str, int] = field(default_factory=dict)  # system calls by kind, on an xdp: port


@dataclass(frozen=True)
class Sample:
    """The totals of `xdpsock` since its start."""

    seconds: float  # how long it has run
    sockets: list[SocketSample]  # one for each queue
    lateness: dict[str, float] = field(default_factory=dict)
    """How late the Tx cycles began: their `count`, and the `least`, `most` and `total` seconds."""


def xdpsock(
    port: Port, benchmark: Benchmark, report: Callable[[Sample], object] = lambda sample: None
) -> Sample:
    """Run a `Benchmark` until its duration or count is reached, as `pydrv xdpsock` does.

    `report` is called with the totals so far, and the last totals are returned.
    """
    umem = Umem(frame_size=benchmark.frame_size, unaligned=benchmark.unaligned, node=port.numa_node)
    rx = 0 if benchmark.workload == "txonly" else 2048
    tx = 0 if benchmark.workload == "rxdrop" else 2048
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(port.socket(umem, queue, rx=rx, tx=tx, fill=4096))
            for queue in benchmark.queues
        ]
        loop = _loop(sockets, benchmark)
        sampler = _Sampler(sockets, loop if isinstance(loop, Sender) else None)

        def work() -> None:
            if benchmark.fifo_priority is not None:
                _become_real_time(benchmark.fifo_priority)
            loop.run(benchmark.duration)
            if isinstance(loop, Sender):
                await_completions(loop, benchmark.patience)
            elif isinstance(loop, Forwarder) and captures_are_through([port]):
                loop.drain(CAPTURE_DRAIN)
            else:
                loop.drain()

        supervise(
            [work],
            loop.stop,
            until=lambda: bool(rx) and captures_are_through([port]),
            report=lambda: report(sampler.sample()),
            interval=benchmark.interval,
        )
        return sampler.sample()


def _loop(sockets: list[Socket], benchmark: Benchmark) -> workloads.Loop:
    batch, busy = benchmark.batch, not benchmark.poll
    if benchmark.workload == "rxdrop":
        return workloads.rxdrop(sockets, batch=batch, busy=busy)
    if benchmark.workload == "l2fwd":
        return workloads.l2fwd(sockets, batch=batch, busy=busy)
    check_fits(sockets[0].port, benchmark.size)
    gaps = [benchmark.cycle] + [0.0] * (batch * len(sockets) - 1) if benchmark.cycle else []
    sender = workloads.txonly(
        sockets, benchmark.packet, count=benchmark.count, gaps=gaps, batch=batch, busy=busy
    )
    if benchmark.stamp_clock is not None:
        offset = benchmark.flow.payload_offset
        sender.stamp(PKTGEN_MAGIC, offset, benchmark.stamp_clock, nanoseconds=False)
    return sender


def _become_real_time(priority: int) -> None:
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except OSError as error:
        raise SetupError(
            f"cannot schedule as FIFO with priority {priority}: {error.strerror}. "
            "It takes a priority from 1 to 99, and CAP_SYS_NICE or `ulimit -r`."
        ) from None


class _Sampler:
    def __init__(self, sockets: list[Socket], sender: Sender | None) -> None:
        self._sender = sender
        self._port = sockets[0].port
        self._sent_before = {socket: self._sent(socket) for socket in sockets}
        self._last = {socket: SocketSample(socket.queue) for socket in sockets}
        self._start = time.monotonic()

    def _sent(self, socket: Socket) -> int:
        queue = self._port.counters().queues.get(socket.queue)
        return queue.tx_packets if queue else 0

    def sample(self) -> Sample:
        for socket, last in self._last.items():
            self._last[socket] = SocketSample(
                socket.queue,
                socket.totals().received,
                self._sent(socket) - self._sent_before[socket],
                _unwrap(socket.rings.rx.consumer, last.rx_frags),
                _unwrap(socket.rings.completion.producer, last.tx_frags),
                socket.statistics(),
                socket.backend.system_calls(),
            )
        lateness = self._sender.lateness if self._sender else {}
        return Sample(time.monotonic() - self._start, list(self._last.values()), lateness)


def _unwrap(index: int, total: int) -> int:
    """The running total that a 32-bit ring index stands for, given the total a moment ago."""
    return total + (index - total) % 2**32
