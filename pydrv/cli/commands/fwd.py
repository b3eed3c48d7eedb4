"""`pydrv fwd` and `pydrv demo`."""

from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from pydrv.cli.app import TRAFFIC, Json, Metrics, Name, app
from pydrv.cli.options import Busy, Cpus, Duration, Mtu, PortNames, Queues

LINE_RATE = 14.88e6  # 64-byte packets a second on a 10G link


@app.command(rich_help_panel=TRAFFIC)
def fwd(
    names: PortNames,
    duration: Duration = None,
    queues: Queues = 1,
    cpus: Cpus = None,
    mtu: Mtu = 1500,
    handler: Annotated[
        str | None,
        typer.Option(metavar="FILE:FUNCTION", help="A compiled handler to call for each packet."),
    ] = None,
    filter: Annotated[
        str | None,
        typer.Option(
            metavar="EXPRESSION", help="Take only these packets. On xdp: Linux keeps the rest."
        ),
    ] = None,
    busy: Busy = False,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Packets at a time.")] = 256,
    rings: Annotated[bool, typer.Option("--rings", help="Draw the rings as they move.")] = False,
    name: Name = None,
    metrics: Metrics = None,
    json: Json = False,
) -> None:
    """Forward between pairs of ports in both directions, or to the ports that a handler chooses.

    If the ports have rx= files, it ends when those have been forwarded. SIGHUP loads the
    handler again.

    Example: pydrv fwd 01:00.0 02:00.0 --queues 2 --cpus 2,3
    """
    from pydrv.apps.forward import Bridge, choose_cpus
    from pydrv.apps.workers import capture_states, captures_are_through
    from pydrv.cli.display import Reporter
    from pydrv.cli.reloading import HandlerFile
    from pydrv.ports import open_together
    from pydrv.service.server import Service
    from pydrv.watch.overview import overview

    pinned = [] if cpus is None else choose_cpus(cpus, queues)
    with ExitStack() as stack:
        file = None if handler is None else HandlerFile(handler, stack)
        service = stack.enter_context(Service(name=name, metrics=metrics))
        opened = open_together(names, queues=queues, mtu=mtu, filter=filter)
        ports = [stack.enter_context(port) for port in opened]
        bridge = Bridge(ports, file and file.handler, batch=batch, busy=busy, cpus=pinned)
        service.follow(bridge.forwarders)
        reload = partial(file.reload_if_asked, bridge.replace) if file else None
        picture = partial(overview, [socket for port in ports for socket in port.sockets])
        reporter = Reporter(ports, json=json, picture=picture if rings else None)
        through = partial(captures_are_through, ports) if capture_states(ports) else None
        reporter.watch(bridge.workers, bridge.stop, duration=duration, until=through, tend=reload)
    fault = file and file.last_fault
    reporter.summarize(warnings=[f"the last handler_fault was at {fault}"] if fault else [])


@app.command(rich_help_panel=TRAFFIC)
def demo(duration: Duration = 3.0, json: Json = False) -> None:
    """Forward generated traffic between two software NICs.

    Example: pydrv demo --duration 10
    """
    from pydrv.apps.demo import FloodedBridge
    from pydrv.cli.display import Reporter
    from pydrv.ports import open

    if not json:
        print("Forwarding 64-byte packets between two simulated 10G NICs, on one core.")
    with open("sim:82599") as left, open("sim:x540") as right:
        bridge = FloodedBridge(left, right)
        reporter = Reporter([left, right], json=json)
        reporter.watch(bridge.workers, bridge.stop, duration=duration)
    rate = (left.counters().tx_packets + right.counters().tx_packets) / reporter.seconds
    reporter.summarize(
        {"simulated": True},
        [f"That is {rate / LINE_RATE:.1f} times 10G line rate, the simulated NICs' work included."],
    )
