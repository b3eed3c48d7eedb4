"""Options that the traffic commands share."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from pydrv.errors import UsageError
from pydrv.units import Rate, parse_count, parse_duration, parse_rate

T = TypeVar("T")


def parser(parse: Callable[[str], T]) -> Callable[[object], T]:
    """Make a function of pydrv.units fit for typer, which then names the option at fault."""

    def parse_option(text: object) -> T:
        try:
            return parse(str(text))
        except UsageError as error:
            raise typer.BadParameter(str(error)) from None

    return parse_option


def parser_or_zero(parse: Callable[[str], T]) -> Callable[[object], T | int]:
    """For a limit, where 0 means none."""
    return parser(lambda text: 0 if text == "0" else parse(text))


def complete_port(incomplete: str) -> list[str]:
    """The ports that start with what has been typed, except interfaces that are in use."""
    import socket

    from pydrv.chips import SIMULATED
    from pydrv.host.pci import network_devices
    from pydrv.host.usage import interface_uses

    names = [device.address for device in network_devices() if device.driver == "vfio-pci"]
    names += [f"sim:{chip.name.lower()}" for chip in SIMULATED]
    fitting = [name for _, name in socket.if_nameindex() if f"xdp:{name}".startswith(incomplete)]
    if fitting:  # Only then is netlink loaded, which is slow.
        names += [f"xdp:{name}" for name, uses in interface_uses(fitting).items() if not uses]
    return [name for name in names if name.startswith(incomplete)]


PORT_HELP = "A PCI address, xdp:IFACE, tap:NAME, or a software NIC such as sim:82599."
PortName = Annotated[str, typer.Argument(help=PORT_HELP, autocompletion=complete_port)]
Duration = Annotated[
    float | None,
    typer.Option(
        "--duration",
        "-d",
        parser=parser(parse_duration),
        metavar="TIME",
        help="Stop after 10, 1.5s, 200ms, 5m...",
    ),
]
Count = Annotated[
    int | None,
    typer.Option(
        "--count",
        "-c",
        parser=parser(parse_count),
        metavar="N",
        help="Stop after 1000, 10k, 2.5M... packets.",
    ),
]
Pace = Annotated[
    Rate | None,
    typer.Option(
        "--rate",
        "-r",
        parser=parser(parse_rate),
        metavar="RATE",
        help="1.5Mpps, 10Gbit (as on the wire) or 50% (of the link).",
    ),
]
Mtu = Annotated[int, typer.Option("--mtu", metavar="BYTES", help="Above 1500 for jumbo frames.")]
PortNames = Annotated[
    list[str], typer.Argument(metavar="PORT...", help=PORT_HELP, autocompletion=complete_port)
]
Queues = Annotated[int, typer.Option(metavar="N", help="Queues, with a thread each.")]
Cpus = Annotated[
    str | None, typer.Option(metavar="LIST", help="Pin the threads, as in 2,3 or 4-7.")
]
Busy = Annotated[bool, typer.Option("--busy", help="Spin even when idle.")]
SnapLength = Annotated[
    int,
    typer.Option(
        "--snaplen",
        "-s",
        metavar="BYTES",
        min=0,
        help="Keep only the start of each packet; 0 keeps all.",
    ),
]
