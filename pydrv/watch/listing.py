"""Traces and register dumps as lines of text, each a list of pieces with a colour."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from pydrv.nic.observe import Step
from pydrv.watch.events import Event, split_name
from pydrv.watch.folding import Line, fold, line_of

Styled = list[tuple[str, str]]  # (text, style)

WIDTH = 80
NAME_WIDTH = 16
VERB_STYLES = {"write": "yellow", "update": "yellow", "read": "cyan", "poll": "cyan"}


def plain(lines: Iterable[Styled]) -> str:
    return "\n".join("".join(text for text, _ in line) for line in lines)


def trace_lines(
    events: Sequence[Event], *, folded: bool = True, width: int = WIDTH
) -> Iterator[Styled]:
    """A heading for each step, and its accesses. A register is explained where it first appears."""
    several_ports = len({event.port for event in events}) > 1
    explained: set[object] = set()  # steps and registers
    groups = groupby(events, lambda event: (event.port, event.steps))
    for number, ((port, steps), group) in enumerate(groups):
        if number:
            yield []
        yield from _headings(f"{port}: " if several_ports else "", steps, explained, width)
        for line in fold(list(group)) if folded else map(line_of, group):
            yield from _access(line, explained, width)


def _headings(
    prefix: str, steps: tuple[Step, ...], explained: set[object], width: int
) -> Iterator[Styled]:
    """The innermost step's, after those of any outer steps that have yet to be introduced."""
    if not steps:
        yield [(f"{prefix}between steps", "bold")]
    for depth, step in enumerate(steps, 1):
        summary = "" if step in explained else step.summary
        explained.add(step)
        if summary or depth == len(steps):
            yield [(prefix + " > ".join(step.name for step in steps[:depth]), "bold")]
        for text in textwrap.wrap(summary, width - 2):
            yield [(f"  {text}", "green")]


def _access(line: Line, explained: set[object], width: int) -> Iterator[Styled]:
    meaning = ""
    if line.register and (row := split_name(line.register)[0]) not in explained:
        explained.add(row)
        meaning = line.register.meaning
    start = [(f"  {line.verb:7}", VERB_STYLES.get(line.verb, "dim")), name_cell(line.name)]
    first, *rest = columns([*start, value_cell(line.value)], [(line.detail, "")], width)
    # The meaning is a comment: after the access if it fits, or else above.
    comment = (f"  # {meaning}", "dim")
    if meaning and not rest and len(plain([first]) + comment[0]) <= width:
        first.append(comment)
    elif meaning:
        yield [comment]
    yield from (first, *rest)


def name_cell(name: str) -> tuple[str, str]:
    return f"{name:{NAME_WIDTH}} ", ""


def value_cell(value: int | None) -> tuple[str, str]:
    return " " * 12 if value is None else f"{value:#010x}  ", ""


def columns(start: Styled, paragraphs: Styled, width: int) -> Iterator[Styled]:
    """`start`, and to its right the paragraphs, wrapped in a column."""
    indent = len(plain([start]))
    room = max(width - indent, 20)
    cells = [(part, style) for text, style in paragraphs for part in textwrap.wrap(text, room)]
    if not cells:
        last = max(index for index, (text, _) in enumerate(start) if text.strip())
        yield [*start[:last], (start[last][0].rstrip(), start[last][1])]
    for number, cell in enumerate(cells):
        yield [(" " * indent, ""), cell] if number else [*start, cell]
