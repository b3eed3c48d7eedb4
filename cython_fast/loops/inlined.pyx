"""All that a Python handler calls. setup.py compiles this file to LLVM's bitcode, not to a module.

That bitcode is linked into each handler, so whatever the .pxd files define is inlined there, and
the rest is called in its own module. Every whole number that crosses over has 64 bits. Where a
result says whether all went well, the handler faults if not.
"""

from libc.stdint cimport UINT16_MAX, UINT32_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memmove, memset

from pydrv._fast.base.cpu cimport likely
from pydrv._fast.loops.handling cimport (
    DROP, HANDLER_DROPPED, IN_FLIGHT, LARGE_ARRAY, LOOKUPS, NUMBER, SEND, Judge, Packet, Work,
    handle_all
)
from pydrv._fast.packet.checksums cimport recompute
from pydrv._fast.packet.fields cimport Place, has_header, header_offset, read_field, write_field
from pydrv._fast.packet.flow cimport Flow, flow_hash, flow_of, reverse_flow
from pydrv._fast.packet.headers cimport (
    ETH, TRANSPORT, Layers, parse, parse_link, parse_plain_ipv4, parse_plain_tunnel
)
from pydrv._fast.packet.splice cimport is_at_end, splice_bytes, splice_fits
from pydrv._fast.packet.tunnels cimport OUTER
from pydrv._fast.tables.acl cimport AclTable, acl_match
from pydrv._fast.tables.flows cimport (
    FlowMap, Trail, flows_add, flows_find, flows_remove, follow_trail, start_trail
)
from pydrv._fast.tables.keys cimport address_key, number_key
from pydrv._fast.tables.lpm cimport (
    LpmTable, is_written_out, lpm_lookup6, lpm_prefetch4, lpm_prefetch6
)
from pydrv._fast.tables.lpm_recent cimport Answer, recall_match
from pydrv._fast.tables.meter cimport (
    MeterTable, meter_allow, meter_has_slot, meter_prefetch, meter_reset
)


cdef extern from * nogil:
    "char pydrv_prefetch_row(const void *row);"
    char prefetch_row "pydrv_prefetch_row"(const void *row)  # pydrv/packets/numba/linking.py has it


cdef enum:  # Kinds of verdict that conclude() turns into those that the loop knows.
    PASS = 3 << 24
    LENGTH = 4 << 24

cdef enum:
    SHORTEST = 14
    FOR_REAL = -1  # The stage that is no rehearsal.
    FOUND = 1  # What a rehearsal takes a lookup to give, so that it follows the usual path.


cdef public void pydrv_handle(Work *work, void *judge, int64_t depth, int64_t may_stall,
                              void *first, void *second) noexcept nogil:
    handle_all(work, <Judge>judge, depth, may_stall, <Judge>first, <Judge>second)


# The packet

cdef public int64_t pydrv_port(Packet *packet) noexcept nogil:
    return packet.work.port


cdef public double pydrv_now(Packet *packet) noexcept nogil:
    return packet.work.now


cdef public int64_t pydrv_length(Packet *packet) noexcept nogil:
    return packet.length


cdef public uint8_t *pydrv_data(Packet *packet, int64_t for_keeps) noexcept nogil:
    packet.exposed |= for_keeps
    return packet.data


cdef public void pydrv_forget_layers(Packet *packet) noexcept nogil:
    packet.stale = True


cdef inline Layers *layers(Packet *packet) noexcept nogil:
    cdef uint32_t length = min(packet.length, UINT16_MAX)
    if packet.stale or packet.exposed:
        if not (parse_plain_ipv4(&packet.layers, packet.data, length, TRANSPORT)
                or parse_plain_tunnel(&packet.layers, packet.data, length)):
            packet.layers = parse(packet.data, length)
        packet.stale = False
    return &packet.layers


cdef inline Layers layers_for(Packet *packet, const Place *place) noexcept nogil:
    """Ethernet's own header never moves, so it is worth no new parse."""
    cdef Layers link
    if (packet.stale or packet.exposed) and place.level == OUTER and place.header == ETH:
        parse_link(&link, packet.data, min(packet.length, UINT16_MAX))
        return link
    return layers(packet)[0]


cdef public int64_t pydrv_has(Packet *packet, const Place *place) noexcept nogil:
    return has_header(layers(packet), place)


cdef public int64_t pydrv_offset(Packet *packet, const Place *place) noexcept nogil:
    return header_offset(layers(packet), place)


cdef public uint64_t pydrv_read(Packet *packet, const Place *place) noexcept nogil:
    cdef Layers found = layers_for(packet, place)
    return read_field(&found, place)


cdef public int64_t pydrv_write(Packet *packet, const Place *place, uint64_t value) noexcept nogil:
    cdef Layers found = layers_for(packet, place)
    if value > place.maximum:
        return not has_header(&found, place)
    write_field(&found, place, value)
    return True


cdef public void pydrv_update_checksums(Packet *packet) noexcept nogil:
    cdef Layers copy = layers(packet)[0]
    recompute(&copy)


cdef inline bint splice(Packet *packet, uint64_t place, uint64_t added,
                        uint64_t removed) noexcept nogil:
    """Negative numbers have become huge ones."""
    cdef int64_t length = packet.length, change = added - removed, earlier
    if place > packet.length or removed > packet.length or added > NUMBER:
        return False
    cdef bint at_end = is_at_end(length, place, change)
    if length + change < SHORTEST:
        return False
    if not splice_fits(length, place, change, at_end, packet.headroom, packet.room):
        return False
    earlier = splice_bytes(packet.data, place, change, at_end)
    packet.data -= earlier
    packet.headroom -= earlier
    packet.room += earlier
    packet.length += change
    packet.stale = True
    return True


cdef public int64_t pydrv_push_zeros(Packet *packet, uint64_t count, uint64_t at) noexcept nogil:
    if not splice(packet, at, count, 0):
        return False
    memset(packet.data + at, 0, count)
    return True


cdef public int64_t pydrv_push(Packet *packet, const uint8_t *data, uint64_t count,
                               uint64_t at) noexcept nogil:
    cdef uint8_t *old = packet.data
    if not splice(packet, at, count, 0):
        return False
    cdef uint8_t *gap = packet.data + at
    cdef uint64_t moved = 0
    if packet.exposed and old <= data < old + at:  # It is a view of bytes that have just moved.
        moved = min(count, <uint64_t>(old + at - data))
        memmove(gap, packet.data + (data - old), moved)
    memmove(gap + moved, data + moved, count - moved)
    return True


cdef public int64_t pydrv_pop(Packet *packet, uint64_t count, uint64_t at) noexcept nogil:
    return splice(packet, at, 0, count)


cdef public int64_t pydrv_resize(Packet *packet, uint64_t length) noexcept nogil:
    if length > packet.length:
        return pydrv_push_zeros(packet, length - packet.length, packet.length)
    return length == packet.length or splice(packet, length, 0, packet.length - length)


# Verdicts

cdef public uint64_t pydrv_send(uint64_t port) noexcept nogil:
    return SEND | min(port, <uint64_t>NUMBER)


cdef public uint64_t pydrv_drop(uint64_t name) noexcept nogil:
    return DROP | name


cdef public uint64_t pydrv_pass_if(int64_t condition) noexcept nogil:
    return PASS if condition else DROP | HANDLER_DROPPED


cdef public uint64_t pydrv_new_length(uint64_t length) noexcept nogil:
    return LENGTH | min(length, <uint64_t>NUMBER) if length else DROP | HANDLER_DROPPED


cdef public int64_t pydrv_is_sent(uint64_t verdict) noexcept nogil:
    return verdict & ~NUMBER != DROP


cdef public int64_t pydrv_obey(Packet *packet, uint64_t verdict) noexcept nogil:
    return verdict & ~NUMBER != LENGTH or pydrv_resize(packet, verdict & NUMBER)


cdef public uint64_t pydrv_conclude(Packet *packet, uint64_t verdict) noexcept nogil:
    if likely(verdict & ~NUMBER != DROP):
        return SEND | packet.work.exit if verdict >= PASS else verdict
    return verdict


# Flows

cdef public void pydrv_flow(Flow *flow, Packet *packet) noexcept nogil:
    flow[0] = flow_of(layers(packet))


cdef public void pydrv_reverse(Flow *reverse, const Flow *flow) noexcept nogil:
    reverse[0] = reverse_flow(flow)


cdef public uint64_t pydrv_hash(const Flow *flow) noexcept nogil:
    return flow_hash(flow)


# Tables. `stage` is a constant, so each copy of a handler keeps only one half of these.

cdef public void pydrv_foresee(const uint8_t *array, int64_t rows, int64_t stride, int64_t row,
                               int64_t stage) noexcept nogil:
    """A large array of the user's is a table too."""
    if stage != FOR_REAL and rows * stride >= LARGE_ARRAY:
        prefetch_row(array + row * stride)


cdef struct Bound:  # A table, as a handler has it for one packet.
    void *table
    double now
    Answer *recent
    Trail *trails
    size_t lookups  # Counts the packet's lookups in this table, and so picks their trails.
    size_t stages  # of rehearsal


cdef public void pydrv_bind(void *bound, void *table, Packet *packet, int64_t place) noexcept nogil:
    """`place` is the table's among the handler's arguments. Each table counts its lookups from
    three further on than the one before, so that they seldom come to share a trail."""
    cdef const Work *work = packet.work
    (<Bound *>bound)[0] = Bound(table, work.now, &work.notes.recent[0], packet.trails, 3 * place,
                                work.stages)


cdef inline void *table_of(void *bound) noexcept nogil:
    return (<Bound *>bound).table


cdef inline double time_of(void *bound) noexcept nogil:
    return (<Bound *>bound).now


cdef public int64_t pydrv_is_ipv4_address(uint64_t number) noexcept nogil:
    return number <= UINT32_MAX


cdef public uint64_t pydrv_lookup4(void *lpm, uint64_t address, int64_t stage) noexcept nogil:
    cdef const LpmTable *table = <LpmTable *>table_of(lpm)
    cdef uint32_t value = FOUND
    if stage != FOR_REAL:
        lpm_prefetch4(table, address, stage)
    elif not is_written_out(table, address, &value):
        return recall_match((<Bound *>lpm).recent, &table.ipv4, address << 32, 0, 32)
    return value


cdef public uint64_t pydrv_lookup6(void *lpm, uint64_t high, uint64_t low,
                                   int64_t stage) noexcept nogil:
    cdef const LpmTable *table = <LpmTable *>table_of(lpm)
    if stage != FOR_REAL:
        lpm_prefetch6(table, high, low, stage)
        return FOUND
    if (<Bound *>lpm).stages:  # Rehearsing pays only if the addresses are too many to recall.
        return lpm_lookup6(table, high, low)
    return recall_match((<Bound *>lpm).recent, &table.ipv6, high, low, 128)


cdef public void pydrv_number_key(Flow *key, uint64_t number) noexcept nogil:
    key[0] = number_key(number)


cdef public void pydrv_address_key(Flow *key, uint64_t high, uint64_t low) noexcept nogil:
    key[0] = address_key(high, low)


cdef inline Trail *next_trail(Bound *flows) noexcept nogil:
    """A packet's nth lookup in a table gets the same trail at each stage."""
    flows.lookups += 1
    return flows.trails + flows.lookups % LOOKUPS * IN_FLIGHT


cdef inline Trail *finished_trail(Bound *flows) noexcept nogil:
    """Only after both stages does a trail lead to the key's own entry."""
    cdef Trail *trail = next_trail(flows)
    return trail if flows.stages == 2 else NULL


cdef public uint64_t pydrv_find(void *flows, const Flow *key, int64_t stage) noexcept nogil:
    cdef FlowMap *table = <FlowMap *>table_of(flows)
    if stage == FOR_REAL:
        return flows_find(table, key, time_of(flows), finished_trail(<Bound *>flows))
    if stage == 0:
        start_trail(table, key, next_trail(<Bound *>flows))
        return FOUND
    return max(follow_trail(table, key, next_trail(<Bound *>flows)), <uint32_t>FOUND)


cdef public uint64_t pydrv_add(void *flows, const Flow *key, int64_t *is_new,
                               int64_t stage) noexcept nogil:
    cdef bint added = False
    cdef uint64_t slot
    if stage == FOR_REAL:
        slot = flows_add(<FlowMap *>table_of(flows), key, time_of(flows),
                         finished_trail(<Bound *>flows), &added)
    else:
        slot = pydrv_find(flows, key, stage)
    is_new[0] = added
    return slot


cdef public int64_t pydrv_remove(void *flows, const Flow *key, int64_t stage) noexcept nogil:
    return stage == FOR_REAL and flows_remove(<FlowMap *>table_of(flows), key, time_of(flows))


cdef public uint64_t pydrv_match(void *acl, const Flow *flow, int64_t stage) noexcept nogil:
    return acl_match(<AclTable *>table_of(acl), flow) if stage == FOR_REAL else 0


cdef public int64_t pydrv_has_slot(void *meter, uint64_t slot) noexcept nogil:
    return meter_has_slot(<MeterTable *>table_of(meter), slot)


cdef public int64_t pydrv_is_cost(int64_t cost) noexcept nogil:
    return cost >= 0


cdef public int64_t pydrv_allow(void *meter, uint64_t slot, uint64_t cost,
                                int64_t stage) noexcept nogil:
    if stage == FOR_REAL:
        return meter_allow(<MeterTable *>table_of(meter), slot, cost, time_of(meter))
    meter_prefetch(<MeterTable *>table_of(meter), slot, stage)
    return True


cdef public int64_t pydrv_reset(void *meter, uint64_t slot, int64_t stage) noexcept nogil:
    if stage == FOR_REAL:
        meter_reset(<MeterTable *>table_of(meter), slot)
    return 0
