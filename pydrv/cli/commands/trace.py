"""pydrv trace PORT"""

from pathlib import Path
from typing import Annotated

import typer

from pydrv.cli.app import LEARN, Json, app
from pydrv.cli.options import complete_port
from pydrv.errors import UsageError

Port = Annotated[
    str | None,
    typer.Argument(
        help="A PCI address or a software NIC. With --file, a port of the lab (default: 01:00.0).",
        autocompletion=complete_port,
    ),
]
Everything = Annotated[bool, typer.Option("--all", help="Fold nothing: a line for each access.")]
File = Annotated[
    Path | None,
    typer.Option("--file", metavar="FILE", help="Decode what `pydrv lab run --trace` recorded."),
]
Against = Annotated[
    str | None,
    typer.Option(metavar="PORT", help="Lay the file's writes beside pydrv's bring-up of PORT."),
]


@app.command(rich_help_panel=LEARN)
def trace(
    port: Port = None,
    everything: Everything = False,
    file: File = None,
    against: Against = None,
    json: Json = False,
) -> None:
    """List every register access of bring-up, one packet and shutdown.

    The packet is looped back inside the NIC, so nothing leaves it and no cable is needed.

    Example: pydrv trace sim:82599
    """
    from pydrv.cli.printing import print_json, print_lines, terminal_width
    from pydrv.watch import listing, recorded, specimen

    if file:
        events = recorded.read_trace(file, port or "01:00.0")
    elif port and not against:
        events = specimen.trace_life(port).events
    else:
        raise UsageError(
            "say what to trace: `pydrv trace sim:82599`, or `pydrv trace --file FILE` "
            "with or without --against sim:82599"
        )

    if against:
        theirs = recorded.last_writes(events)
        ours = recorded.last_writes(specimen.trace_82599_bring_up(against).events)
        if json:
            print_json({"file": recorded.by_name(theirs), "pydrv": recorded.by_name(ours)})
        else:
            print_lines(recorded.comparison_lines(theirs, ours, terminal_width()))
    elif json:
        print_json([event.as_dict() for event in events])
    else:
        print_lines(listing.trace_lines(events, folded=not everything, width=terminal_width()))
