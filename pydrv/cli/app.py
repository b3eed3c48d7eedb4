"""The application object, and the options that commands share."""

from typing import Annotated

import typer

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)

# The groups of `pydrv --help`.
TRAFFIC = "Move traffic"
SET_UP = "Set up"
MEASURE = "Measure"
LEARN = "Look inside"

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


@app.callback()
def root() -> None:
    """A userspace driver for Intel NICs. With no NIC at hand, start with: pydrv demo"""
