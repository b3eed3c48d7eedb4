"""The tables' calls in a handler. In a rehearsal each only prefetches."""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

from numba import types

from pydrv._fast.packet.headers import TRANSPORT
from pydrv._fast.tables.flows_table import FlowTable
from pydrv._fast.tables.meter import Meter
from pydrv.errors import UsageError
from pydrv.packets import fields
from pydrv.packets.numba.code import Thing, Value
from pydrv.packets.numba.packet import FLOW, PACKET, constant_address, flow, halves
from pydrv.tables.acl import Acl
from pydrv.tables.lpm import Lpm

# Each is held as a pointer to a Bound of loops/inlined.pyx, for which BOUND makes room.
LPM, FLOW_TABLE, ACL, METER = map(Thing, ("an Lpm", "a FlowTable", "an Acl", "a Meter"))
KINDS = {Lpm: LPM, FlowTable: FLOW_TABLE, Acl: ACL, Meter: METER}
BOUND = types.UniTuple(types.uint64, 6)
NO_SLOT = "the meter has no such slot"


def kind_of_table(table):
    return next(kind for base, kind in KINDS.items() if isinstance(table, base))


def bind_table(code, kind, address, packet, place):
    code.call("bind", bound := code.space(BOUND), address, packet, place, result=None)
    return Value(kind, code.builder.bitcast(bound.code, code.context.get_value_type(kind)))


def _call(code, name, stages, *arguments):
    code.needs.stages = max(code.needs.stages, stages)
    return code.call(name, *arguments, code.stage())


def _address(code, value, what):
    """One number, or the two halves of an IPv6 address."""
    if isinstance(value.kind, types.StringLiteral):
        value = constant_address(code, fields.address(value.kind.literal_value))
    if isinstance(value.kind, types.Integer | types.IntEnumMember):
        return [code.integer(value, what)]
    if parts := halves(code, value):
        return parts
    raise UsageError(f'{what}, such as packet["ipv4.dst"] or packet["ipv6.dst"], not {value.kind}')


@LPM.method(fault="that is no IPv4 address")
def lookup(code, table, address):
    parts = _address(code, address, "lookup() takes an address")
    if len(parts) == 2:
        return _call(code, "lookup6", 2, table, *parts)
    code.require(code.call("is_ipv4_address", *parts))
    return _call(code, "lookup4", 1, table, *parts)


def _key(code, key):
    code.needs.tells_time = True
    if key.kind == FLOW:
        return code.space(FLOW, key)
    parts = _address(code, key, "a key is packet.flow, a number or an address")
    name = "address_key" if len(parts) == 2 else "number_key"
    code.call(name, result := code.space(FLOW), *parts, result=None)
    return result


@FLOW_TABLE.method()
def find(code, table, key):
    return _call(code, "find", 2, table, _key(code, key))


@FLOW_TABLE.method()
def add(code, table, key):
    slot = _call(code, "add", 2, table, _key(code, key), is_new := code.space(types.int64))
    return code.tuple(slot, code.truth(code.load(is_new)))


@FLOW_TABLE.method()
def remove(code, table, key):
    return code.truth(_call(code, "remove", 0, table, _key(code, key)))


@ACL.method()
def match(code, table, packet):
    code.needs.depth = TRANSPORT
    if packet.kind not in (PACKET, FLOW):
        raise UsageError(f"match() takes the packet or a flow, not {packet.kind}")
    key = flow.apply(code, packet) if packet.kind == PACKET else packet
    return _call(code, "match", 0, table, code.space(FLOW, key))


def _slot(code, table, slot):
    code.needs.tells_time = True
    code.require(code.call("has_slot", table, slot := code.integer(slot, "a meter's slot")))
    return slot


@METER.method(fault=f"{NO_SLOT}, or the cost is negative")
def allow(code, table, slot, cost=1):
    slot, cost = _slot(code, table, slot), code.integer(cost, "the cost")
    code.require(code.call("is_cost", cost))
    return code.truth(_call(code, "allow", 0, table, slot, cost))


@METER.method(fault=NO_SLOT)
def reset(code, table, slot):
    _call(code, "reset", 0, table, _slot(code, table, slot))
