"""Finds definitions and their descriptions in source files and stubs."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tools.reference.contents import (
    listed,
)

Function = ast.FunctionDef


class Definition(NamedTuple):
    """A function, a class or a field, as its source or its stub has it."""

    node: ast.stmt
    module: ModuleType
    text: str | None  # its description there


@cache
def source_of(module: ModuleType) -> tuple[ast.Module, list[str]]:
    path = Path(module.__file__ or "")
    if path.suffix != ".py":
        path = path.with_name(path.name.partition(".")[0] + ".pyi")
    text = path.read_text() if path.exists() else ""  # Only Cython imports it.
    return ast.parse(text), text.splitlines()


def definitions(body: list[ast.stmt], module: ModuleType) -> Iterator[tuple[str, Definition]]:
    """What a module or a class defines, with the attributes that a constructor sets."""
    for node, following in zip_longest(body, body[1:]):
        match node:
            case ast.If():
                yield from definitions(node.body, module)
            case Function() | ast.ClassDef():
                if not any(each.endswith(".setter") for each in decorators(node)):
                    yield node.name, Definition(node, module, ast.get_docstring(node))
                if node.name == "__init__":
                    yield from attributes_set_by(node, module)
            case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
                yield name, Definition(node, module, field_text(node, following, module))


def attributes_set_by(constructor: ast.AST, module: ModuleType) -> Iterator[tuple[str, Definition]]:
    for node in ast.walk(constructor):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for part in ast.walk(node):
                match part:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name, Definition(node, module, field_text(node, None, module))


def field_text(node: ast.stmt, following: ast.stmt | None, module: ModuleType) -> str | None:
    match following:
        case ast.Expr(ast.Constant(str(text))):
            return inspect.cleandoc(text)
    comment = source_of(module)[1][node.lineno - 1].partition("  # ")[2]
    if not comment:
        return None
    if re.match(r"[a-z]+\b(?![:_(]|, igc)", comment):  # A name keeps its case.
        comment = comment[0].upper() + comment[1:]
    return comment.removesuffix(".") + "."


def find(module: ModuleType, name: str) -> Definition | None:
    """Of a function with overloads, this is the implementation, which comes last."""
    return dict(definitions(source_of(module)[0].body, module)).get(name)


def members_of(cls: type) -> dict[str, Definition]:
    """Its own members and those of its bases, unless a base has an entry of its own."""
    members: dict[str, Definition] = {}
    for base in cls.__mro__:
        if not base.__module__.startswith("pydrv") or (base is not cls and base in listed()):
            break
        module = sys.modules[base.__module__]
        # A stub hides a base under _NAME, or spells its members out in the derived class.
        if found := find(module, base.__name__) or find(module, f"_{base.__name__}"):
            assert isinstance(found.node, ast.ClassDef)
            for name, member in definitions(found.node.body, module):
                if name not in members or (member.text and not members[name].text):
                    members[name] = member
    return members


def decorators(node: ast.stmt) -> list[str]:
    return [ast.unparse(each) for each in getattr(node, "decorator_list", ())]


def is_method(member: Definition) -> bool:
    return isinstance(member.node, Function) and "property" not in decorators(member.node)
