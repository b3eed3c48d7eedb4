"""pydrv gen"""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from pydrv.cli.app import TRAFFIC, Json, app
from pydrv.cli.options import Count, Duration, Pace, PortName, complete_port, parser
from pydrv.errors import UsageError
from pydrv.units import parse_count, parse_mac

BENCHMARKS = "Benchmarks"


def _percent(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise UsageError(f"{text!r} is no percentage: write it as in 0.1%") from None


def _address(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Addresses")


def _benchmark(name: str, metavar: str, text: str, **options: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=BENCHMARKS, **options)


@app.command(rich_help_panel=TRAFFIC)
def gen(
    port: PortName,
    template: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Send the packets of this capture in turn, not UDP."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=FIRST-LAST",
            help="Vary a field over a range or a prefix, in turn or with ,random. Repeatable.",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            "--size",
            "-s",
            metavar="SIZES",
            help="With the CRC: 64, a range 64-1518, a list 64,512, or imix. "
            "By default the template's own, or the smallest.",
        ),
    ] = None,
    flows: Annotated[
        int,
        typer.Option(parser=parser(parse_count), metavar="N", help="Send from N source addresses."),
    ] = 1,
    rate: Pace = None,
    count: Count = None,
    duration: Duration = None,
    rx: Annotated[
        str | None,
        typer.Option(
            metavar="PORT",
            autocompletion=complete_port,
            help="Receive here, and report loss, reordering and latency.",
        ),
    ] = None,
    mtu: Annotated[
        int,
        typer.Option(metavar="BYTES", help="For packets that grow on their way, as in a tunnel."),
    ] = 1500,
    both: Annotated[
        bool, typer.Option("--both", help="Also send the same flows back from the --rx port.")
    ] = False,
    find: Annotated[
        bool,
        typer.Option(
            "--search",
            help="Find the highest rate without loss, in trials of --duration (1 s).",
            rich_help_panel=BENCHMARKS,
        ),
    ] = False,
    rfc2544: Annotated[
        bool,
        typer.Option(
            "--rfc2544",
            help="Measure throughput, latency, loss and bursts at each packet size.",
            rich_help_panel=BENCHMARKS,
        ),
    ] = False,
    tolerance: Annotated[
        float | None,
        _benchmark(
            "--tolerance", "PERCENT", "Loss that still passes: 0.1%.", parser=parser(_percent)
        ),
    ] = None,
    tests: Annotated[
        str | None,
        _benchmark("--tests", "LIST", "Choose from throughput, latency, loss, back-to-back."),
    ] = None,
    repeats: Annotated[
        int | None,
        _benchmark(
            "--repeats", "N", "Run the back-to-back test N times.", parser=parser(parse_count)
        ),
    ] = None,
    chart: Annotated[
        Path | None, _benchmark("--chart", "FILE", "Also draw a .png, .svg or .pdf.")
    ] = None,
    gateway: Annotated[
        str | None, _address("--gateway", "IP", "Send by way of this router, found by ARP or ND.")
    ] = None,
    return_gateway: Annotated[
        str | None, _address("--return-gateway", "IP", "The same, for the way back of --both.")
    ] = None,
    ip: Annotated[
        list[str] | None,
        _address("--ip", "IP", "An address of the port, besides the sources. Repeatable."),
    ] = None,
    rx_ip: Annotated[
        list[str] | None,
        _address("--rx-ip", "IP", "An address of the --rx port, such as a next hop."),
    ] = None,
    src_mac: Annotated[
        str | None, _address("--src-mac", "MAC", "By default the port's own.")
    ] = None,
    dst_mac: Annotated[
        str | None, _address("--dst-mac", "MAC", "By default the --rx port's.")
    ] = None,
    return_mac: Annotated[
        str | None, _address("--return-mac", "MAC", "Where --both sends to on the way back.")
    ] = None,
    src_ip: Annotated[str | None, _address("--src-ip", "IP", "By default 198.18.0.1.")] = None,
    dst_ip: Annotated[str | None, _address("--dst-ip", "IP", "By default 198.19.0.1.")] = None,
    json: Json = False,
) -> None:
    """Generate traffic, and measure what arrives.

    Example: pydrv gen sim:82599 --rx sim:82576 --size imix --rate 50% -d 3

    Two software NICs are cabled together for you. Without --rate it sends at top speed.
    """
    from pydrv.apps import charts
    from pydrv.apps.generate import open_ends
    from pydrv.apps.rfc2544.plan import TESTS, Plan
    from pydrv.apps.templates import read_templates
    from pydrv.apps.traffic import mtu_needed
    from pydrv.cli import generating, rfc2544_report
    from pydrv.cli.warnings import warn

    for name, given in {"search": find, "rfc2544": rfc2544, "both": both}.items():
        if given and rx is None:
            raise UsageError(f"--{name} has to see what arrives: add --rx PORT")
    for name, value in {"tests": tests, "repeats": repeats, "chart": chart}.items():
        if value is not None and not rfc2544:
            raise UsageError(f"--{name} is an option of --rfc2544: add that")
    if tolerance is not None and not (find or rfc2544):
        raise UsageError("--tolerance is for a search: add --search or --rfc2544")
    if rfc2544 and (find or count):
        raise UsageError(
            f"--rfc2544 sets its own trials: leave out --{'search' if find else 'count'}"
        )

    packets = read_templates(str(template), warn=warn) if template else None
    vary = [*(vary or ()), *_addresses(src=(src_mac, src_ip), dst=(dst_mac, dst_ip))]
    traffic: dict[str, Any] = {"template": packets, "vary": vary, "flows": flows, "both": both}
    traffic |= {"gateway": gateway, "return_gateway": return_gateway, "return_mac": return_mac}
    traffic |= {"ips": ip or (), "receiver_ips": rx_ip or ()}
    specs = [port, rx or port]
    mtu = max(mtu, mtu_needed(specs, packets, size or ("1518" if rfc2544 else None), vary))
    if rfc2544:
        chosen = TESTS if tests is None else tests
        plan = Plan(size, chosen, rate, duration, tolerance or 0.0, repeats or 1)
        with (
            charts.prepare(chart) if chart else nullcontext() as output,
            open_ends(port, rx, mtu=mtu) as (near, far),
        ):
            assert far
            rfc2544_report.run(near, far, traffic, plan, json, output)
        return
    options = traffic | {"sizes": size, "rate": rate, "count": count}
    with open_ends(port, rx, mtu=mtu) as (near, far):
        run = generating.Run(near, far, json)
        if find:
            run.search(duration=duration or 1.0, tolerance=tolerance or 0.0, **options)
        else:
            run.generate(duration=duration, **options)
    run.summarize()


def _addresses(**ends: tuple[str | None, str | None]) -> Iterator[str]:
    """The options for a MAC and an IP address at each end, as variations with one value."""
    from pydrv.packets.addresses import parse_address

    for end, (mac, ip) in ends.items():
        if mac:
            yield f"eth.{end}={parse_mac(mac).hex(':')}"
        if ip:
            yield f"ipv{parse_address(ip).version}.{end}={ip}"
