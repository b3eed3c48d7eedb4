"""A batch: packets that the application owns, one row each."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove

from pydrv._fast.pump cimport attend_all
from pydrv._fast.ring cimport CONTINUED, MAX_PARTS, Desc
from pydrv._fast.umem cimport (
    BATCHES, PACKET_HEADROOM, Umem, begin_stint, end_stint, enter, frame_start, free_packet,
    next_part, packet_length, part_after, stagger, stagger_mask
)

import numpy as np

from pydrv.errors import UsageError

cnp.import_array()

cdef enum:
    RESERVED_ROOM = 2048  # Staggering leaves a new packet at least this much room to grow in.


@cython.final
@cython.no_gc_clear
@cython.freelist(8)
cdef class Batch:
    """Owns its frames until they are sent. Those left go back to the pool when it is dropped."""

    def __init__(self):
        raise UsageError("a Batch comes from socket.receive() or umem.batch(packets)")

    def __dealloc__(self):
        release(self)
        free(self.rows)

    def __len__(self):
        return self.count

    def __repr__(self):
        return f"<Batch of {self.count} packets>"

    def drop(self):
        """Give the frames back to the pool now."""
        release(self)

    @property
    def lengths(self):
        cdef cnp.npy_intp row, count = self.count
        cdef cnp.ndarray lengths = cnp.PyArray_EMPTY(1, &count, cnp.NPY_UINT32, 0)
        for row in range(count):
            (<uint32_t *>cnp.PyArray_DATA(lengths))[row] = packet_length(self.umem, &self.rows[row])
        cnp.PyArray_CLEARFLAGS(lengths, cnp.NPY_ARRAY_WRITEABLE)
        return lengths

    def packet(self, Py_ssize_t i):
        """A view of one packet in its frame; a read-only copy if it spans several frames."""
        if not -<Py_ssize_t>self.count <= i < self.count:
            raise IndexError(f"there is no packet {i} in a batch of {self.count}")
        cdef Desc *row = &self.rows[i + self.count if i < 0 else i]
        if not row.options & CONTINUED:
            return memoryview(self.umem.memory)[row.addr:row.addr + row.len]
        whole = PyBytes_FromStringAndSize(NULL, packet_length(self.umem, row))
        gather(self.umem, row, <uint8_t *>PyBytes_AS_STRING(whole))
        return memoryview(whole)

    def split(self, where):
        """Move the rows where the mask is true into a new batch."""
        cdef cnp.ndarray mask = as_mask(where, self.count)
        cdef Batch chosen = new_batch(self.umem, self.count, self.hashes != NULL)
        cdef uint32_t row, count = self.count
        self.count = 0
        for row in range(count):
            move_row(self, row, chosen if (<uint8_t *>cnp.PyArray_DATA(mask))[row] else self)
        return chosen

    cdef uint32_t keep(self, where) except? 0xFFFFFFFF:
        """Free the rows where the mask is false. Returns how many those were."""
        cdef cnp.ndarray mask = as_mask(where, self.count)
        cdef uint32_t row, count = self.count
        self.count = 0
        for row in range(count):
            if (<uint8_t *>cnp.PyArray_DATA(mask))[row]:
                move_row(self, row, self)
            else:
                free_packet(self.umem, &self.rows[row])
        return count - self.count

    cdef void forget_first(self, uint32_t n) noexcept:
        """The first `n` rows have a new owner."""
        self.count -= n
        if n and self.count:
            memmove(self.rows, &self.rows[n], self.count * sizeof(Desc))
            if self.hashes:
                memmove(self.hashes, &self.hashes[n], self.count * sizeof(uint32_t))


cdef Batch new_batch(Umem umem, uint32_t capacity, bint hashed):
    cdef Batch batch = Batch.__new__(Batch)
    batch.umem = umem
    if capacity:
        batch.rows = <Desc *>malloc(capacity * (sizeof(Desc) + sizeof(uint32_t)))
        if not batch.rows:
            raise MemoryError
        if hashed:
            batch.hashes = <uint32_t *>&batch.rows[capacity]
    return batch


cdef int release(Batch batch) except -1:
    cdef uint32_t count = batch.count
    if count:
        batch.count = 0
        if batch.refused_by is not None:
            batch.refused_by.drops.tx_ring_full += count
        batch.umem.let_go(batch.rows, count)
    return 0


cdef inline void move_row(Batch source, uint32_t row, Batch target) noexcept:
    target.rows[target.count] = source.rows[row]
    if source.hashes:
        target.hashes[target.count] = source.hashes[row]
    target.count += 1


cdef cnp.ndarray as_mask(where, uint32_t count):
    cdef cnp.ndarray mask = where if cnp.PyArray_CheckExact(where) else np.asarray(where)
    is_boolean = cnp.PyArray_TYPE(mask) == cnp.NPY_BOOL or not count
    if not is_boolean or cnp.PyArray_NDIM(mask) != 1 or cnp.PyArray_DIM(mask, 0) != count:
        raise UsageError(
            f"the mask is {mask.dtype} with shape {(<object>mask).shape}, but this batch needs "
            f'{count} booleans: compare one of its columns, as in where=batch["ipv4.ttl"] > 1'
        )
    return cnp.PyArray_GETCONTIGUOUS(mask)


cdef void gather(Umem umem, const Desc *part, uint8_t *target) noexcept nogil:
    """Copy all parts of a packet to one place."""
    while part:
        memcpy(target, umem.base + part.addr, part.len)
        target += part.len
        part = next_part(umem, part)


def batch_of(Umem umem not None, packets):
    """Umem.batch(): all of the packets, or an error and none."""
    try:
        contents = [packet if type(packet) is bytes else as_bytes(packet) for packet in packets]
    except TypeError:
        raise UsageError(
            "a batch is made from a list of bytes objects: write umem.batch([bytes(packet), ...])"
        ) from None
    cdef Py_ssize_t frames = 0, longest = MAX_PARTS * umem.room
    for packet in contents:
        if not 0 < len(packet) <= longest:
            raise UsageError(f"a packet cannot have {len(packet)} bytes: use 1 to {longest}")
        frames += (len(packet) + umem.room - 1) // umem.room
    enter(umem, BATCHES)
    cdef Batch batch = new_batch(umem, len(contents), False)
    if frames > umem.free:
        begin_stint(umem)
        try:
            attend_all(umem, prime=False)
        finally:
            end_stint(umem)
    if frames > umem.free:
        raise UsageError(
            f"these packets need {frames} frames and the pool has {umem.free} of {umem.frames}: "
            "make smaller batches, send or drop earlier ones, or use Umem(frames=...)"
        )
    for packet in contents:
        store(umem, &batch.rows[batch.count], <bytes>packet, len(packet))
        batch.count += 1
    return batch


cdef bytes as_bytes(packet):
    return bytes(packet if hasattr(packet, "__bytes__") else memoryview(packet))


cdef void store(Umem umem, Desc *part, const uint8_t *data, uint32_t length) noexcept nogil:
    """Copy a packet into as many free frames as it needs."""
    cdef uint64_t frame
    while True:
        umem.free -= 1
        frame = frame_start(umem, umem.pool[umem.free])
        part.len = min(length, umem.room)
        part.addr = frame + PACKET_HEADROOM + umem.headroom + stagger(
            frame, stagger_mask(umem.room - max(part.len, <uint32_t>RESERVED_ROOM))
        )
        memcpy(umem.base + part.addr, data, part.len)
        data += part.len
        length -= part.len
        part.options = CONTINUED if length else 0
        if not length:
            return
        umem.has_chains = True
        part = part_after(umem, part)
