"""pydrv replay"""

import math
import os
from typing import Annotated, Any

import typer

from pydrv.cli.app import TRAFFIC, Json, app
from pydrv.cli.options import Duration, Pace, PortName, parser, parser_or_zero
from pydrv.errors import UsageError
from pydrv.units import parse_count, parse_mac, parse_multiple


def _mac(name: str) -> Any:
    checked = parser(lambda text: parse_mac(text).hex(":"))
    return typer.Option(name, parser=checked, metavar="MAC", help="Write this into each packet.")


@app.command(rich_help_panel=TRAFFIC)
def replay(
    port: PortName,
    file: Annotated[
        str, typer.Argument(help="Pcap or pcapng, plain or compressed; - is standard input.")
    ],
    speed: Annotated[
        float | None,
        typer.Option(
            "--speed",
            "--multiplier",
            "-x",
            parser=parser(parse_multiple),
            metavar="TIMES",
            help="A multiple of the recorded pace: 2, 0.5.",
        ),
    ] = None,
    rate: Pace = None,
    top_speed: Annotated[
        bool, typer.Option("--top-speed", "-t", help="As fast as the port can.")
    ] = False,
    loop: Annotated[
        int,
        typer.Option(
            "--loop",
            "-l",
            parser=parser_or_zero(parse_count),
            metavar="N",
            help="Send the file so many times; 0 is for ever.",
        ),
    ] = 1,
    duration: Duration = None,
    mtu: Annotated[
        int | None,
        typer.Option(
            "--mtu",
            metavar="BYTES",
            help="Cut long packets to fit this MTU, not 1500, and send nothing longer.",
        ),
    ] = None,
    as_recorded: Annotated[
        bool,
        typer.Option("--as-recorded", help="Cut no long packets, and finish no checksums."),
    ] = False,
    src_mac: Annotated[str | None, _mac("--src-mac")] = None,
    dst_mac: Annotated[str | None, _mac("--dst-mac")] = None,
    json: Json = False,
) -> None:
    """Send the packets of a capture file, by default at their recorded pace.

    It does what the captured host left to its NIC: it cuts long packets and finishes checksums.

    If any packet has to be skipped, it says so at once and ends with status 1.

    Example: pydrv replay 01:00.0 trace.pcap --top-speed --loop 200
    """
    from pydrv import ports, specs
    from pydrv.apps.replay import replay
    from pydrv.captures import Reader
    from pydrv.cli.display import Reporter
    from pydrv.cli.warnings import warn
    from pydrv.xsk.port import STANDARD_MTU

    if (speed is not None) + (rate is not None) + top_speed > 1:
        raise UsageError("--speed, --rate and --top-speed each set the pace: give one of them")
    if file != "-" and (os.path.isfile(file) or not os.path.exists(file)):
        Reader(file).close()  # A wrong file is refused before the wait for a link.
    with ports.open(port, mtu=specs.largest_mtu(port) if mtu is None else mtu) as opened:
        reporter = Reporter([opened], json=json, forwarding=False)
        result = replay(
            opened,
            file,
            speed=math.inf if top_speed else speed or 1.0,
            rate=rate,
            loops=loop or None,
            duration=duration,
            as_recorded=as_recorded,
            path_mtu=mtu or STANDARD_MTU,
            src_mac=src_mac,
            dst_mac=dst_mac,
            on_skip=warn,
            watch=reporter.watch,
        )
    reporter.seconds = result.seconds
    lines = [f"skipped: {count:,} {reason}" for reason, count in result.skipped.items()]
    if result.segmented:
        lines.append(f"long packets cut into segments: {result.segmented:,}")
    if result.checksums_finished:
        lines.append(f"checksums finished: {result.checksums_finished:,}")
    counts = {"segmented": result.segmented, "checksums_finished": result.checksums_finished}
    reporter.summarize({"skipped": result.skipped, **counts}, lines, result.warnings)
    if result.skipped:
        raise typer.Exit(1)
