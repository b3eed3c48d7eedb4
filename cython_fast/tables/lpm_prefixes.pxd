"""A set of prefixes with values: one hash table for all lengths, and hints at which length to try.

A trie's depth and size depend on how the prefixes cluster; a hash table's do not. The hints are a
Bloom filter. An address's first 32 bits pick a byte, whose bits tell which of the lengths 29 to 36
may match it; its first 40 bits pick the byte for 37 to 44, and so on. A lookup reads three such
bytes at once, and then as a rule one bucket.

An address is two halves, `high` and `low`. One of IPv4 stands at the top of `high`.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from pydrv._fast.base.cpu cimport load_once, prefetch
from pydrv._fast.tables.version cimport begin_lookup, expect, undisturbed
from pydrv._fast.tables.words cimport load_pointer, uint128_t


cdef extern from * nogil:
    """
    #ifdef __clang__
    #define pydrv_choose(condition, a, b) (__builtin_unpredictable(condition) ? (a) : (b))
    #else
    #define pydrv_choose(condition, a, b) ((condition) ? (a) : (b))
    #endif
    """
    uint32_t choose "pydrv_choose"(bint condition, uint32_t a, uint32_t b)  # without a branch
    int leading_zeros "__builtin_clz"(uint32_t bits)


cdef enum:
    SLOTS = 5  # in a bucket
    VALUE_BITS = 24
    VALUE_MASK = (1 << VALUE_BITS) - 1
    # The hints that a lookup reads first reach from 29 to 52, which is what the Internet routes.
    # Longer prefixes leave a hint at 52 too.
    FIRST_USUAL = 29
    LAST_USUAL = 52
    NO_LENGTH = 129
    ABSENT = 1  # in place of a tag, none of which is so small


cdef struct Key:  # A prefix without the bits that follow it.
    uint64_t high, low
    uint32_t length


cdef struct Bucket:  # one cache line
    uint64_t[SLOTS] high
    uint32_t[SLOTS] tags  # The length plus one, above the value; 0 in a free slot.
    uint32_t passed  # How many prefixes found this bucket full, and lie further on.


cdef struct Store:
    Bucket *buckets
    uint64_t *lows  # for each slot; unused up to /64
    uint8_t *hints
    size_t bucket_count, hint_shift, size  # Up to here, nothing ever changes.
    uint32_t usual_lengths  # A bit for each that is in use, from FIRST_USUAL.
    uint32_t longest  # at least LAST_USUAL
    uint8_t[17] lengths  # Those in use, as hints would give them.
    Store *next  # the retired ones


cdef struct Prefixes:
    Store *store
    uint64_t version
    uint32_t hints_per_bucket
    size_t count
    size_t room  # for so many additions, before the store is too full or its hints too stale
    Store *coming  # The store that is being built to follow it, or NULL. No lookup sees it yet.
    size_t copied  # How many slots have been copied there.


cdef struct Route:
    uint64_t high, low
    uint32_t length, value


cdef int open_prefixes(Prefixes *prefixes, uint32_t hints_per_bucket) except -1
cdef void close_prefixes(Prefixes *prefixes) noexcept
cdef int reserve(Prefixes *prefixes, size_t additions) except -1
cdef Py_ssize_t find(const Store *store, Key key) noexcept nogil
cdef Py_ssize_t put(Prefixes *prefixes, Route route) noexcept
cdef bint discard(Prefixes *prefixes, Key key) noexcept
cdef Route route_in(const Store *store, size_t slot) noexcept
cdef uint32_t search(const Prefixes *prefixes, uint64_t high, uint64_t low) noexcept nogil


cdef inline Key key_of(uint64_t high, uint64_t low, uint32_t length) noexcept nogil:
    if length > 64:
        return Key(high, low >> (128 - length), length)
    return Key(high >> (64 - length) if length else 0, 0, length)


cdef inline uint64_t scatter(uint64_t high, uint64_t low) noexcept nogil:
    """Multiplicative hashing. Unlike the golden ratio, this factor also spreads keys evenly that
    count up in any of their hex digits, as those of an address plan do."""
    return (high + low * 0xC2B2AE3D27D4EB4FULL) * 0xB995DFD4B7A9709FULL


cdef inline size_t place(Key key, size_t buckets) noexcept nogil:
    return <uint128_t>scatter(key.high, key.low) * buckets >> 64


cdef inline uint8_t *hint(const Store *store, Key key) noexcept nogil:
    """For the lengths from 3 under the key's, which is a multiple of 8, to 4 over it."""
    return store.hints + (scatter(key.high, key.low) >> store.hint_shift)


cdef inline uint32_t hinted_lengths(const Store *store, uint64_t high, int bits) noexcept nogil:
    """A bit for each usual length that may match an address of so many bits, from FIRST_USUAL."""
    cdef uint32_t lengths = hint(store, key_of(high, 0, 32))[0]
    if bits > 32:
        lengths |= hint(store, key_of(high, 0, 40))[0] << 8
        lengths |= hint(store, key_of(high, 0, 48))[0] << 16
    return store.usual_lengths & lengths


cdef inline bint are_usual(uint32_t lengths) noexcept nogil:
    return 0 < lengths < 1 << (LAST_USUAL - FIRST_USUAL)


cdef inline Key best_guess(const Store *store, uint64_t high, uint32_t lengths) noexcept nogil:
    """No prefix that is longer than this one matches."""
    cdef uint32_t zeros
    if expect(are_usual(lengths), True):
        zeros = leading_zeros(lengths)
        return Key(high >> (zeros + 33 - FIRST_USUAL), 0, FIRST_USUAL + 31 - zeros)
    cdef uint32_t length = load_once(&store.longest) if lengths else FIRST_USUAL - 1
    if length > 64:
        return Key(0, 0, NO_LENGTH)  # A bucket holds only half of such a key.
    return key_of(high, 0, length)


cdef inline uint32_t tag_if_equal(const Bucket *bucket, int slot, Key key,
                                  uint32_t otherwise) noexcept nogil:
    cdef uint32_t tag = load_once(&bucket.tags[slot])  # Read in any case, so it takes no branch.
    return choose(bucket.high[slot] == key.high, tag, otherwise)


cdef inline uint32_t longest_match(
    const Prefixes *prefixes, uint64_t high, uint64_t low, int bits
) noexcept nogil:
    """Try the hinted lengths, each in its own bucket, and leave all else to search()."""
    cdef uint32_t version = begin_lookup(&prefixes.version)
    cdef const Store *store = <Store *>load_pointer(&prefixes.store)
    cdef uint32_t lengths = hinted_lengths(store, high, bits), tag
    cdef const Bucket *bucket
    cdef Key key
    while True:
        key = best_guess(store, high, lengths)
        bucket = store.buckets + place(key, store.bucket_count)
        tag = tag_if_equal(bucket, 4, key, ABSENT)
        tag = tag_if_equal(bucket, 3, key, tag)
        tag = tag_if_equal(bucket, 2, key, tag)
        tag = tag_if_equal(bucket, 1, key, tag)
        tag = tag_if_equal(bucket, 0, key, tag)
        if expect(tag >> VALUE_BITS == key.length + 1, True):
            if undisturbed(&prefixes.version, version):
                return tag & VALUE_MASK
        if tag != ABSENT or bucket.passed or not are_usual(lengths):
            break
        lengths ^= 1 << (key.length - FIRST_USUAL)  # The hint was for a neighbour.
    return search(prefixes, high, low)


cdef inline void prefetch_match(const Prefixes *prefixes, uint64_t high, int bits,
                                int stage) noexcept nogil:
    cdef const Store *store = <Store *>load_pointer(&prefixes.store)
    cdef Key key
    if stage == 0:
        prefetch(hint(store, key_of(high, 0, 32)))
        if bits > 32:
            prefetch(hint(store, key_of(high, 0, 40)))
            prefetch(hint(store, key_of(high, 0, 48)))
    else:
        key = best_guess(store, high, hinted_lengths(store, high, bits))
        prefetch(store.buckets + place(key, store.bucket_count))
