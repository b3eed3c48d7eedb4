"""Verbs: calls in a handler for which pydrv itself writes the machine code.

A verb is a Python function that takes a Code and some Values, emits a few instructions, mostly a
call into loops/inlined.pyx, and returns a Value. It runs twice: on a scratch function to learn the
type of its result, and then in earnest.
"""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import inspect
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate, infer_getattr, signature
from numba.extending import register_model, typeof_impl

from pydrv._fast.loops.handling import COMMON_DROPS
from pydrv._fast.packet.headers import LINK
from pydrv.errors import UsageError
from pydrv.packets.numba.errors import BECAME_A_FLOAT

INT = ir.IntType(64)
POINTER = ir.IntType(8).as_pointer()
FOR_REAL = -1  # The stage that is no rehearsal.


@dataclass
class Needs:
    """What a handler turns out to need of its loop, gathered while it is compiled."""

    depth: int = LINK
    stages: int = 0
    may_stall: bool = False
    steers: bool = False
    tells_time: bool = False
    drops: list[str] = field(default_factory=lambda: [*COMMON_DROPS])
    # Where it may fault, and why. No site has the index 0, which would read as a null pointer.
    sites: list[tuple[str, int, str]] = field(default_factory=lambda: [("", 0, "it failed")])


needs: ContextVar[Needs] = ContextVar("needs")


class Value(NamedTuple):
    kind: Any  # Numba's type
    code: Any  # LLVM's value


class Code:
    """Emits instructions at one place in a function."""

    def __init__(self, context, builder):
        self.context, self.builder, self.needs = context, builder, needs.get()

    def call(self, name, *arguments, result=types.int64):
        """Call pydrv_NAME. An argument may also be an int, or bytes to point at."""
        values = [self._raw(argument) for argument in arguments]
        returned = ir.VoidType() if result is None else self.context.get_value_type(result)
        kind = ir.FunctionType(returned, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"pydrv_{name}")
        set.add(function.attributes, "nomerge")  # Merged calls would lose their constants.
        binding.add_symbol(function.name, 1)  # Numba links its own copy, which never runs.
        called = self.builder.call(function, values)
        return None if result is None else Value(result, called)

    def run(self, function, *arguments):
        """Call a function that Numba can compile."""
        typing = self.context.typing_context
        callee = typing.resolve_value_type(function)
        found = callee.get_call_type(typing, tuple(argument.kind for argument in arguments), {})
        values = [self.cast(*pair).code for pair in zip(arguments, found.args, strict=True)]
        return Value(
            found.return_type, self.context.get_function(callee, found)(self.builder, values)
        )

    def cast(self, value, kind):
        return Value(kind, self.context.cast(self.builder, value.code, value.kind, kind))

    def constant(self, value, kind=types.int64):
        return Value(kind, self.context.get_constant_generic(self.builder, kind, value))

    def integer(self, value, what):
        if isinstance(value, int):
            return self.constant(value)
        if isinstance(value.kind, types.Float):
            raise UsageError(f"{what} takes a whole number: {BECAME_A_FLOAT}")
        if not isinstance(value.kind, types.Integer | types.Boolean | types.IntEnumMember):
            raise UsageError(f"{what} takes a whole number, not {value.kind}")
        return self.cast(value, types.int64)

    def text(self, value, what):
        if not isinstance(value.kind, types.StringLiteral):
            raise UsageError(
                f"{what} must be known when the handler is compiled: write it out, "
                "and to choose between two, put each in its own branch of an `if` statement"
            )
        return value.kind.literal_value

    def tuple(self, *items):
        kind = types.BaseTuple.from_types([item.kind for item in items])
        return Value(kind, self.context.make_tuple(self.builder, kind, [i.code for i in items]))

    def item(self, items, index):
        return Value(items.kind[index], self.builder.extract_value(items.code, index))

    def space(self, kind, initial=None):
        """A pointer to a local variable, for a struct or a second result."""
        place = cgutils.alloca_once(self.builder, self.context.get_value_type(kind))
        if initial is not None:
            self.builder.store(initial.code, place)
        return Value(kind, place)

    def load(self, space):
        return Value(space.kind, self.builder.load(space.code))

    def truth(self, number):
        return self.cast(number, types.boolean)

    def require(self, number):
        """Fault if it is 0."""
        with cgutils.if_unlikely(self.builder, self.builder.not_(self.truth(number).code)):
            self.context.call_conv.return_user_exc(self.builder, ValueError)

    def stage(self):
        return self.call("stage")

    def for_real(self):
        """A block that rehearsals skip."""
        return self.builder.if_then(
            self.builder.icmp_signed("==", self.stage().code, INT(FOR_REAL))
        )

    def end_rehearsal(self):
        self.require(Value(types.int64, self.builder.lshr(self.stage().code, INT(63))))

    def _raw(self, argument):
        if isinstance(argument, int):
            return INT(argument)
        if isinstance(argument, bytes):
            module, constant = self.builder.module, cgutils.make_bytearray(argument)
            data = self.context.insert_unique_const(module, f"pydrv.{argument.hex()}", constant)
            data.align = 8
            argument = Value(None, data)
        if isinstance(argument.code.type, ir.PointerType):
            return self.builder.bitcast(argument.code, POINTER)
        return argument.code


class Verb(types.Callable):
    """Both what stands in the function and its type. `fault` says why it can fault."""

    def __init__(self, emit, owner=None, fault=""):
        self.emit, self.owner, self.fault, self._results = emit, owner, fault, {}
        super().__init__(f"{owner or 'pydrv'}.{emit.__name__}")

    def apply(self, code, *arguments, **keywords):
        try:
            inspect.signature(self.emit).bind(code, *arguments, **keywords)
        except TypeError as error:
            parameters = [*inspect.signature(self.emit).parameters.values()][1 + bool(self.owner) :]
            usage = ", ".join(map(str, parameters))
            raise UsageError(f"{error}: write {self.emit.__name__}({usage})") from None
        result = self.emit(code, *arguments, **keywords)
        return Value(types.none, code.context.get_dummy_value()) if result is None else result

    def get_call_type(self, context, args, kws):
        key = tuple(args), tuple(kws.items())
        if key not in self._results:
            try:
                self._results[key] = self._try([self.owner] * bool(self.owner) + [*args], kws)
            except UsageError as error:
                raise TypingError(str(error)) from None
        return signature(self._results[key], *args, *kws.values())

    def _try(self, kinds, keywords):
        context = cpu_target.target_context.subtarget(enable_nrt=False)
        library = context.codegen().create_library("scratch")
        kind = context.call_conv.get_function_type(types.none, ())
        function = ir.Function(library.create_ir_module("scratch"), kind, "scratch")
        code = Code(context, ir.IRBuilder(function.append_basic_block()))
        code.needs = Needs()

        def blank(kind):
            return Value(kind, context.get_value_type(kind)(None))

        with context.push_code_library(library):
            named = {name: blank(kind) for name, kind in keywords.items()}
            return self.apply(code, *map(blank, kinds), **named).kind

    def get_call_signatures(self):
        return [], False

    def get_impl_key(self, sig):
        return self


class Thing(types.Type):
    """A type of pydrv's, which is held like `held_as` and has verbs for members."""

    def __init__(self, name, held_as=types.voidptr):
        self.held_as, self.methods, self.attributes = held_as, {}, {}
        super().__init__(name)

    def method(self, fault=""):
        return lambda emit: self.methods.setdefault(emit.__name__, Verb(emit, self, fault))

    def attribute(self, emit):
        return self.attributes.setdefault(emit.__name__, Verb(emit, self))

    def advice(self):
        members = ", ".join([*self.attributes, *(f"{method}()" for method in self.methods)])
        return f"it has {members}" if members else "return it"


def verb(fault=""):
    return lambda emit: Verb(emit, fault=fault)


def is_held(kind):
    register_model(kind)(lambda manager, thing: manager.lookup(thing.held_as))
    return kind


is_held(Thing)
register_model(Verb)(lambda manager, verb: manager.lookup(verb.owner or types.voidptr))
typeof_impl.register(Verb)(lambda verb, _: verb)


@infer_getattr
class Members(AttributeTemplate):
    key = Thing

    def generic_resolve(self, thing, name):
        if name in thing.attributes:
            return thing.attributes[name].get_call_type(self.context, (), {}).return_type
        if name in thing.methods:
            return thing.methods[name]
        raise TypingError(f"in a handler, {thing} has no .{name}: {thing.advice()}")
