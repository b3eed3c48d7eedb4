"""The results of RFC 2544's tests, as tables or as JSON."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from pydrv.apps.rfc2544 import Plan, PortTester, Report, Row, benchmark
from pydrv.apps.searching import SHORTFALL, Trial
from pydrv.cli.printing import print_json
from pydrv.cli.readings import kind_of
from pydrv.cli.warnings import show_port_warnings, warn
from pydrv.errors import Error
from pydrv.host.files import Output
from pydrv.units import CRC, WIRE_OVERHEAD, with_prefix
from pydrv.xsk.port import Port

LATENCIES = "min", "mean", "p99", "max"
RFC_SECONDS = {"throughput": 60, "latency": 120, "loss": 60, "back-to-back": 2}
RFC_REPEATS = 50


def run(
    near: Port, far: Port, traffic: dict[str, Any], plan: Plan, json: bool, chart: Output | None
) -> None:
    tester = PortTester(near, far, **traffic)
    show_port_warnings()
    try:
        report = benchmark(tester, plan, show_progress)
    finally:
        for warning in tester.testbed.warnings():
            warn(warning)
    ends, both = [near, far], traffic["both"]
    if json:
        print_json(as_json(report, ends, both))
    else:
        print_tables(report, ends, both)
    if chart and report.trials:
        from pydrv.apps.rfc2544.chart import draw

        draw(report, title(ends, both), chart)
    if report.errors:
        raise Error("\n".join(report.errors))


def title(ends: Sequence[Port], both: bool) -> str:
    names = [port.name + (f" ({kind})" if (kind := kind_of(port)) else "") for port in ends]
    return "RFC 2544: " + (" to and from " if both else " to ").join(names)


def outcome(trial: Trial) -> str:
    share = f" ({trial.loss_percent:.3g}%)" * bool(trial.lost)
    return f"{with_prefix(trial.pps, 'pps')}, {trial.lost:,} lost{share}"


def show_progress(test: str, trial: Trial) -> None:
    line = f"size {trial.size}, {test}: {trial.sent:,} packets at {outcome(trial)}"
    print(line, file=sys.stderr, flush=True)


def as_json(report: Report, ends: Sequence[Port], both: bool) -> dict[str, Any]:
    def trials(series: list[Trial]) -> list[dict[str, Any]]:
        return [asdict(trial) | {"loss_percent": trial.loss_percent} for trial in series]

    plan, kinds = report.plan, {kind_of(port) for port in ends}
    rows = [
        asdict(row)
        | {"throughput_bps": _bits(row), "back_to_back": row.back_to_back, "loss": trials(row.loss)}
        for row in report.rows
    ]
    return {
        "ports": [port.name for port in ends],
        "simulated": "simulated" in kinds,
        "emulated": "emulated" in kinds,
        "both": both,
        "tolerance_percent": plan.tolerance,
        "trial_seconds": {test: plan.seconds(test) for test in plan.tests},
        "results": rows,
        "trials": trials(report.trials),
        "notes": list(_notes(report, both)),
        "errors": report.errors,
        "interrupted": report.interrupted,
    }


def print_tables(report: Report, ends: Sequence[Port], both: bool) -> None:
    console, tests = Console(markup=False, highlight=False), report.plan.tests
    console.print(title(ends, both), soft_wrap=True)

    def show(heading: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if rows:
            right = (Column(name, justify="right", overflow="fold") for name in ("size", *columns))
            table = Table(*right, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
            for cells in rows:
                table.add_row(*cells)
            console.print("", heading, table, sep="\n")

    if "throughput" in tests or "latency" in tests:
        tolerance = report.plan.tolerance
        show(
            "Throughput, " + (f"losing up to {tolerance:g}%" if tolerance else "without loss"),
            ["rate", "on the wire", "of the link", "limited by"],
            [_throughput(row) for row in report.rows if row.throughput_pps is not None],
        )
    if "latency" in tests:
        timed = [row for row in report.rows if row.latency_us]
        cells = [[row.size, *(f"{row.latency_us[x]:,.1f}" for x in LATENCIES)] for row in timed]
        show("Latency at that rate, in µs", LATENCIES, cells)
    curves = [row for row in report.rows if row.loss]
    show(
        "Packet loss in %, at the highest rate offered and at shares of it",
        ["offered", *(f"{100 - 10 * n}%" for n in range(max([0, *(len(r.loss) for r in curves)])))],
        [[row.size, with_prefix(row.loss[0].pps, "pps"), *map(_loss, row.loss)] for row in curves],
    )
    show(
        "Back-to-back: the longest burst without loss",
        ["packets", "sent at", "limited by"],
        [_bursts(row) for row in report.rows if row.bursts],
    )
    console.print("", *_notes(report, both), sep="\n", soft_wrap=True)


def _bits(row: Row) -> float | None:
    pps = row.throughput_pps
    return None if pps is None else pps * (row.mean_size - CRC + WIRE_OVERHEAD) * 8


def _throughput(row: Row) -> list[str]:
    pps, bits = row.throughput_pps or 0, _bits(row) or 0
    share = f"{100 * pps / row.line_pps:.3g}%" if row.line_pps else "-"
    limit = {None: "unfinished", "rate": "--rate"}.get(row.limit, row.limit)
    return [row.size, with_prefix(pps, "pps"), with_prefix(bits, "bit/s"), share, str(limit)]


def _loss(trial: Trial) -> str:
    """Some loss never reads as none, nor most as all."""
    percent = trial.loss_percent
    if percent in (0, 100):
        return f"{percent:.0f}"
    return "<.1" if percent < 0.1 else f"{min(percent, 99.9):.1f}"


def _bursts(row: Row) -> list[str]:
    spread = f" ({min(row.bursts):,} to {max(row.bursts):,})" * (len(row.bursts) > 1)
    limit = "--duration" if row.burst_limit == "duration" else str(row.burst_limit)
    packets = f"{row.back_to_back:,.0f}{spread}"
    return [row.size, packets, with_prefix(row.burst_pps or 0, "pps"), limit]


def _notes(report: Report, both: bool) -> Iterator[str]:
    plan, rows = report.plan, report.rows
    yield from report.notes
    if both:
        yield "Each figure is for one of the two directions: the one that did worse."
    if sizes := [row.size for row in rows if "generator" in (row.limit, row.burst_limit)]:
        yield (
            f"The generator was the limit at size {', '.join(sizes)}: it could send no faster, or "
            "may have caused the loss itself. The device may carry more."
        )
    if any(0 < trial.lost <= trial.doubtful for row in rows for trial in row.loss):
        yield "The generator may have caused some of the loss itself."
    if any(trial.fell_short for row in rows for trial in row.loss[1:]):
        yield "The generator fell short of some of the loss test's rates."
    if any(row.burst_pps and row.burst_pps < SHORTFALL * (row.line_pps or 0) for row in rows):
        yield "Bursts were sent below the link's rate. Truly back-to-back ones may be shorter."
    short = [
        f"{test} trials of {plan.seconds(test):g} s, not {RFC_SECONDS[test]}"
        for test in plan.tests
        if plan.seconds(test) < RFC_SECONDS[test]
    ]
    if "latency" in plan.tests:
        short.append("latency from every packet of one trial, not one packet of each of 20")
    if "back-to-back" in plan.tests and plan.repeats < RFC_REPEATS:
        short.append(f"{plan.repeats} of {RFC_REPEATS} back-to-back repeats")
    yield f"Unlike the RFC: {'; '.join([*short, 'shorter pauses between trials'])}."
    if report.interrupted:
        yield "Interrupted before the end."
