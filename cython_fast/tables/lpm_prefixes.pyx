"""Changing a set of prefixes, and the lookups that the first guess does not settle.

Nothing here lets go of the GIL, so writers take turns. Before a store runs out of room, the next
one is built, a little with each addition, so that no single change takes long.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from pydrv._fast.base.cpu cimport load_once, store_once
from pydrv._fast.tables.pages cimport give_back, map_zeros, prefer_huge_pages, unmap
from pydrv._fast.tables.version cimport begin_lookup, next_step, undisturbed
from pydrv._fast.tables.words cimport load_pointer, store_pointer


cdef enum:  # Prefixes a bucket, on average. At these, 1% and 4% of them overflow their own.
    WHEN_NEW = 2
    WHEN_FULL = 3

cdef enum:
    STRIDE = 64  # slots that each addition copies to the coming store


cdef int open_prefixes(Prefixes *prefixes, uint32_t hints_per_bucket) except -1:
    prefixes.hints_per_bucket = hints_per_bucket
    prefixes.store = blank_store(prefixes, 0)
    prefixes.room = prefixes.store.bucket_count * WHEN_FULL
    return 0


cdef void close_prefixes(Prefixes *prefixes) noexcept:
    cdef Store *store
    if prefixes.coming:
        prefixes.coming.next, prefixes.store = prefixes.store, prefixes.coming
    while prefixes.store:
        store, prefixes.store = prefixes.store, prefixes.store.next
        unmap(store.buckets, store.size)
        free(store)


cdef uint32_t search(const Prefixes *prefixes, uint64_t high, uint64_t low) noexcept nogil:
    cdef uint32_t version, value
    while True:
        version = begin_lookup(&prefixes.version)
        value = try_each_length(<Store *>load_pointer(&prefixes.store), high, low)
        if undisturbed(&prefixes.version, version):
            return value


cdef inline uint32_t try_each_length(const Store *store, uint64_t high,
                                     uint64_t low) noexcept nogil:
    cdef uint32_t lengths, bit, tag
    cdef Py_ssize_t slot, group
    for group in range((store.longest + 3) // 8, -1, -1):
        lengths = store.lengths[group]
        if lengths:
            lengths &= hint(store, key_of(high, low, 8 * group))[0]
        while lengths:
            bit = 31 ^ leading_zeros(lengths)
            lengths ^= 1 << bit
            slot = find(store, key_of(high, low, 8 * group - 3 + bit))
            tag = load_once(tag_in(store, slot)) if slot >= 0 else 0
            if tag:  # It may have been removed just now.
                return tag & VALUE_MASK
    return 0


cdef inline uint32_t *tag_in(const Store *store, size_t slot) noexcept nogil:
    return &store.buckets[slot // SLOTS].tags[slot % SLOTS]


cdef inline size_t after(const Store *store, size_t bucket) noexcept nogil:
    return bucket + 1 if bucket + 1 < store.bucket_count else 0


cdef Py_ssize_t find(const Store *store, Key key) noexcept nogil:
    """The slot of exactly this prefix, or -1."""
    cdef size_t at = place(key, store.bucket_count), _
    cdef int i
    cdef const Bucket *bucket
    for _ in range(store.bucket_count):
        bucket = store.buckets + at
        for i in range(SLOTS):
            if bucket.high[i] == key.high and bucket.tags[i] >> VALUE_BITS == key.length + 1:
                if key.length <= 64 or store.lows[at * SLOTS + i] == key.low:
                    return at * SLOTS + i
        if not bucket.passed:
            break
        at = after(store, at)
    return -1


cdef Route route_in(const Store *store, size_t slot) noexcept:
    """Its value is 0 if the slot is free."""
    cdef uint32_t tag = tag_in(store, slot)[0], length = (tag >> VALUE_BITS) - 1
    cdef uint64_t high = store.buckets[slot // SLOTS].high[slot % SLOTS]
    if not tag or not length:
        return Route(0, 0, 0, tag & VALUE_MASK)
    if length <= 64:
        return Route(high << (64 - length), 0, length, tag & VALUE_MASK)
    return Route(high, store.lows[slot] << (128 - length), length, tag & VALUE_MASK)


cdef Py_ssize_t put(Prefixes *prefixes, Route route) noexcept:
    """Add a route, for which there must be room, or change its value. Return its slot."""
    cdef Py_ssize_t slot = find(prefixes.store, key_of(route.high, route.low, route.length))
    if slot < 0:
        slot = prepare_slot(prefixes.store, route)
        prefixes.count += 1
        prefixes.room -= 1
    next_step(&prefixes.version)
    store_once(tag_in(prefixes.store, slot), tag_of(route))
    next_step(&prefixes.version)  # or a loop would go on recalling the old answer
    if prefixes.coming:
        copy_to(prefixes.coming, route)
    return slot


cdef bint discard(Prefixes *prefixes, Key key) noexcept:
    if prefixes.coming:
        erase(prefixes.coming, key, &prefixes.version)
    cdef bint found = erase(prefixes.store, key, &prefixes.version)
    prefixes.count -= found
    return found


cdef bint erase(Store *store, Key key, uint64_t *version) noexcept:
    """The hints stay, for other prefixes may share them. The next store will not have them."""
    cdef Py_ssize_t slot = find(store, key)
    cdef size_t at = place(key, store.bucket_count)
    if slot < 0:
        return False
    next_step(version)
    store_once(tag_in(store, slot), 0)
    next_step(version)  # before the slot gets another key
    while at != <size_t>slot // SLOTS:
        store.buckets[at].passed -= 1
        at = after(store, at)
    return True


cdef inline uint32_t tag_of(Route route) noexcept:
    return (route.length + 1) << VALUE_BITS | route.value


cdef size_t prepare_slot(Store *store, Route route) noexcept:
    """Write all of a new route but the tag, without which no lookup finds it."""
    cdef Key key = key_of(route.high, route.low, route.length)
    cdef size_t at = place(key, store.bucket_count), i = 0
    while store.buckets[at].tags[i]:
        i += 1
        if i == SLOTS:
            store.buckets[at].passed += 1
            at, i = after(store, at), 0
    store.buckets[at].high[i] = key.high
    if route.length > 64:
        store.lows[at * SLOTS + i] = key.low
    leave_hints(store, route, route.length)
    if route.length > LAST_USUAL:
        leave_hints(store, route, LAST_USUAL)
        store.longest = max(store.longest, route.length)
    return at * SLOTS + i


cdef void leave_hints(Store *store, Route route, uint32_t length) noexcept:
    cdef uint32_t group = (length + 3) // 8, bit = 1 << (length + 3) % 8, _
    cdef Key key = key_of(route.high, route.low, 8 * group)
    store.lengths[group] |= bit
    if FIRST_USUAL <= length <= LAST_USUAL:
        store.usual_lengths |= 1 << (length - FIRST_USUAL)
    for _ in range(1 << (key.length - min(length, key.length))):  # A /29 holds eight /32s.
        hint(store, key)[0] |= bit
        if key.length > 64:
            key.low += 1
        else:
            key.high += 1


cdef int reserve(Prefixes *prefixes, size_t additions) except -1:
    """Make room. The copying starts early enough to end before the room does."""
    if prefixes.coming:
        copy_some(prefixes, additions * STRIDE)
    cdef size_t strides = prefixes.store.bucket_count * SLOTS // STRIDE + 1
    if not prefixes.coming and prefixes.room < additions + strides:
        prefixes.coming = blank_store(prefixes, (prefixes.count + additions + strides) // WHEN_NEW)
        prefixes.copied = 0
        copy_some(prefixes, additions * STRIDE)
    return 0


cdef void copy_some(Prefixes *prefixes, size_t slots) noexcept:
    """Once all are copied, the coming store takes over."""
    cdef Store *old = prefixes.store
    cdef size_t end = min(prefixes.copied + slots, old.bucket_count * SLOTS), slot
    for slot in range(prefixes.copied, end):
        if tag_in(old, slot)[0]:
            copy_to(prefixes.coming, route_in(old, slot))
    prefixes.copied = end
    if end == old.bucket_count * SLOTS:
        prefixes.coming.next = old
        store_pointer(&prefixes.store, prefixes.coming)
        next_step(&prefixes.version)
        give_back(old.buckets, old.size)
        prefixes.coming = NULL
        prefixes.room = prefixes.store.bucket_count * WHEN_FULL - prefixes.count


cdef void copy_to(Store *coming, Route route) noexcept:
    cdef Py_ssize_t slot = find(coming, key_of(route.high, route.low, route.length))
    if slot < 0:
        slot = prepare_slot(coming, route)
    tag_in(coming, slot)[0] = tag_of(route)


cdef Store *blank_store(Prefixes *prefixes, size_t buckets) except NULL:
    """Sizes come in steps of up to a quarter, so that retired stores are few, and fit again."""
    cdef size_t step = 8
    while 8 * step < buckets:
        step *= 2
    buckets = (buckets // step + 1) * step

    cdef Store *before = prefixes.store
    cdef Store *store
    while before and before.next:
        store = before.next
        if store.bucket_count == buckets:
            before.next = store.next
            memset(store.lengths, 0, sizeof(store.lengths))
            store.usual_lengths, store.longest = 0, LAST_USUAL
            return store
        before = store

    cdef size_t hints = 1, shift = 64
    while hints < buckets * prefixes.hints_per_bucket:
        hints, shift = 2 * hints, shift - 1
    cdef size_t hot = buckets * sizeof(Bucket) + hints
    cdef size_t size = hot + buckets * SLOTS * sizeof(uint64_t)
    cdef uint8_t *memory = <uint8_t *>map_zeros(size)
    store = <Store *>calloc(1, sizeof(Store))
    if not store:
        unmap(memory, size)
        raise MemoryError()
    prefer_huge_pages(memory, size)
    store.buckets, store.bucket_count, store.size = <Bucket *>memory, buckets, size
    store.hints, store.hint_shift = memory + hot - hints, shift
    store.lows, store.longest = <uint64_t *>(memory + hot), LAST_USUAL
    return store
