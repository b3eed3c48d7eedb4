"""Lays the entries out as Markdown."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from tools.reference.contents import (
    CONTINUED_IN,
    HOMES,
    INTERNAL,
    MADE_BY_USERS,
    MOSTLY_INTERNAL,
    NAMES,
    PACKET,
    PROTOCOLS,
    PUBLIC_MODULES,
    SECTIONS,
    listed,
    resolve,
)
from tools.reference.signatures import BREAK, OPERATORS, constructor, member_title, signature
from tools.reference.sources import (
    Definition,
    Function,
    decorators,
    definitions,
    find,
    is_method,
    members_of,
    source_of,
)

PAGE = Path(__file__).resolve().parents[2] / "docs/reference.md"
WIDTH = 100

INTRODUCTION = """\
# API reference

<!-- Written by `python -m tools.reference`. Edit the docstrings, not this page. -->

This page lists every public name. [The API](api.md) is the guide to read first, and the
[glossary](glossary.md) defines the terms.

A name without a module in front is reached as `pydrv.NAME`, except for a few classes that you only
get from calls. Times are in seconds and sizes in bytes, unless an entry says otherwise. Attributes
and methods that are not listed here are internal, and may change. So is the parameter `watch`,
through which the commands show their rates.
"""


def page() -> str:
    parts = [
        INTRODUCTION.strip(),
        "\n".join(f"- [{title}](#{anchor(title)})" for title, _, _ in SECTIONS),
    ]
    for title, guide, names in SECTIONS:
        parts += [f"## {title}", f"See also [{guide.partition('#')[0]}]({guide})."]
        parts += [part for name in names.split() for part in entry(name)]
    return "\n\n".join(parts) + "\n"


def entry(name: str) -> Iterator[str]:
    if name == PACKET:
        yield from packet_entry()
        return
    thing, short = resolve(name), name.rpartition(".")[2]
    module = import_module(HOMES.get(name) or thing.__module__)
    definition = find(module, short)
    assert definition, name
    if inspect.isclass(thing):
        yield from class_entry(name, thing, definition)
    elif isinstance(definition.node, Function):
        yield f"### {shown(name)}()"
        yield block(signature(short, definition.node, module))
        yield described(name, definition.text or inspect.getdoc(thing))
    else:
        yield f"### {shown(name)}"
        yield described(name, definition.text)


def class_entry(name: str, cls: type, definition: Definition) -> Iterator[str]:
    yield f"### class {shown(name)}"
    if call := constructor(name, cls):
        yield block(call)
    yield described(name, definition.text or inspect.cleandoc(compiled_class_text(cls)))
    bases = [listed()[base] for base in cls.__mro__[1:] if base in listed()]
    if base := next(iter(bases), PROTOCOLS.get(name)):
        yield f"It is a kind of [`{shown(base)}`](#class-{anchor(shown(base))})."
    members = public_members(name, cls)
    if "__enter__" in members_of(cls) and "close" in members_of(cls):
        yield "A `with` block closes it at the end."
    for label, wanted in ("Attributes:", False), ("Methods:", True):
        group = {member: found for member, found in members.items() if is_method(found) == wanted}
        if group:
            yield label
        for member, found in group.items():
            text = described(f"{name}.{member}", found.text or compiled_docstring(cls, member))
            yield item(member_title(name, member, found), text)


def packet_entry() -> Iterator[str]:
    module = import_module("pydrv.packets.numba.packet")
    yield "### The handler's packet"
    yield described(PACKET, (module.__doc__ or "").partition("\n\n")[2].strip())
    yield "Attributes and methods:"
    for name, found in definitions(source_of(module)[0].body, module):
        marks = " ".join(decorators(found.node))
        if marks.startswith("PACKET."):
            call = name if "attribute" in marks else signature(name, found.node, module, skip=2)
            yield item(f"packet.{call}", described(f"packet.{name}", found.text))


def public_members(name: str, cls: type) -> dict[str, Definition]:
    hidden = set(INTERNAL.get(name, "").split())
    if name in MOSTLY_INTERNAL:
        hidden = set(members_of(cls)) - set(MOSTLY_INTERNAL[name].split())
    if name in PROTOCOLS:
        hidden |= set(members_of(resolve(PROTOCOLS[name])))
    return {
        member: found
        for member, found in members_of(cls).items()
        if member not in hidden and (not member.startswith("_") or is_operator(member, found))
    }


def is_operator(name: str, member: Definition) -> bool:
    """Only those are listed that have been described."""
    return name in OPERATORS and is_method(member) and bool(member.text)


def compiled_docstring(cls: type, name: str) -> str | None:
    """Not that of a field's default value, nor Python's own for an operator."""
    thing = getattr(cls, name, None)
    is_code = callable(thing) or inspect.isgetsetdescriptor(thing)
    return inspect.getdoc(thing) if is_code and name not in OPERATORS else None


def compiled_class_text(cls: type) -> str:
    """A dataclass makes up a docstring from its signature."""
    text = cls.__doc__ or ""
    return "" if text.startswith(f"{cls.__name__}(") else text


def described(name: str, text: str | None) -> str:
    """The description as Markdown, in which docs/NAME.md is a link."""
    if not text:
        raise LookupError(f"{name} has no description: write one, or list it under INTERNAL")
    if name in CONTINUED_IN:
        rest = (inspect.getdoc(resolve_name(CONTINUED_IN[name])) or "").partition("\n\n")[2]
        text = text.partition("\n\n")[0] + "\n\n" + rest
    return re.sub(r"docs/([\w/-]+\.md)(#[\w-]+)?", r"[\1](\1\2)", text)


def item(title: str, text: str) -> str:
    return f"- `{title.replace(BREAK, ', ')}`<br>\n" + textwrap.indent(text, "  ")


def block(call: str) -> str:
    words = call.replace(" ", "\0").replace(BREAK, ", ")
    lines = textwrap.wrap(
        words, WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return "```text\n" + "\n".join(lines).replace("\0", " ") + "\n```"


def shown(name: str) -> str:
    """With its module, if users have to import it from there or another name is like it."""
    short = name.rpartition(".")[2]
    module = import_module(f"pydrv.{name}".rpartition(".")[0])
    is_exported = short in getattr(module, "__all__", ()) and name.startswith(PUBLIC_MODULES)
    is_only_returned = short[0].isupper() and short not in MADE_BY_USERS and not is_exported
    is_unique = sum(other.rpartition(".")[2] == short for other in NAMES) == 1
    text = short if (is_only_returned and is_unique) or short == name else f"pydrv.{name}"
    return f"`{text}`" if text.startswith("_") else text


def anchor(title: str) -> str:
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
