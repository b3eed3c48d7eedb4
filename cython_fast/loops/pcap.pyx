"""The per-packet loops of writing pcap."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy as np


cdef enum:
    # This much stays in the cache, and malloc keeps it between calls rather than fault it in anew.
    PIECE_SIZE = 256 << 10


def pack_records(
    const uint8_t[::1] data,
    const uint64_t[::1] offsets,
    const uint32_t[::1] lengths,
    const uint32_t[::1] original_lengths,
    const int64_t[::1] times,
    size_t first,
):
    """The next piece of a checked Block as it stands in a pcap file, and its count of packets."""
    cdef size_t i, end = first, count = len(offsets), size = 0
    while end < count and size < PIECE_SIZE:
        size += sizeof(Record) + lengths[end]
        end += 1

    cdef uint8_t[::1] records = np.empty(size, np.uint8)
    cdef uint8_t *place = &records[0]
    for i in range(first, end):
        place = put_record(place, times[i], lengths[i], original_lengths[i])
        memcpy(place, &data[offsets[i]], lengths[i])
        place += lengths[i]
    return records.base, end - first


def whole_records(const uint8_t[::1] records):
    """How many whole records `records` starts with, and their size in bytes."""
    cdef size_t count = 0, size = 0, end, available = len(records)
    while size + sizeof(Record) <= available:
        end = size + sizeof(Record) + (<const Record *>&records[size]).length
        if end > available:
            break
        size = end
        count += 1
    return count, size
