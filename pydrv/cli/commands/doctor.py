"""pydrv doctor"""

from typing import Annotated

import typer

from pydrv.cli.app import SET_UP, Json, app
from pydrv.cli.options import PORT_HELP, complete_port


@app.command(rich_help_panel=SET_UP)
def doctor(
    ports: Annotated[
        list[str] | None,
        typer.Argument(metavar="PORT", help=PORT_HELP, autocompletion=complete_port),
    ] = None,
    json: Json = False,
) -> None:
    """Find all that keeps ports from working, and say how to fix it.

    With no PORT, it examines the supported ports that are on vfio-pci or, if none is, all of
    them. It changes nothing. The exit status is 1 if there is a problem.

    Example: pydrv doctor 03:00.0 03:00.1
    """
    from pydrv.apps.doctor import examine
    from pydrv.cli.machine import show_report

    report = examine(ports or [])
    show_report(report.sections, json=json)
    raise typer.Exit(0 if report.ready else 1)
