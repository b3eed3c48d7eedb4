"""The memory of an Lpm, its changes, and lookups of columns. pydrv.tables.lpm checks arguments."""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t

from pydrv._fast.base.cpu cimport prefetch, store_once
from pydrv._fast.tables.lpm_prefixes cimport (
    SLOTS, VALUE_MASK, Key, Prefixes, Route, Store, close_prefixes, discard, find, key_of,
    longest_match, open_prefixes, place, prefetch_match, put, reserve, route_in
)
from pydrv._fast.tables.pages cimport map_zeros, prefer_huge_pages, unmap

import numpy as np

cnp.import_array()

LARGEST_VALUE = VALUE_MASK
ROUTE = np.dtype([("high", "u8"), ("low", "u8"), ("length", "u4"), ("value", "u4")])


cdef enum:
    MANY_ROUTES = 2048  # From here, huge pages take little more memory than small ones.
    LONG_COLUMN = 2048  # From here, a lookup lets other threads run.
    AHEAD = 16  # rows from one stage of prefetching to the next
    FAR_AHEAD = 128  # for IPv4, whose rows pass so quickly that memory needs a longer start
    PUT_OFF = 128  # the most rows that wait for a search


cdef class Routes:
    cdef LpmTable *table
    cdef bint on_huge_pages

    def __cinit__(self):
        self.table = <LpmTable *>map_zeros(sizeof(LpmTable))
        open_prefixes(&self.table.ipv4, 12)  # Few lookups of IPv4 come to need hints.
        open_prefixes(&self.table.ipv6, 48)

    def __dealloc__(self):
        if self.table:
            close_prefixes(&self.table.ipv4)
            close_prefixes(&self.table.ipv6)
            unmap(self.table, sizeof(LpmTable))

    @property
    def address(self):
        """Where handlers find the table."""
        return <uintptr_t>self.table

    def __len__(self):
        return self.table.ipv4.count + self.table.ipv6.count

    cdef Prefixes *family(self, bint ipv6) noexcept:
        return &self.table.ipv6 if ipv6 else &self.table.ipv4

    cdef int make_room(self, size_t ipv4, size_t ipv6) except -1:
        reserve(&self.table.ipv4, ipv4)
        reserve(&self.table.ipv6, ipv6)
        if self.table.ipv4.count + ipv4 >= MANY_ROUTES and not self.on_huge_pages:
            prefer_huge_pages(self.table, sizeof(LpmTable))
            self.on_huge_pages = True
        return 0

    cdef Py_ssize_t enter(self, bint ipv6, Route route) noexcept:
        cdef Py_ssize_t slot = put(self.family(ipv6), route)
        if not ipv6:
            paint_added(self.table, route.high >> 32, route.length, route.value)
        return slot

    def _add(self, bint ipv6, uint64_t high, uint64_t low, uint8_t length, uint32_t value):
        self.make_room(not ipv6, ipv6)
        self.enter(ipv6, Route(high, low, length, value))

    def _remove(self, bint ipv6, uint64_t high, uint64_t low, uint8_t length):
        cdef bint found = discard(self.family(ipv6), key_of(high, low, length))
        if found and not ipv6:
            paint_removed(self.table, high >> 32, length)
        return found

    def _load(self, const uint8_t[:] ipv6, const uint64_t[:] high, const uint64_t[:] low,
              const uint8_t[:] lengths, const uint32_t[:] values):
        """Longer routes go first, and of equal ones only the last. So an address goes from its old
        answer straight to its new one."""
        cdef size_t[2] new = [0, 0]
        cdef size_t[256] of_length = [0] * 256
        cdef Py_ssize_t i, slot
        cdef int length
        for i in range(len(high)):
            of_length[lengths[i]] += 1
            slot = find(self.family(ipv6[i]).store, key_of(high[i], low[i], lengths[i]))
            new[ipv6[i]] += slot < 0
        self.make_room(new[0], new[1])
        cdef size_t buckets = max(
            self.table.ipv4.store.bucket_count, self.table.ipv6.store.bucket_count
        )
        cdef bytearray bits = bytearray(2 * buckets * SLOTS // 8 + 1)
        cdef uint8_t *loaded = bits  # by slot and family
        for length in range(128, -1, -1):
            for i in range(len(high) - 1 if of_length[length] else -1, -1, -1):
                if i >= AHEAD and lengths[i - AHEAD] == length:
                    prefetch_bucket(self.family(ipv6[i - AHEAD]).store,
                                    key_of(high[i - AHEAD], low[i - AHEAD], length))
                if lengths[i] == length:
                    slot = find(self.family(ipv6[i]).store, key_of(high[i], low[i], length))
                    if slot < 0 or not bit(loaded, 2 * slot + ipv6[i]):
                        slot = self.enter(ipv6[i], Route(high[i], low[i], length, values[i]))
                        set_bit(loaded, 2 * slot + ipv6[i], True)

    def _routes(self, bint ipv6):
        cdef Prefixes *prefixes = self.family(ipv6)
        cdef bytearray listed = bytearray(prefixes.count * sizeof(Route))
        cdef Route *out = <Route *><char *>listed
        cdef size_t slot
        for slot in range(prefixes.store.bucket_count * SLOTS):
            if route_in(prefixes.store, slot).value:
                out[0] = route_in(prefixes.store, slot)
                out += 1
        return np.frombuffer(listed, ROUTE)

    def _lookup4(self, uint32_t address):
        return lpm_lookup4(self.table, address)

    def _lookup6(self, uint64_t high, uint64_t low):
        return lpm_lookup6(self.table, high, low)

    def _lookup_column(self, column):
        """None, unless it is an array like those that a batch gives."""
        if not cnp.PyArray_Check(column) or not cnp.PyArray_ISCARRAY_RO(column):
            return None
        cdef cnp.ndarray given = column
        cdef bint ipv4 = given.ndim == 1 and cnp.PyArray_TYPE(given) == cnp.NPY_UINT32
        cdef bint ipv6 = given.ndim == 2 and cnp.PyArray_TYPE(given) == cnp.NPY_UINT64
        if not (ipv4 or ipv6 and given.shape[1] == 2):
            return None
        cdef cnp.npy_intp rows = given.shape[0]
        cdef cnp.ndarray values = cnp.PyArray_EMPTY(1, &rows, cnp.NPY_INTP, 0)
        if rows < LONG_COLUMN:
            look_up(self.table, ipv6, given.data, <size_t *>values.data, rows)
        else:
            with nogil:
                look_up(self.table, ipv6, given.data, <size_t *>values.data, rows)
        return values


cdef void look_up(const LpmTable *table, bint ipv6, const void *addresses, size_t *values,
                  Py_ssize_t rows) noexcept nogil:
    if ipv6:
        look_up6(table, <const uint64_t *>addresses, values, rows)
    else:
        look_up4(table, <const uint32_t *>addresses, values, rows)


cdef void look_up4(const LpmTable *table, const uint32_t *addresses, size_t *values,
                   Py_ssize_t rows) noexcept nogil:
    """The rows that need a search are put off, so that they wait for memory together."""
    cdef size_t[PUT_OFF] later
    cdef size_t count = 0
    cdef uint32_t value
    cdef Py_ssize_t i
    for i in range(min(rows, <Py_ssize_t>FAR_AHEAD)):
        lpm_prefetch4(table, addresses[i], 0)
    for i in range(rows):
        if i + FAR_AHEAD < rows:
            lpm_prefetch4(table, addresses[i + FAR_AHEAD], 0)
        if is_written_out(table, addresses[i], &value):
            values[i] = value
            continue
        prefetch_match(&table.ipv4, <uint64_t>addresses[i] << 32, 32, 0)
        later[count] = i
        count += 1
        if count == PUT_OFF:
            search_rows(table, addresses, values, later, count)
            count = 0
    search_rows(table, addresses, values, later, count)


cdef void search_rows(const LpmTable *table, const uint32_t *addresses, size_t *values,
                      const size_t *rows, size_t count) noexcept nogil:
    cdef size_t row
    for row in rows[:count]:
        prefetch_match(&table.ipv4, <uint64_t>addresses[row] << 32, 32, 1)
    for row in rows[:count]:
        values[row] = longest_match(&table.ipv4, <uint64_t>addresses[row] << 32, 0, 32)


cdef void look_up6(const LpmTable *table, const uint64_t *halves, size_t *values,
                   Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(-2 * AHEAD, rows):
        if i + 2 * AHEAD < rows:
            lpm_prefetch6(table, halves[2 * (i + 2 * AHEAD)], 0, 0)
        if 0 <= i + AHEAD < rows:
            lpm_prefetch6(table, halves[2 * (i + AHEAD)], 0, 1)
        if i >= 0:
            values[i] = lpm_lookup6(table, halves[2 * i], halves[2 * i + 1])


cdef inline void prefetch_bucket(const Store *store, Key key) noexcept nogil:
    prefetch(store.buckets + place(key, store.bucket_count))


cdef inline bint bit(const uint8_t *bits, size_t number) noexcept:
    return bits[number // 8] >> number % 8 & 1


cdef inline void set_bit(uint8_t *bits, size_t number, bint on) noexcept:
    bits[number // 8] = bits[number // 8] & ~(1 << number % 8) | on << number % 8


cdef inline uint32_t node_of(uint32_t address, int length) noexcept:
    """The children of node n are 2n and 2n + 1."""
    return (1ULL << 32 | address) >> (32 - length)


cdef void paint(LpmTable *table, uint32_t node, uint16_t answer) noexcept:
    """Write the answer for all that lies under a node, and under no longer route."""
    cdef uint32_t child
    if node >> 24:
        if not bit(table.is_split, node - (1 << 24)):
            store_once(&table.by_24[node - (1 << 24)], answer)
    elif node >> 8 == 1:
        store_once(&table.by_8[node - (1 << 8)], answer)
    else:
        for child in range(2 * node, 2 * node + 2):
            if not bit(table.is_route, child):
                paint(table, child, answer)


cdef void paint_added(LpmTable *table, uint32_t address, int length, uint32_t value) noexcept:
    if length > 24:
        set_bit(table.is_split, address >> 8, True)
        store_once(&table.by_24[address >> 8], SEARCH)
    else:
        set_bit(table.is_route, node_of(address, length), True)
        paint(table, node_of(address, length), min(value, <uint32_t>SEARCH))


cdef void paint_removed(LpmTable *table, uint32_t address, int length) noexcept:
    if length <= 24:
        set_bit(table.is_route, node_of(address, length), False)
    elif holds_longer_routes(table, address >> 8 << 8):
        return
    else:
        set_bit(table.is_split, address >> 8, False)
        length = 24
    # The next shorter route takes over, if it belongs in the same array.
    cdef uint32_t value = 0
    cdef int shorter
    for shorter in range(length, 8 if length > 8 else -1, -1):
        value = value_of(table, address, shorter)
        if value:
            break
    paint(table, node_of(address, length), min(value, <uint32_t>SEARCH))


cdef bint holds_longer_routes(const LpmTable *table, uint32_t network) noexcept:
    cdef int length, i
    for length in range(25, 33):
        for i in range(1 << (length - 24)):
            if value_of(table, network | i << (32 - length), length):
                return True
    return False


cdef uint32_t value_of(const LpmTable *table, uint32_t address, int length) noexcept:
    cdef Py_ssize_t slot = find(table.ipv4.store, key_of(<uint64_t>address << 32, 0, length))
    return route_in(table.ipv4.store, slot).value if slot >= 0 else 0
