"""pydrv compare"""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pydrv.cli.app import MEASURE, Json, app
from pydrv.cli.options import parser
from pydrv.units import parse_count, parse_duration, parse_sizes


@app.command(rich_help_panel=MEASURE)
def compare(
    a: Annotated[str, typer.Argument(help="The port to measure: a PCI address or an interface.")],
    b: Annotated[str, typer.Argument(help="The port at the other end of its cable.")],
    drivers: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Choose from pydrv, kernel-zc, kernel-copy, kernel-skb, dpdk, and testpmd-pydrv "
            "and testpmd-kernel: one AF_XDP program on both drivers.",
        ),
    ] = None,
    workloads: Annotated[
        str | None, typer.Option(metavar="LIST", help="Choose from rxdrop, txonly, l2fwd.")
    ] = None,
    sizes: Annotated[str, typer.Option(metavar="LIST", help="Packet sizes, with CRC.")] = "64,1500",
    flows: Annotated[
        int, typer.Option(parser=parser(parse_count), metavar="N", help="UDP flows in the load.")
    ] = 1,
    batch: Annotated[int, typer.Option(metavar="N", help="Packets moved at a time.")] = 64,
    repeats: Annotated[int, typer.Option(metavar="N", help="Readings of each figure.")] = 3,
    duration: Annotated[
        float | None,
        typer.Option(
            "--duration",
            "-d",
            parser=parser(parse_duration),
            metavar="TIME",
            help="One reading's length: 1s, or 20ms when counting instructions.",
        ),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw a .png, .svg or .pdf.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Take ports that are in use.")] = False,
    json: Json = False,
) -> None:
    """Measure pydrv, the kernel's AF_XDP and DPDK on two cabled ports.

    The ports are rebound as needed and then put back.

    Example: pydrv lab run --icount -- pydrv compare 01:00.0 02:00.0 --sizes 64
    """
    from pydrv.apps import charts
    from pydrv.apps.compare import Plan, compare
    from pydrv.apps.compare.chart import draw
    from pydrv.apps.compare.plan import DRIVERS, WORKLOADS
    from pydrv.cli import comparison
    from pydrv.cli.warnings import warn

    plan = Plan(
        DRIVERS if drivers is None else _names(drivers),
        WORKLOADS if workloads is None else _names(workloads),
        sorted(set(parse_sizes(sizes))),
        flows,
        batch,
        repeats,
        duration,
    )
    with charts.prepare(chart) if chart else nullcontext() as output:
        report = compare(a, b, plan, force=force, progress=partial(print, file=sys.stderr))
        (comparison.print_json if json else comparison.print_table)(report)
        if output and report.results:
            draw(report, comparison.title(report), output)
    for error in report.errors:
        warn(error)
    raise typer.Exit(130 if report.interrupted else 1 if report.errors else 0)


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(text.lower().replace(",", " ").split()))
