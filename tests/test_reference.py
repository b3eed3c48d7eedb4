"""docs/reference.md is what the docstrings say, and lacks no public name."""

import ast
import inspect
import re
import typing
from pkgutil import resolve_name

import pytest

import pydrv
from pydrv import captures, sim
from pydrv.packets.numba.packet import PACKET
from tests import manual
from tools.reference import contents, page, sources

PAGE = page.PAGE.read_text()
ENTRIES = {
    title.removeprefix("class ").removesuffix("()").strip("`"): text
    for title, text in re.findall(r"^### (.*)\n((?:(?!##).*\n)*)", PAGE, re.M)
}
EXPORTED = {
    **{name: getattr(pydrv, name) for name in [*pydrv.__all__, "__version__"]},
    **{f"{m.__name__}.{name}": getattr(m, name) for m in (sim, captures) for name in m.__all__},
}


def members_in(title):
    """Those of an entry, with those of the class that it is a kind of."""
    text = ENTRIES[title]
    base = re.search(r"It is a kind of \[`(.*)`\]", text)
    own = set(re.findall(r"^- `(?:\w+\.)?(\w+).*`<br>$", text, re.M))
    return own | (members_in(base[1]) if base else set())


def test_the_page_is_current():
    is_current = page.page() == PAGE  # Apart, or pytest would print both pages.
    assert is_current, "docs/reference.md is out of date: run `python -m tools.reference`"


def test_every_exported_name_has_an_entry():
    missing = set(EXPORTED) - set(ENTRIES)
    assert not missing, "add these to SECTIONS in tools/reference/contents.py"


@pytest.mark.parametrize("title", [name for name in EXPORTED if inspect.isclass(EXPORTED[name])])
def test_every_member_is_listed_or_is_declared_internal(title):
    """This asks the class itself, where the tool reads its source or its stub."""
    cls = EXPORTED[title]
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pydrv")]
    members = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    internal = contents.INTERNAL.get(title.removeprefix("pydrv."), "").split()
    internal += ["afresh", "ticker"]  # of Error and of Device, which others inherit
    assert {name for name in members if name[0] != "_"} - members_in(title) <= set(internal)


def test_what_is_declared_internal_exists():
    for name, members in contents.INTERNAL.items():
        cls = contents.resolve(name)
        assert set(members.split()) <= {*dir(cls), *sources.members_of(cls)}, name


def classes_in(hint):
    found = {hint} if inspect.isclass(hint) else set()
    return found.union(*map(classes_in, typing.get_args(hint)))


def test_what_a_function_returns_has_an_entry():
    functions = filter(inspect.isfunction, map(contents.resolve, contents.NAMES))
    returned = set().union(*(classes_in(each.__annotations__.get("return")) for each in functions))
    ours = {cls for cls in returned if cls.__module__.startswith("pydrv")}
    assert contents.resolve("apps.replay.Replayed") in ours
    assert not ours - set(contents.listed())


def test_every_option_of_open_is_explained():
    explanation = ENTRIES["open"].rpartition("```")[2]
    assert set(inspect.signature(pydrv.open).parameters) <= set(re.findall(r"`(\w+)", explanation))


def test_the_handlers_packet_is_complete():
    assert members_in("The handler's packet") == {*PACKET.attributes, *PACKET.methods}


@pytest.mark.parametrize("guide", manual.PAGES, ids=manual.page_name)
def test_whatever_the_manual_imports_from_pydrv_has_an_entry(guide):
    listed = [contents.resolve(name) for name in contents.NAMES]
    code = "\n".join(block.code for block in manual.blocks(guide) if block.language == "python")
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "pydrv":
            for alias in node.names:
                thing = resolve_name(f"{node.module}.{alias.name}")
                assert inspect.ismodule(thing) or any(thing is each for each in listed), alias.name
