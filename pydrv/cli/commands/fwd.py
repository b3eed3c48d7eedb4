"""`pydrv fwd` and `pydrv demo`."""

from contextlib import ExitStack
from typing import Annotated

import typer

from pydrv.cli.app import TRAFFIC, Json, app
from pydrv.cli.options import Duration, Mtu, PortName

LINE_RATE = 14.88e6  # 64-byte frames a second on a 10G link


@app.command(rich_help_panel=TRAFFIC)
def fwd(
    a: PortName,
    b: PortName,
    duration: Duration = None,
    queues: Annotated[int, typer.Option(metavar="N", help="Queues, with a thread each.")] = 1,
    cpus: Annotated[
        str | None, typer.Option(metavar="LIST", help="Pin the threads, as in 2,3 or 4-7.")
    ] = None,
    mtu: Mtu = 1500,
    busy: Annotated[bool, typer.Option("--busy", help="Spin even when idle.")] = False,
    batch: Annotated[int, typer.Option(metavar="N", help="Packets moved at a time.")] = 256,
    json: Json = False,
) -> None:
    """Forward between two ports, in both directions.

    With software NICs that have rx= files, it ends when those are through.

    Example: pydrv fwd 01:00.0 02:00.0 --queues 2 --cpus 2,3
    """
    from pydrv.apps.forward import Bridge, choose_cpus
    from pydrv.cli.display import Reporter
    from pydrv.ports import open_together

    pinned = [] if cpus is None else choose_cpus(cpus, queues)
    with ExitStack() as stack:
        ports = [stack.enter_context(p) for p in open_together([a, b], queues=queues, mtu=mtu)]
        bridge = Bridge(ports[0], ports[1], batch=batch, busy=busy, cpus=pinned)
        reporter = Reporter(ports, json=json)
        reporter.watch(
            bridge.workers, bridge.stop, duration=duration, until=bridge.captures_are_through
        )
    reporter.summarize()


@app.command(rich_help_panel=TRAFFIC)
def demo(duration: Duration = 3.0, json: Json = False) -> None:
    """Forward generated traffic between two software NICs.

    Example: pydrv demo --duration 10
    """
    from pydrv.apps.demo import flooded_ports
    from pydrv.apps.forward import Bridge
    from pydrv.cli.display import Reporter

    if not json:
        print("Forwarding 64-byte frames between two simulated 82599 NICs, on one core.")
    with flooded_ports() as (left, right):
        bridge = Bridge(left, right)
        reporter = Reporter([left, right], json=json)
        reporter.watch(bridge.workers, bridge.stop, duration=duration)
    rate = (left.counters().tx_packets + right.counters().tx_packets) / reporter.seconds
    reporter.summarize(
        {"simulated": True},
        [f"That is {rate / LINE_RATE:.1f} times 10G line rate, the simulated NICs' work included."],
    )
