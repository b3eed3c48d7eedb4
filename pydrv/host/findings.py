"""What a check of the machine reports. `pydrv doctor` prints findings; `open` raises them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydrv.errors import SetupError


class Finding(NamedTuple):
    """One thing that `pydrv doctor` has checked."""

    level: Literal["ok", "advice", "problem"]  # Only a problem keeps a port from working.
    topic: str  # a short name for what was checked
    text: str  # what was found
    fix: str = ""  # The remedy. A line of it that starts with "$ " is a command to type.

    def __str__(self) -> str:
        lines = [f"{self.text}." + (" (advice only)" if self.level == "advice" else "")]
        return "\n    ".join(lines + self.fix.splitlines())


class NotReady(SetupError):
    """Everything that stands in the way of a port, in one message."""

    def __init__(self, name: str, findings: Iterable[Finding], *, verb: str = "open") -> None:
        self.findings = [finding for finding in findings if finding.level != "ok"]
        super().__init__("\n  - ".join([f"cannot {verb} {name}:", *map(str, self.findings)]))


def has_problem(findings: Iterable[Finding]) -> bool:
    return any(finding.level == "problem" for finding in findings)


def amount(size: int) -> str:
    """A number of bytes in the largest unit that it fills, so that 64 KiB is never 0 MiB."""
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{round(size / unit, 2):g} {name}"
    return f"{size} bytes"
