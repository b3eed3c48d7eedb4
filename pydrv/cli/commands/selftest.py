"""pydrv selftest"""

import typer

from pydrv.cli.app import SET_UP, Json, app
from pydrv.cli.options import PortName


@app.command(rich_help_panel=SET_UP, epilog="Example: pydrv selftest 01:00.0")
def selftest(port: PortName, json: Json = False) -> None:
    """Check bring-up, loopback traffic, counters and interrupts. No cable is needed."""
    from json import dumps

    from pydrv.apps.selftest import selftest

    report = selftest(port)
    if json:
        checks = [check._asdict() for check in report.checks]
        print(dumps({"passed": report.passed, **vars(report), "checks": checks}))
    else:
        # Plain text, since its home is a bug report.
        lines = [f"{name:16}{value}" for name, value in report.facts.items()]
        lines += ["", *(f"{c.name:12}{c.result:9}{c.detail}".rstrip() for c in report.checks), ""]
        lines += [f"{name:16}{value}" for name, value in report.registers.items()]
        lines += ["Passed." if report.passed else "FAILED. Please put all of this in a bug report."]
        print("\n".join(lines))
    if not report.passed:
        raise typer.Exit(1)
