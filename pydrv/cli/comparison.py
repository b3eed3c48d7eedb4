"""A comparison, as a table or as JSON."""

import json
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Column, Table

from pydrv.apps.compare import Report, Result
from pydrv.apps.compare.plan import WORKLOADS


def title(report: Report) -> str:
    facts = report.conditions
    chip = f"Emulated {facts['chip']}" if facts["emulated"] else facts["chip"]
    return f"{chip} ({facts['driver']}), Linux {facts['kernel']}, batch {facts['batch']}"


def print_json(report: Report) -> None:
    print(json.dumps({**asdict(report), "missing": [gap._asdict() for gap in report.missing]}))


def print_table(report: Report) -> None:
    facts = report.conditions
    figures = ["instr/pkt"] if facts["icount"] else ["Mpps", "cores"]
    numbers = [Column(name, justify="right") for name in (*figures, "spread", "loss")]
    table = Table(
        "workload",
        Column("size", justify="right"),
        "driver",
        *numbers,
        "settings",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 1, 0, 0),
    )
    previous = None
    for result in sorted(report.results, key=lambda r: (WORKLOADS.index(r.workload), r.size)):
        case = (result.workload, str(result.size))
        table.add_row(*(("", "") if case == previous else case), *_cells(result))
        previous = case

    console = Console(markup=False, highlight=False)
    console.print(title(report))
    console.print(
        f"{facts['processor']}; cores: {facts['cores']}; IOMMU: {facts['iommu']}\n"
        f"Flows: {facts['flows']}; median of {facts['repeats']} x {facts['duration']:g} s\n"
    )
    console.print(table, "", *_notes(report), sep="\n")


def _cells(result: Result) -> list[str]:
    if result.instructions_per_packet is None:
        figures = [f"{'!' * result.above_link_rate}{result.mpps:.3f}", f"{result.cores:.2f}"]
    else:
        figures = [f"{result.instructions_per_packet:,.1f}"]
    loss = "-" if result.loss is None else f"{result.loss:.1%}"
    return [result.driver, *figures, f"{result.spread:.1%}", loss, result.settings]


def _notes(report: Report) -> list[str]:
    facts, notes = report.conditions, []
    if facts["icount"]:
        notes.append("The kernel's instructions are counted too. Caches and PCIe are not.")
    elif facts["emulated"]:
        notes.append("These rates mostly measure the emulator. Use `pydrv lab run --icount`.")
    if any(result.above_link_rate for result in report.results):
        notes.append(f"! is more than a link of {facts['link_mbit']} Mbit/s can carry.")
    gaps: dict[tuple[str, str], list[str]] = {}
    for gap in report.missing:
        gaps.setdefault((gap.driver, gap.reason), []).append(f"{gap.workload} {gap.size}")
    for (driver, reason), cases in gaps.items():
        notes.append(f"No figure for {driver} ({', '.join(cases)}): {reason}")
    if report.interrupted:
        notes.append("Interrupted before the end.")
    return notes
