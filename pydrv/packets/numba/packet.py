"""A handler's first argument: a batch's vocabulary for one packet, and an array of bytes too.

The packet that a handler is given exists only in compiled code. The name of a field, a header or a
drop must be written out in the source, not computed.

- `packet["ipv4.ttl"]` reads or writes a field, by the names and rules of docs/packets.md#columns.
  If the header is absent, the field reads as 0 and a write does nothing.
- `packet[14]`, `packet[0:6]` and `len(packet)` treat the packet as an array of `uint8`. Writing in
  this way patches no checksum.
"""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import operator

import numpy as np
from numba import types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_cast
from numba.np.arrayobj import populate_array

from pydrv._fast.packet.fields import packed_place
from pydrv._fast.packet.headers import TRANSPORT
from pydrv.errors import UsageError
from pydrv.packets import fields
from pydrv.packets.drops import check_drop_name
from pydrv.packets.numba import bounds
from pydrv.packets.numba.code import Code, Thing, Value, is_held, verb
from pydrv.packets.numba.halves import HALF
from pydrv.packets.numba.results import VERDICT

BYTES = types.uint8[::1]
UINT64_ROW = (1, types.uint64)
# The members of the struct Flow in packet/flow.pxd.
FLOW_PARTS = [types.uint64] * 4 + [types.uint16] * 2 + [types.uint8] * 2 + [types.uint16]
FLOW = Thing("a flow", held_as=types.Tuple(FLOW_PARTS))
NO_ROOM = "the packet is too short for that, or its frame has no room for so much"


@is_held
class Packet(Thing):
    """It passes for an array wherever one is wanted."""

    def can_convert_to(self, context, other):
        return context.can_convert(BYTES, other) and Conversion.safe

    def unify(self, context, other):
        return context.unify_pairs(BYTES, other)


PACKET = Packet("a packet")


def bytes_of(code, value, for_keeps):
    """A packet as it is now, as an array, and anything else as it is.

    Through an array that is kept, the handler could change the headers at any later time.
    """
    if value.kind != PACKET:
        return value
    array = code.context.make_array(BYTES)(code.context, code.builder)
    data = code.call("data", value, int(for_keeps), result=types.voidptr).code
    length, one = code.call("length", value).code, code.constant(1).code
    populate_array(array, data, [length], [one], one, meminfo=None)
    return Value(BYTES, array._getvalue())


@lower_cast(Packet, types.Array)
def _to_array(context, builder, given, wanted, packet):
    code = Code(context, builder)
    return code.cast(bytes_of(code, Value(given, packet), True), wanted).code


# What the compiler puts in, wherever a packet could stand.


@verb()
def as_array(code, value):
    if isinstance(value.kind, types.Tuple) and {*value.kind} == {PACKET, BYTES}:
        items = [code.item(value, i) for i in range(len(value.kind))]
        return code.tuple(*(bytes_of(code, item, True) for item in items))
    return bytes_of(code, value, False)


@verb()
def as_view(code, value):
    return bytes_of(code, value, True)


@verb(fault="an index or a slice is out of range")
def subscripted(code, container, index):
    """What to subscript, once the subscript has been checked."""
    if _is_named(container, index):
        _field(code, index)  # Here an error reaches the user as it is.
        return container
    if isinstance(container.kind, Thing) and container.kind != PACKET:
        raise UsageError(f"{container.kind} has no items: {container.kind.advice()}")
    _foresee(code, container, index)
    container = bytes_of(code, container, not isinstance(index.kind, types.Integer))
    code.run(bounds.check, container, index)
    return container


@verb(fault="an index or a slice is out of range, or the value does not fit")
def store(code, container, index, value):
    """container[index] = value"""
    _foresee(code, container, index)
    with code.for_real():
        if _is_named(container, index):
            _write(code, container, index, value)
            return
        target, value = bytes_of(code, container, False), bytes_of(code, value, False)
        if isinstance(index.kind, types.StringLiteral):
            code.run(bounds.assign_field, target, index, value)
        else:
            if container.kind == PACKET and isinstance(index.kind, types.SliceType):
                code.run(bounds.check_byte, value)
            code.run(bounds.check, target, index)
            code.run(bounds.assign, target, index, value)
        if container.kind == PACKET:
            code.call("forget_layers", container, result=None)


@verb()
def set_attribute(code, owner, name, value):
    if isinstance(owner.kind, Thing):
        remedy = ": choose a port with `return packet.send(port)`" * (owner.kind == PACKET)
        raise UsageError(f".{name.kind.literal_value} of {owner.kind} cannot be set{remedy}")
    store.apply(code, owner, name, value)


def _foresee(code, container, index):
    if isinstance(index.kind, types.BaseTuple) and len(index.kind):
        index = code.item(index, 0)
    if getattr(container.kind, "ndim", 0) and isinstance(index.kind, types.Integer):
        array = code.context.make_helper(code.builder, container.kind, container.code)
        first_axis = [code.builder.extract_value(each, 0) for each in (array.shape, array.strides)]
        arguments = [Value(None, each) for each in (array.data, *first_axis)]
        code.call("foresee", *arguments, code.cast(index, types.int64), code.stage(), result=None)


# Fields


def _is_named(container, index):
    return container.kind == PACKET and isinstance(
        index.kind, types.StringLiteral | types.UnicodeType
    )


def _place(code, field, half=0, written=False):
    code.needs.depth = max(code.needs.depth, fields.depth(field, written))
    return packed_place(field, half)


def _field(code, name):
    if (text := code.text(name, "a field's name")) == fields.RSS_HASH:
        raise UsageError(f'a handler has no "{text}": use packet.flow.hash()')
    return fields.find_field(text)


@verb()
def read(code, packet, name):
    field = _field(code, name)
    if field.bits < 128:  # Signed, so that it mixes with Python's numbers.
        return code.call("read", packet, _place(code, field))
    places = [_place(code, field, half) for half in (0, 1)]
    return code.tuple(*(code.call("read", packet, place, result=HALF) for place in places))


@infer_global(operator.getitem)
class ReadField(AbstractTemplate):
    prefer_literal = True

    def generic(self, args, kws):
        return read.get_call_type(self.context, args, kws) if args[0] == PACKET else None


def _write(code, packet, name, value):
    field = _field(code, name)
    if isinstance(value.kind, types.StringLiteral):
        value = constant_address(code, fields.numbers(field, value.kind.literal_value))
    if isinstance(value.kind, types.Array | types.Bytes) and field.bits < 128:
        raise UsageError(
            f"{field.name} takes a number, as pydrv.address() gives: "
            "to write bytes, use a slice such as packet[0:6]"
        )
    if field.bits < 128:
        parts = [code.integer(value, field.name)]
    elif not (parts := halves(code, value)):
        raise UsageError(f"{field.name} takes a pair of uint64, not {value.kind}")
    for half, part in enumerate(parts):
        code.require(code.call("write", packet, _place(code, field, half, written=True), part))
    if field.steers:
        code.call("forget_layers", packet, result=None)


def halves(code, value):
    """The two numbers of an IPv6 address, in a tuple or in a row of an array; or None."""
    if isinstance(value.kind, types.Array) and (value.kind.ndim, value.kind.dtype) == UINT64_ROW:
        value = code.run(bounds.pair, value)
    if isinstance(value.kind, types.BaseTuple) and len(value.kind) == 2:
        return [code.integer(code.item(value, i), "each half of an address") for i in (0, 1)]
    return None


def constant_address(code, number):
    if isinstance(number, np.ndarray):
        return code.tuple(*(code.constant(int(half), HALF) for half in number))
    if not 0 <= number < 1 << 63:
        raise UsageError(f"{number} is no address")
    return code.constant(number)


@verb()
def address(code, text):
    return constant_address(code, fields.address(code.text(text, "an address")))


# Members


@PACKET.attribute
def port(code, packet):
    """The number of the socket that received the packet."""
    return code.call("port", packet)


@PACKET.attribute
def now(code, packet):
    """The value of `time.monotonic()`, read once for each batch."""
    code.needs.tells_time = True
    return code.call("now", packet, result=types.float64)


@PACKET.attribute
def flow(code, packet):
    """The packet's flow, as a key for a table. It has `reverse()` and `hash()`, as `Flow` does."""
    code.needs.depth = TRANSPORT
    code.call("flow", result := code.space(FLOW), packet, result=None)
    return code.load(result)


@PACKET.method()
def has(code, packet, header):
    """Return whether the packet has this header."""
    place = _place(code, fields.find_header(code.text(header, "a header's name")))
    return code.truth(code.call("has", packet, place))


@PACKET.method()
def offset(code, packet, header):
    """Return where this header starts, or 0 if it is absent."""
    place = _place(code, fields.find_header(code.text(header, "a header's name")))
    return code.call("offset", packet, place)


@PACKET.method(fault=NO_ROOM)
def push(code, packet, data, at=0):
    """Insert `data` after the first `at` bytes: bytes, a row of `uint8`, or a number of zeros.

    The packet stays in its frame, which has room in front for 256 bytes plus the UMEM's `headroom`.
    """
    data, at = bytes_of(code, data, True), code.integer(at, "at")
    is_row = isinstance(data.kind, types.Array | types.Bytes) and data.kind.ndim == 1
    with code.for_real():
        if isinstance(data.kind, types.Integer):
            code.require(code.call("push_zeros", packet, code.integer(data, "push()"), at))
        elif is_row and data.kind.layout == "C" and data.kind.dtype == types.uint8:
            row = code.context.make_helper(code.builder, data.kind, data.code)
            start, count = Value(None, row.data), Value(None, row.nitems)
            code.require(code.call("push", packet, start, count, at))
        else:
            raise UsageError(
                f"push() takes a count, bytes or an unbroken row of uint8, not {data.kind}"
            )


@PACKET.method(fault=NO_ROOM)
def pop(code, packet, count, at=0):
    """Remove `count` bytes after the first `at`."""
    with code.for_real():
        code.require(code.call("pop", packet, code.integer(count, "pop()"), code.integer(at, "at")))


@PACKET.method(fault=NO_ROOM)
def resize(code, packet, length):
    """Give the packet a new length, by cutting its end off or by adding zeros."""
    with code.for_real():
        code.require(code.call("resize", packet, code.integer(length, "resize()")))


@PACKET.method()
def update_checksums(code, packet):
    """Compute the checksums afresh, as `Batch.update_checksums` does."""
    code.needs.depth = TRANSPORT
    with code.for_real():
        code.call("update_checksums", packet, result=None)


@PACKET.method()
def send(code, packet, port):
    """Give the verdict that sends the packet through socket number `port`. Return it."""
    code.needs.steers = True
    return code.call("send", code.integer(port, "send()"), result=VERDICT)


@PACKET.method()
def drop(code, packet, name=None):
    """Give the verdict that drops the packet, counted under `name` or as `dropped`. Return it."""
    names = code.needs.drops
    name = check_drop_name(code.text(name, "a drop's name") if name else "dropped")
    if name not in names:
        names.append(name)
    return code.call("drop", names.index(name), result=VERDICT)


@FLOW.method()
def reverse(code, flow):
    code.call("reverse", result := code.space(FLOW), code.space(FLOW, flow), result=None)
    return code.load(result)


@FLOW.method()
def hash(code, flow):
    return code.call("hash", code.space(FLOW, flow))
