"""What a handler's result means: a verdict, True, False, nothing, or a length."""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, type_callable

from pydrv.errors import UsageError
from pydrv.packets.numba.code import Code, Thing, Value, is_held, verb
from pydrv.packets.numba.errors import BECAME_A_FLOAT


@is_held
class Verdict(Thing):
    """What send() and drop() give. One variable may hold either this or a plain result."""

    def unify(self, context, other):
        return self if isinstance(other, types.Boolean | types.Integer) else None


VERDICT = Verdict("a verdict", held_as=types.uint64)


@verb(fault="the length that it returned is under 14, or more than the packet's frame can hold")
def conclude(code, packet, result):
    """What `return` does in the handler itself."""
    verdict = _as_verdict(code, result)
    with code.for_real():
        code.require(code.call("obey", packet, verdict))
    return code.call("conclude", packet, verdict, result=VERDICT)


def _as_verdict(code, result):
    if result.kind == VERDICT:
        return result
    if isinstance(result.kind, types.Optional):
        either = code.context.make_helper(code.builder, result.kind, result.code)
        kind = result.kind.type
        given = _as_verdict(code, Value(kind, either.data))
        passed = code.call("pass_if", 1, result=VERDICT)
        is_given = cgutils.as_bool_bit(code.builder, either.valid)
        return Value(VERDICT, code.builder.select(is_given, given.code, passed.code))
    if isinstance(result.kind, types.NoneType):
        return code.call("pass_if", 1, result=VERDICT)
    if isinstance(result.kind, types.Boolean):
        return code.call("pass_if", code.cast(result, types.int64), result=VERDICT)
    if isinstance(result.kind, types.Integer):
        return code.call("new_length", code.cast(result, types.int64), result=VERDICT)
    if isinstance(result.kind, types.Float):
        raise UsageError(f"it returns a float, and a length is a whole number: {BECAME_A_FLOAT}")
    raise UsageError(
        f"it returns {result.kind}: return True to pass the packet on, False to drop it, "
        "packet.send(port), packet.drop(name), or a whole number as its new length"
    )


def required(kind):
    return kind.type if isinstance(kind, types.Optional) else kind


@lower_cast(types.Boolean, Verdict)
@lower_cast(types.Integer, Verdict)
@lower_cast(types.BooleanLiteral, Verdict)
@lower_cast(types.IntegerLiteral, Verdict)
def _to_verdict(context, builder, kind, _, value):
    return _as_verdict(Code(context, builder), Value(kind, value)).code


@type_callable(bool)
def _type_of_truth(context):
    return lambda verdict: types.boolean if verdict == VERDICT else None


@lower_builtin(bool, Verdict)
def _truth(context, builder, signature, arguments):
    """A drop is false, as False is."""
    code = Code(context, builder)
    return code.truth(code.call("is_sent", Value(VERDICT, arguments[0]))).code
