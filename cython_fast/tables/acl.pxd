"""First match among rules, by Lakshman and Stiliadis's bit vectors.

Each part of a flow picks a row, with a bit for each rule that this part satisfies. The first bit
that is in all of those rows is the answer. An address is in a prefix if each of its bytes is, so
each byte is a part, and no search is needed. The work is the same whatever the flow: no branch
is mispredicted, and all rows are fetched at once.

A row has room for a block of rules. pydrv/tables/sections.py says how more are shared out.
"""

from libc.stdint cimport uint16_t, uint32_t, uint64_t

from pydrv._fast.packet.flow cimport Flow, copy_of_flow
from pydrv._fast.tables.version cimport begin_lookup, expect, undisturbed
from pydrv._fast.tables.words cimport load_pointer


cdef extern from "tables/acl_row.h" nogil:
    enum: ROW_RULES
    ctypedef struct Row:
        pass
    void intersect "row_intersect"(Row *row, const Row *other)
    uint32_t first_rule "row_first"(const Row *row)


cdef enum:
    PORT_ROWS = 4096  # A power of two, above the number of ranges that a block's rules can cut.


cpdef enum Part:  # of a flow
    DST
    SRC
    DPORT
    SPORT


cdef struct Ports:
    uint16_t[1 << 16] row_of
    Row[PORT_ROWS] rows


cdef struct Block:  # For ROW_RULES rules. With a row for all, memory would grow as their square.
    Row[4][2][256] kinds  # by IP version (none, -, 4, 6), has_ports and protocol
    Ports sport, dport
    Row[16][256] src, dst  # by the byte's place in the address, and its value
    # Each rule's number in the whole list, by its number here. Both count from 1.
    uint32_t[ROW_RULES + 16] numbers  # The 16 fill a cache line.


cdef struct Rules:
    Block *blocks
    uint64_t *ends  # For each block, the last key of its section. Unused ones have UINT64_MAX.
    uint32_t capacity  # a power of two. Up to here, nothing ever changes.
    uint32_t count  # of blocks
    Part part  # The one that is cut into sections. Its value in a flow is that flow's key.
    uint32_t src_bytes, dst_bytes  # How much of an IPv6 address any rule looks at.
    Rules *next  # the retired ones


cdef struct AclTable:
    Rules *rules
    uint64_t version


cdef uint32_t search(const AclTable *table, Flow flow, const Rules *tried,
                     uint32_t tried_in) noexcept nogil


cdef inline void narrow_by_ipv4(Row *row, const Row *rows, uint32_t address) noexcept nogil:
    intersect(row, rows + (address >> 24))
    intersect(row, rows + 256 + (address >> 16 & 255))
    intersect(row, rows + 512 + (address >> 8 & 255))
    intersect(row, rows + 768 + (address & 255))


cdef inline void narrow_by_ipv6(Row *row, const Row *rows, uint64_t high, uint64_t low,
                                size_t size) noexcept nogil:
    cdef size_t i
    for i in range(size):
        intersect(row, rows + 256 * i + (high >> 56))
        high, low = high << 8 | low >> 56, low << 8


cdef inline uint32_t match_in(const Rules *rules, const Block *block,
                              const Flow *flow) noexcept nogil:
    cdef Row row = block.kinds[flow.version >> 1 & 3][flow.has_ports != 0][flow.protocol]
    intersect(&row, &block.sport.rows[block.sport.row_of[flow.sport] & (PORT_ROWS - 1)])
    intersect(&row, &block.dport.rows[block.dport.row_of[flow.dport] & (PORT_ROWS - 1)])
    if flow.version == 6:
        narrow_by_ipv6(&row, block.src[0], flow.src[0], flow.src[1], rules.src_bytes)
        narrow_by_ipv6(&row, block.dst[0], flow.dst[0], flow.dst[1], rules.dst_bytes)
    else:
        narrow_by_ipv4(&row, block.src[0], flow.src[1])
        narrow_by_ipv4(&row, block.dst[0], flow.dst[1])
    return first_rule(&row)


cdef inline size_t first_block(const Rules *rules, const Flow *flow) noexcept nogil:
    """Of the flow's section. It is a binary search without a branch to mispredict."""
    cdef uint64_t key
    if rules.part == DST:
        key = flow.dst[0] if flow.version == 6 else <uint32_t>flow.dst[1]
    elif rules.part == SRC:
        key = flow.src[0] if flow.version == 6 else <uint32_t>flow.src[1]
    else:
        key = flow.dport if rules.part == DPORT else flow.sport
    cdef size_t block = 0, step = rules.capacity // 2
    while step:
        block += step * (rules.ends[block + step - 1] < key)
        step //= 2
    return block


cdef inline bint ends_section(const Rules *rules, size_t block) noexcept nogil:
    return block + 1 >= rules.count or rules.ends[block + 1] != rules.ends[block]


cdef inline uint32_t acl_match(const AclTable *table, const Flow *flow) noexcept nogil:
    """Try the section's first block, as a rule its only one, and leave all else to search()."""
    cdef uint32_t version = begin_lookup(&table.version)
    cdef const Rules *rules = <Rules *>load_pointer(&table.rules)
    cdef bint has_more = not expect(rules.capacity == 1, True), settled = True
    cdef size_t block = first_block(rules, flow) if has_more else 0
    cdef uint32_t rule = match_in(rules, rules.blocks + block, flow)
    if has_more:  # A lone block has all the rules, so its numbers are the list's.
        rule = rules.blocks[block].numbers[rule]
        settled = ends_section(rules, block) | (rule != 0)
    if expect(settled, True) and undisturbed(&table.version, version):
        return rule
    return search(table, copy_of_flow(flow), rules, version)
