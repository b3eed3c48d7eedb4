"""Reading counts and CPU time while the traffic runs, and turning them into a result."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol

from pydrv.apps.compare.plan import Case, Result
from pydrv.apps.workers import supervise
from pydrv.errors import DeviceError
from pydrv.units import CRC, WIRE_OVERHEAD

# Clocks differ a little, and a count includes what is still on the rings.
LINK_RATE_TOLERANCE = 1.01


class Count(NamedTuple):
    received: float
    sent: float
    clock: float


class Application(Protocol):
    def run(self) -> None: ...
    def stop(self) -> None: ...
    def count(self) -> Count: ...


class Rates(NamedTuple):
    """One repeat, in packets a second."""

    received: float
    sent: float
    peer_received: float
    peer_sent: float
    cores: float


def sample(
    subject: Application,
    peer: Application | None,
    cpus: Sequence[int],
    repeats: int,
    seconds: float,
) -> list[Rates]:
    """Run both, each on its own CPU. One more period than `repeats` comes first, to warm up."""
    applications = [subject, peer] if peer else [subject]
    clocks: dict[Application, int] = {}
    samples: list[tuple[Count, Count, float, float]] = []

    def worker(application: Application, cpu: int) -> Callable[[], None]:
        def work() -> None:
            os.sched_setaffinity(0, {cpu})
            clocks[application] = time.pthread_getcpuclockid(threading.get_ident())
            application.run()

        return work

    def read() -> None:
        counts = subject.count()
        if peer:
            # The kernel works in interrupts and in threads of its own, so everything that the
            # machine does is charged to the subject, less the peer's thread.
            busy = _busy_seconds() - (time.clock_gettime(clocks[peer]) if peer in clocks else 0)
            samples.append((counts, peer.count(), busy, time.monotonic()))
        else:
            samples.append((counts, Count(0, 0, counts.clock), 0, counts.clock))

    def stop() -> None:
        for application in reversed(applications):
            application.stop()

    workers = [worker(*pair) for pair in zip(applications, cpus, strict=False)]
    supervise(workers, stop, report=read, interval=seconds, until=lambda: len(samples) > repeats)
    if len(samples) <= repeats:
        raise KeyboardInterrupt  # nothing else ends the workers early without an error
    return [
        Rates(*_per_second(a[0], b[0]), *_per_second(a[1], b[1]), (b[2] - a[2]) / (b[3] - a[3]))
        for a, b in pairwise(samples[: repeats + 1])
    ]


def _per_second(before: Count, after: Count) -> tuple[float, float]:
    seconds = after.clock - before.clock
    return (after.received - before.received) / seconds, (after.sent - before.sent) / seconds


def _busy_seconds() -> float:
    """All CPUs' time that was not idle. Idle time is exact, where the other kinds are sampled."""
    idle, iowait = map(int, Path("/proc/stat").read_text().split()[4:6])
    return time.monotonic() * (os.cpu_count() or 1) - (idle + iowait) / os.sysconf("SC_CLK_TCK")


def timed_result(
    driver: str, case: Case, settings: str, repeats: Sequence[Rates], link_mbit: int
) -> Result:
    """From a run against a peer that offers the load and counts what arrives."""
    mean = Rates(*map(statistics.fmean, zip(*repeats, strict=True)))
    offered, arrived = {
        "rxdrop": (mean.peer_sent, mean.received),
        "txonly": (mean.sent, mean.peer_received),
        "l2fwd": (mean.peer_sent, mean.peer_received),
    }[case.workload]
    rates = [rates.received if case.workload == "rxdrop" else rates.sent for rates in repeats]
    rate, spread = _middle_and_spread(rates if offered and arrived else [0])
    link_rate = link_mbit * 1e6 / (8 * (case.size - CRC + WIRE_OVERHEAD))
    return Result(
        driver,
        case.workload,
        case.size,
        settings,
        mpps=rate / 1e6,
        repeats=[rate / 1e6 for rate in rates],
        spread=spread,
        loss=max(0.0, 1 - arrived / offered),
        cores=mean.cores,
        cpu_ns_per_packet=1e9 * mean.cores / statistics.fmean(rates),
        instructions_per_packet=None,
        above_link_rate=bool(link_mbit) and rate > link_rate * LINK_RATE_TOLERANCE,
    )


def counted_result(
    driver: str, case: Case, settings: str, repeats: Sequence[Rates], sending_cost: float
) -> Result:
    """From a run on one CPU that was never idle, and whose nanoseconds are instructions.

    For rxdrop that CPU also sent the packets, at `sending_cost` seconds each.
    """
    loss = None
    if case.workload == "rxdrop":
        rates = [r.received / (1 - r.sent * sending_cost) for r in repeats]
        if sent := sum(r.sent for r in repeats):
            loss = max(0.0, 1 - sum(r.received for r in repeats) / sent)
    else:
        rates = [r.sent for r in repeats]
    rate, spread = _middle_and_spread(rates)
    return Result(
        driver,
        case.workload,
        case.size,
        settings,
        mpps=rate / 1e6,
        repeats=[rate / 1e6 for rate in rates],
        spread=spread,
        loss=loss,
        cores=None,
        cpu_ns_per_packet=None,
        instructions_per_packet=1e9 / rate,
        above_link_rate=False,  # this clock is not the link's
    )


def _middle_and_spread(rates: Sequence[float]) -> tuple[float, float]:
    middle = statistics.median(rates)
    if middle <= 0:
        raise DeviceError("no packets got through; try a longer --duration")
    return middle, (max(rates) - min(rates)) / middle
