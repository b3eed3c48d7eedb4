"""`pydrv stat` and `pydrv dump`."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from pydrv.cli.app import LEARN, Json, app
from pydrv.cli.options import Count, Duration, SnapLength, parser
from pydrv.units import parse_duration, with_prefix


def _complete_name(incomplete: str) -> list[str]:
    from pydrv.service.names import running

    return [name for name in running() if name.startswith(incomplete) and name.isprintable()]


NAME = typer.Argument(
    metavar="NAME",
    help="As given to --name. Root reaches another user's as USER/NAME.",
    autocompletion=_complete_name,
)


@app.command(rich_help_panel=LEARN)
def stat(
    name: Annotated[str | None, NAME] = None,
    interval: Annotated[
        float,
        typer.Option(
            parser=parser(parse_duration), metavar="TIME", help="Measure rates over this time."
        ),
    ] = 1.0,
    json: Json = False,
) -> None:
    """Show a running forwarder's rates, drops and tables. Without a name, list the names.

    Example: pydrv stat edge
    """
    from pydrv.cli.printing import print_json
    from pydrv.service.names import printable, running

    report: Any
    if name is None:
        report = [{"name": each, "process": process} for each, process in running().items()]
        lines = [f"{each['name']}: process {each['process']}" for each in report]
        remedy = "start one with --name" + ", or use sudo to see root's" * (os.geteuid() != 0)
        lines = lines or [f"No named forwarder was found: {remedy}."]
    else:
        from pydrv.apps import observe

        report = observe.stat(name, interval)
        lines = list(_describe(report))
    if json:
        print_json(report)
    else:
        print(*map(printable, lines), sep="\n")


def _describe(report: dict[str, Any]) -> Iterator[str]:
    queues = f"{report['queues']} queue{'s' * (report['queues'] != 1)}"
    yield f"{report['name']}: process {report['process']}, {queues}, up {report['seconds']:,.0f} s"
    for number, port in enumerate(report["ports"]):
        kind = "".join(f" ({kind})" for kind in ("simulated", "emulated") if port[kind])
        yield f"port {number}, {port['port']}{kind}: link {port['link']}"
        for way, title in ("rx", "received"), ("tx", "sent"):
            pps, bps = (
                with_prefix(port[f"{way}_pps"], "pps"),
                with_prefix(port[f"{way}_bps"], "bit/s"),
            )
            yield f"  {title}: {port[f'{way}_packets']:,} ({pps}, {bps})"
        yield f"  dropped: {port['dropped']:,}"
        for cause, count in sorted(port["drops"].items()):
            yield f"    {cause}: {count:,} ({with_prefix(port['drop_pps'].get(cause, 0), 'pps')})"
    for table in report["tables"]:
        sizes = [
            f"{key} {table[key]:,}" for key in ("entries", "capacity") if table[key] is not None
        ]
        yield f"table {table['name']}: {', '.join([table['kind'], *sizes])}"
    if report["last_fault"]:
        yield f"last handler_fault: {report['last_fault']}"


@app.command(rich_help_panel=LEARN)
def dump(
    name: Annotated[str, NAME],
    file: Annotated[
        str,
        typer.Option(
            "--write", "-w", metavar="FILE", help="The pcap to write; - is standard output."
        ),
    ],
    expression: Annotated[
        list[str] | None,
        typer.Argument(metavar="[EXPRESSION]", help="Which packets, in tcpdump's language."),
    ] = None,
    count: Count = None,
    duration: Duration = None,
    snap_length: SnapLength = 0,
    json: Json = False,
) -> None:
    """Write what a running forwarder receives to a pcap file, without holding it up.

    Example: pydrv dump edge -w dns.pcap udp port 53
    """
    from dataclasses import asdict

    from pydrv.apps import observe
    from pydrv.apps.workers import supervise
    from pydrv.captures.writer import MAX_SNAP_LENGTH
    from pydrv.cli.printing import print_json

    result = observe.dump(
        name,
        file,
        " ".join(expression or ()),
        count=count,
        duration=duration,
        snap_length=min(snap_length or MAX_SNAP_LENGTH, MAX_SNAP_LENGTH),
        watch=supervise,
    )
    if json:
        return print_json(asdict(result))
    print(f"written: {result.written:,} packets to {'standard output' if file == '-' else file}")
    advice = ". Narrow the filter, or keep less of each with --snaplen." * bool(result.missed)
    print(f"missed: {result.missed:,}{advice}")
