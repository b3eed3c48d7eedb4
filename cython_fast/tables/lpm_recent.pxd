"""A loop's own record of what it last found in a set of prefixes.

Traffic comes back to the same addresses, and a search takes three times as long as one look here.
An answer holds only for the version that gave it, so the writer need know nothing of this.
"""

from libc.stdint cimport uint32_t, uint64_t

from pydrv._fast.base.cpu cimport likely
from pydrv._fast.tables.lpm_prefixes cimport (
    VALUE_BITS, Prefixes, longest_match, scatter
)
from pydrv._fast.tables.words cimport load_word


cdef enum:
    RECENT_BITS = 13
    RECENT = 1 << RECENT_BITS

cdef struct Answer:
    uint64_t high, low
    const Prefixes *asked
    uint64_t stamped  # The version, above the value.


cdef inline uint32_t recall_match(Answer *recent, const Prefixes *prefixes, uint64_t high,
                                  uint64_t low, int bits) noexcept nogil:
    """longest_match(), for one who has RECENT answers. A new one takes the place of an old one."""
    cdef Answer *answer = recent + (scatter(high >> 32 if bits == 32 else high, low)
                                    >> (64 - RECENT_BITS))
    cdef uint64_t stamp = load_word(&prefixes.version) << <int>VALUE_BITS
    cdef uint64_t value = answer.stamped ^ stamp
    # One branch for all: which part differs first would be anyone's guess.
    if likely(not (answer.high ^ high | answer.low ^ low | value >> <int>VALUE_BITS)):
        if likely(answer.asked == prefixes):
            return value
    value = longest_match(prefixes, high, low, bits)
    answer.high, answer.low, answer.asked, answer.stamped = high, low, prefixes, stamp | value
    return value
