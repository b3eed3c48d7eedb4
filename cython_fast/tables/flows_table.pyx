"""FlowTable, for one key or a column of them."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from pydrv._fast.packet.flow cimport Flow
from pydrv._fast.tables.calls cimport FAR, LONG_COLUMN, NEAR, is_word, time_of
from pydrv._fast.tables.flows cimport (
    GROUP, LINE, FlowMap, Trail, flows_add, flows_count, flows_find, flows_key, flows_remove,
    flows_start, follow_trail, start_trail
)
from pydrv._fast.tables.keys cimport Head, Secret, Tail, address_key, number_key
from pydrv._fast.tables.pages cimport map_resident, unmap
from pydrv._fast.tables.words cimport nanoseconds

import math
import os

from pydrv.tables.keys import as_key, as_keys, as_real
from pydrv.units import check_count


cdef extern from *:
    """
    /* Left to itself, gcc calls flows_find(), and the kind of key is then no constant. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """


cnp.import_array()

MAX_CAPACITY = 250_000_000

cdef enum:
    TRAILS = 32  # more than FAR

cdef enum Verb:
    FIND
    ADD
    REMOVE

cdef struct Pair:
    uint64_t high, low

ctypedef fused Row:
    uint64_t
    Pair
    Flow


cdef inline Flow key_in(const Row *row) noexcept nogil:
    if Row is uint64_t:
        return number_key(row[0])
    elif Row is Pair:
        return address_key(row.high, row.low)
    else:
        return row[0]


cdef void each_row(FlowMap *table, Verb verb, const Row *rows, size_t count, double now,
                   size_t *slots, uint8_t *flags) noexcept nogil:
    cdef Flow key
    cdef bint is_new
    cdef Trail[TRAILS] trails
    cdef size_t ahead, row
    for ahead in range(count + FAR):
        if ahead < count:
            key = key_in(rows + ahead)
            start_trail(table, &key, &trails[ahead % TRAILS])
        row = ahead - (FAR - NEAR)  # Below 0, it wraps and is too large.
        if row < count:
            key = key_in(rows + row)
            follow_trail(table, &key, &trails[row % TRAILS])
        row = ahead - FAR
        if row < count:
            key = key_in(rows + row)
            if verb == FIND:
                slots[row] = flows_find(table, &key, now, &trails[row % TRAILS])
            elif verb == ADD:
                slots[row] = flows_add(table, &key, now, &trails[row % TRAILS], &is_new)
                flags[row] = is_new
            else:
                flags[row] = flows_remove(table, &key, now)


cdef void each_key(FlowMap *table, Verb verb, const void *rows, size_t width, size_t count,
                   double now, size_t *slots, uint8_t *flags) noexcept nogil:
    if width == sizeof(uint64_t):
        each_row(table, verb, <const uint64_t *>rows, count, now, slots, flags)
    elif width == sizeof(Pair):
        each_row(table, verb, <const Pair *>rows, count, now, slots, flags)
    else:
        each_row(table, verb, <const Flow *>rows, count, now, slots, flags)


cdef answer(Verb verb, slot, flag):
    return slot if verb == FIND else flag if verb == REMOVE else (slot, flag)


@cython.final
cdef class FlowTable:
    """Gives each of up to `capacity` keys a slot from 1 to `capacity`, to index your arrays with.

    `capacity` is at most 250,000,000. A key keeps its slot until it is removed, or until it expires
    because it was neither found nor added for `idle` seconds. With `idle=None` no key expires.

    A key is a `Flow`, an integer from 0 to `2**64 - 1`, or an address. An address is a string,
    `bytes`, an `ipaddress` object, what a column or `pydrv.address()` gives, or for IPv6 a tuple of
    its two halves. A MAC or IPv4 address is the same key as its number.

    `find`, `add` and `remove` also take a column or a list of keys, and then return arrays. Rows
    are taken in order, so a key that comes twice gets one slot and is new once. One bad key raises
    `UsageError` before anything changes. `now` is a time to use in place of `time.monotonic()`.
    """

    cdef FlowMap *table
    cdef readonly size_t nbytes  # the most memory that the table can come to use
    cdef readonly object capacity, idle
    cdef object __weakref__

    def __cinit__(self, capacity, idle=None):
        check_count(0 if capacity is None else capacity, "capacity", MAX_CAPACITY)
        self.capacity = int(capacity)
        if not (idle is None or isinstance(idle, float) and idle == math.inf):
            self.idle = as_real("idle", idle, 1e-9, 1e9)
        cdef size_t groups = self.capacity // GROUP + 1, slots = groups * GROUP
        cdef size_t timed = self.idle is not None
        # A slot's home and tail take 30 bytes and its deadline 8. Entries get the rest of 62.
        cdef size_t lines = slots * (24 if timed else 32) // (LINE * sizeof(Head))
        cdef size_t entries = (sizeof(FlowMap) // 128 + 1) * 128
        cdef size_t deadlines = entries + lines * LINE * sizeof(Head)
        cdef size_t earliest = deadlines + timed * slots * sizeof(uint64_t)
        cdef size_t homes = earliest + 2 * groups * sizeof(uint64_t)
        cdef size_t tails = homes + slots * sizeof(int32_t)
        self.nbytes = tails + slots * sizeof(Tail)

        cdef char *base = <char *>map_resident(self.nbytes, tails)  # IPv4 never touches the tails.
        cdef FlowMap *table = <FlowMap *>base
        self.table = table
        table.capacity, table.groups, table.lines = self.capacity, groups, lines
        table.entries, table.tails = <Head *>(base + entries), <Tail *>(base + tails)
        table.earliest, table.homes = <uint64_t *>(base + earliest), <int32_t *>(base + homes)
        if timed:
            table.deadlines, table.idle = <uint64_t *>(base + deadlines), nanoseconds(self.idle)
        cdef bytes secret = os.urandom(sizeof(Secret))
        memcpy(&table.secret, <char *>secret, sizeof(Secret))
        flows_start(table)

    def __dealloc__(self):
        unmap(self.table, self.nbytes)

    @property
    def address(self):
        """Where the table's FlowMap is, for compiled code."""
        return <uintptr_t>self.table

    def find(self, key, *, now=None):
        """Return the key's slot, or 0 if it has none."""
        return self.call(FIND, key, time_of(now))

    def add(self, key, *, now=None):
        """Return `(slot, is_new)` for the key, or `(0, False)` if it is new and the table full."""
        return self.call(ADD, key, time_of(now))

    def remove(self, key, *, now=None):
        """Free the key's slot, and return whether it had one."""
        return self.call(REMOVE, key, time_of(now))

    cdef call(self, Verb verb, keys, double now):
        cdef uint64_t number
        cdef size_t slot = 0
        cdef uint8_t flag = False
        cdef cnp.ndarray rows
        if is_word(keys, &number):
            each_row(self.table, verb, &number, 1, now, &slot, &flag)
        else:
            rows, is_single = as_keys(keys)
            if not is_single:
                return self.call_column(verb, rows, now)
            each_row(self.table, verb, <Flow *>cnp.PyArray_DATA(rows), 1, now, &slot, &flag)
        return answer(verb, slot, flag != 0)

    cdef call_column(self, Verb verb, cnp.ndarray keys, double now):
        if not cnp.PyArray_ISCARRAY_RO(keys):
            keys = keys.copy()
        cdef cnp.npy_intp count = cnp.PyArray_DIM(keys, 0)
        cdef size_t width = cnp.PyArray_ITEMSIZE(keys) * cnp.PyArray_NDIM(keys)
        cdef cnp.ndarray slots = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, False)
        cdef cnp.ndarray flags = cnp.PyArray_EMPTY(1, &count, cnp.NPY_BOOL, False)
        cdef void *rows = cnp.PyArray_DATA(keys)
        cdef size_t *to_slots = <size_t *>cnp.PyArray_DATA(slots)
        cdef uint8_t *to_flags = <uint8_t *>cnp.PyArray_DATA(flags)
        if count < LONG_COLUMN:
            each_key(self.table, verb, rows, width, count, now, to_slots, to_flags)
        else:
            with nogil:
                each_key(self.table, verb, rows, width, count, now, to_slots, to_flags)
        return answer(verb, slots, flags)

    def items(self, *, now=None):
        """Return `(key, slot)` for each live key, in the order of the slots.

        MAC and IPv4 addresses are listed as numbers. Listing a key does not delay its expiry.
        """
        cdef double time = time_of(now)
        cdef Flow key
        cdef uint32_t slot
        items = []
        for slot in range(1, self.table.used + 1):
            if flows_key(self.table, slot, time, &key):
                items.append((as_key((<char *>&key)[:sizeof(Flow)]), slot))
            PyErr_CheckSignals()
        return items

    def count(self, *, now=None):
        """Return how many keys are live."""
        return flows_count(self.table, time_of(now))

    def __len__(self):
        return self.count()

    def __repr__(self):
        return f"FlowTable({self.capacity}, idle={self.idle})"
