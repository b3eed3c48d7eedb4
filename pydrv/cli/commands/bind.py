"""pydrv bind and pydrv unbind"""

from typing import Annotated

import typer

from pydrv.cli.app import SET_UP, Json, app


def complete_device(incomplete: str) -> list[str]:
    from pydrv.host.pci import network_devices

    names = [name for port in network_devices() for name in (port.address, *port.interfaces)]
    return [name for name in names if name.startswith(incomplete)]


Ports = Annotated[
    list[str],
    typer.Argument(
        metavar="PORT", help="PCI addresses or interface names.", autocompletion=complete_device
    ),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", "-n", help="Print the shell commands and change nothing.")
]


@app.command(rich_help_panel=SET_UP)
def bind(
    ports: Ports,
    user: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Let this user open the ports without root."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Bind even a port that is in use, or unsupported.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Take ports from the kernel and give them to vfio-pci, for pydrv.

    If any of them is refused or fails, none is changed.

    Example: sudo pydrv bind enp3s0f0 03:00.1 --user $USER
    """
    from pydrv.apps.inventory import require_supported, summarize
    from pydrv.cli.machine import show_change
    from pydrv.host import binding, checks
    from pydrv.host.pci import find_device

    devices = sorted({find_device(port) for port in ports})
    if not force:
        require_supported(devices)
    before = [summarize(device) for device in devices]
    commands = binding.bind(devices, force=force, user=user, dry_run=dry_run)
    left = [] if dry_run else [each for port in devices for each in checks.examine_port(port)]
    show_change(before, [*map(summarize, devices)], commands, left, dry_run=dry_run, json=json)


@app.command(rich_help_panel=SET_UP)
def unbind(
    ports: Ports,
    force: Annotated[
        bool, typer.Option("--force", help="If a process has a port open, ask for it and wait.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Give ports back to their kernel driver.

    Example: sudo pydrv unbind 03:00.0 03:00.1
    """
    from pydrv.apps.inventory import summarize
    from pydrv.cli.machine import show_change
    from pydrv.host import binding
    from pydrv.host.pci import find_device

    devices = sorted({find_device(port) for port in ports})
    before = [summarize(device) for device in devices]
    commands = binding.unbind(devices, force=force, dry_run=dry_run)
    show_change(before, [*map(summarize, devices)], commands, [], dry_run=dry_run, json=json)
