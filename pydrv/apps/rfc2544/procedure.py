"""The four tests of RFC 2544's section 26, as series of trials."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Protocol

from pydrv.apps.rfc2544.plan import SIZES, Limit, Plan, Report, Row
from pydrv.apps.searching import Search, Trial
from pydrv.errors import Error
from pydrv.units import CRC, Rate, parse_rate, parse_sizes

LOSS_STEPS = 10


class Tester(Protocol):
    """The ports on both sides of a device, and the traffic to send through it."""

    @property
    def link_speed(self) -> int:
        """Mbit/s, or 0 if it is not known."""

    @property
    def sizes(self) -> range:
        """Those that the packets can have, on these ports."""

    def mean_size(self, size: str) -> float:
        """Of the packets of a size or a mix. Raises if the packets cannot have it."""

    def check_path(self) -> None:
        """Raise unless the shortest packets arrive."""

    def carries(self, size: int) -> bool:
        """Whether packets of this size arrive whole."""

    def trial(
        self, size: str, pps: float | None, seconds: float | None, count: int | None
    ) -> Trial:
        """Learning packets, the load for so many seconds or packets, and a wait for the last."""


def benchmark(
    tester: Tester, plan: Plan, on_trial: Callable[[str, Trial], object] = lambda test, trial: None
) -> Report:
    """Run the tests of RFC 2544 that `plan` names, and return their report.

    After Ctrl-C, or a port's failure, the report has what was measured until then.
    """
    report = Report(plan)
    try:
        for size in plan.sizes or ():
            tester.mean_size(str(size))  # A mistake in the last shall not show after an hour.
        tester.check_path()
        for size in plan.sizes or _standard_sizes(tester, report.notes):
            if tester.carries(longest := max(parse_sizes(size))):
                _OneSize(tester, report, str(size), on_trial).measure()
            else:
                report.errors.append(
                    f"packets of {longest} bytes do not arrive whole: "
                    "raise the MTUs on their way, and the receiving port's with --mtu"
                )
    except KeyboardInterrupt:
        report.interrupted = True
    except Error as error:
        if not report.trials:
            raise
        report.errors.append(str(error))
    return report


def _standard_sizes(tester: Tester, notes: list[str]) -> list[int]:
    """The RFC's sizes, with the shortest and the longest that will do in place of the others."""
    sizes = range(max(tester.sizes[0], SIZES[0]), min(tester.sizes[-1], SIZES[-1]) + 1)
    sizes = sizes or tester.sizes[:1]
    if not tester.carries(sizes[-1]):
        sizes = sizes[: bisect_left(sizes, True, 1, key=lambda size: not tester.carries(size))]
    least, most = sizes[0], sizes[-1]
    if least > SIZES[0]:
        notes.append(f"{least} bytes is the shortest packet that holds the headers and a stamp.")
    if most < SIZES[-1]:
        notes.append(f"{most} bytes is the longest packet that the path carries whole.")
    return sorted({min(max(size, least), most) for size in SIZES})


class _OneSize:
    """Fills in a row of the report as it goes."""

    def __init__(
        self, tester: Tester, report: Report, size: str, on_trial: Callable[[str, Trial], object]
    ) -> None:
        self.tester, self.report, self.plan, self.on_trial = tester, report, report.plan, on_trial
        mean, speed = tester.mean_size(size), tester.link_speed

        def pps(rate: Rate) -> float:
            per_packet, per_byte = rate.packet_time(speed)
            return 1 / (per_packet + per_byte * (mean - CRC))

        self.row = Row(size, mean, pps(Rate(100, "%")) if speed else None)
        asked = pps(parse_rate(self.plan.rate)) if self.plan.rate else None
        self.most = min(filter(None, (asked, self.row.line_pps)), default=None)

    def measure(self) -> None:
        self.report.rows.append(self.row)
        if {"throughput", "latency"} & set(self.plan.tests):
            self.throughput()
        if "loss" in self.plan.tests:
            self.loss()
        if "back-to-back" in self.plan.tests:
            for _ in range(self.plan.repeats):
                self.back_to_back()

    def trial(self, test: str, pps: float | None, count: int | None = None) -> Trial:
        seconds = None if count else self.plan.seconds(test)
        trial = self.tester.trial(self.row.size, pps, seconds, count)
        self.report.trials.append(trial)
        self.on_trial(test, trial)
        return trial

    def throughput(self) -> None:
        """Sections 26.1 and 26.2. Every packet is timed, so latency needs no trial of its own."""
        search, row = Search(self.plan.tolerance), self.row
        try:
            search.run(lambda pps: self.trial("throughput", pps), self.most)
        finally:
            if search.best:
                row.throughput_pps, row.latency_us = search.best.pps, search.best.latency_us
        row.throughput_pps, row.limit = row.throughput_pps or 0.0, self._limit(search)

    def _limit(self, search: Search) -> Limit:
        if search.blames_generator:
            return "generator"
        if search.failures:
            return "device"
        return "link" if self.most == self.row.line_pps else "rate"

    def loss(self) -> None:
        """Section 26.3: down from the highest rate in tenths, until two in a row lose nothing."""
        curve = self.row.loss
        curve.append(first := self.trial("loss", self.most))
        most = first.pps if first.fell_short else first.asked_pps
        for step in range(LOSS_STEPS - 1, 0, -1):
            if not most or [trial.lost for trial in curve[-2:]] == [0, 0]:
                break
            curve.append(self.trial("loss", most * step / LOSS_STEPS))

    def back_to_back(self) -> None:
        """Section 26.4: the longest burst at the highest rate that loses nothing."""
        search, row = Search(bursts=True), self.row

        def burst(count: float | None) -> Trial:
            trial = self.trial("back-to-back", self.most, int(count) if count else None)
            if not count:  # Only the first, which lasts a whole trial, is long enough to time.
                row.burst_pps = trial.pps
            return trial

        best = search.run(burst, None)
        row.bursts.append(best.sent if best else 0)
        if not search.failures:
            row.burst_limit = row.burst_limit or "duration"
        elif row.burst_limit != "generator":
            row.burst_limit = "generator" if search.blames_generator else "device"
