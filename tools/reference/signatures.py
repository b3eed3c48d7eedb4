"""Spells out how a function is called, a class is made or a member is used."""

import ast
import inspect
from dataclasses import is_dataclass
from types import ModuleType

from tools.reference.contents import (
    MADE_BY_USERS,
)
from tools.reference.sources import (
    Definition,
    Function,
    decorators,
    is_method,
    members_of,
)

BREAK = ",\t"  # between parameters

OPERATORS = {
    "__len__": "len({self})",
    "__iter__": "for ... in {self}",
    "__aiter__": "async for ... in {self}",
    "__getitem__": "{self}[{0}]",
    "__setitem__": "{self}[{0}] = {1}",
}


def signature(name: str, function: Function, module: ModuleType, *, skip: int = 0) -> str:
    """Without its first `skip` parameters. A line may be broken at each BREAK."""

    def parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
        if default is None:
            return ast.unparse(argument)
        if isinstance(default, ast.Name):  # The value says more than a private name for it.
            value = getattr(module, default.id, None)
            default = ast.Constant(value) if isinstance(value, int | float | str) else default
        return (" = " if argument.annotation else "=").join(map(ast.unparse, (argument, default)))

    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = list(map(parameter, positional, defaults))[skip:]
    if given.vararg or given.kwonlyargs:
        parts.append("*" + (parameter(given.vararg) if given.vararg else ""))
    parts += map(parameter, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        parts.append("**" + parameter(given.kwarg))
    returns = annotation(function.returns) if function.returns else "None"
    if "contextmanager" in decorators(function):
        returns = returns.replace("Iterator", "ContextManager")
    is_plain = returns == "None" or function.name == "__new__"
    return f"{name}({BREAK.join(parts)})" + ("" if is_plain else f" -> {returns}")


def annotation(node: ast.expr) -> str:
    """Without the quotes of a forward reference."""
    is_quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return node.value if is_quoted else ast.unparse(node)


def member_title(owner: str, name: str, member: Definition) -> str:
    match node := member.node:
        case Function() if name in OPERATORS:
            parameters = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
            return OPERATORS[name].format(*parameters[1:], self=owner.rpartition(".")[2].lower())
        case Function() if not is_method(member):
            return f"{name}: {annotation(node.returns)}" if node.returns else name
        case Function() if "classmethod" in decorators(node):
            return signature(f"{owner.rpartition('.')[2]}.{name}", node, member.module, skip=1)
        case Function():
            return signature(name, node, member.module, skip=1)
        case ast.AnnAssign():
            return f"{name}: {annotation(node.annotation)}"
    return name


def constructor(name: str, cls: type) -> str | None:
    """The signature of a class that users make themselves."""
    if name.rpartition(".")[2] not in MADE_BY_USERS:
        return None
    members = members_of(cls)
    if made_by := members.get("__init__") or members.get("__new__"):
        return signature(cls.__name__, made_by.node, made_by.module, skip=1)
    parameters = inspect.signature(cls).parameters.values()  # of a dataclass
    parts = [f"{each.name}={shown_default(each.default)}" for each in parameters]
    if any(each.kind == each.KEYWORD_ONLY for each in parameters):
        parts.insert(0, "*")
    return f"{cls.__name__}({BREAK.join(parts)})"


def shown_default(value: object) -> str:
    return f"{type(value).__name__}(...)" if is_dataclass(value) else repr(value)
