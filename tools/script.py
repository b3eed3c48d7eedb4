"""The command line of a script in this folder."""

from collections.abc import Callable

import typer

from pydrv.cli.help import use_plain_help


def run_script(main: Callable[..., None]) -> None:
    """As `typer.run`, with help in the style of `pydrv --help`."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    use_plain_help(app)
    app()
