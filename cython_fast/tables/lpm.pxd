"""Longest-prefix match.

Each family's routes are a set of prefixes. For IPv4 the answers are also written out, as in Gupta,
Lin and McKeown's DIR-24-8: one for each /24. Routes up to /8 have an array of their own, or a
change of the default route would write 32 MB.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from pydrv._fast.base.cpu cimport load_once, prefetch
from pydrv._fast.tables.lpm_prefixes cimport (
    Prefixes, choose, longest_match, prefetch_match
)
from pydrv._fast.tables.version cimport begin_lookup, expect, undisturbed


cdef enum:
    SEARCH = 0xFFFF  # Not an answer: the /24 holds longer routes, or the value is too big.


cdef struct LpmTable:
    uint16_t[1 << 24] by_24  # 0 where no route of /9 to /24 matches
    uint16_t[1 << 8] by_8
    Prefixes ipv4, ipv6
    # What the writer must not paint over: a bit for each node of the binary tree down to /24,
    # numbered as in a heap, that is a route; and one for each /24 that holds longer routes.
    uint8_t[1 << 22] is_route
    uint8_t[1 << 21] is_split


cdef inline bint is_written_out(const LpmTable *table, uint32_t address,
                                uint32_t *value) noexcept nogil:
    """Whether the arrays have the answer. If not, the prefixes must be searched."""
    cdef uint32_t version = begin_lookup(&table.ipv4.version)
    cdef uint32_t wide = load_once(&table.by_8[address >> 24])
    cdef uint32_t narrow = load_once(&table.by_24[address >> 8])
    value[0] = choose(narrow != 0, narrow, wide)
    return expect(value[0] != SEARCH, True) and undisturbed(&table.ipv4.version, version)


cdef inline uint32_t lpm_lookup4(const LpmTable *table, uint32_t address) noexcept nogil:
    cdef uint32_t value
    if is_written_out(table, address, &value):
        return value
    return longest_match(&table.ipv4, <uint64_t>address << 32, 0, 32)


cdef inline uint32_t lpm_lookup6(const LpmTable *table, uint64_t high, uint64_t low) noexcept nogil:
    return longest_match(&table.ipv6, high, low, 128)


cdef inline void lpm_prefetch4(const LpmTable *table, uint32_t address, int stage) noexcept nogil:
    if stage == 0:
        prefetch(&table.by_24[address >> 8])


cdef inline void lpm_prefetch6(
    const LpmTable *table, uint64_t high, uint64_t low, int stage
) noexcept nogil:
    prefetch_match(&table.ipv6, high, 128, stage)
