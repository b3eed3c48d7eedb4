"""Gives a batch to a handler, and does with each packet as its verdict says."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from pydrv._fast.base.cpu cimport monotonic
from pydrv._fast.batch.chains cimport gather, packet_length
from pydrv._fast.batch.pool cimport Pool, free_packet, free_packets, next_part, part_after
from pydrv._fast.batch.pump cimport Pump, offer
from pydrv._fast.handler cimport Handler
from pydrv._fast.loops.handling cimport (
    DROP, FAULT, HANDLER_FAULT, NO_SUCH_PORT, NUMBER, Notes, Work, for_batches
)
from pydrv._fast.loops.job cimport Job
from pydrv._fast.loops.trial cimport begin_batch, end_batch
from pydrv._fast.xsk.ring cimport MAX_PARTS, Desc, is_chain, used
from pydrv._fast.xsk.umem cimport frame_start, room_from

import numpy as np

CACHE_LINE = 64


@cython.final
cdef class Dispatcher:
    """A forwarder's sockets are its handler's ports, by their numbers."""

    def __cinit__(self, Handler handler not None, Job job not None):
        cdef size_t ports = job.socket_count
        self.handler, self.memory = for_batches(handler), []
        self.work.context, self.work.in_handler = self.handler.context, &job.in_handler
        self.work.notes = <Notes *>self.allocate(sizeof(Notes))
        self.work.verdicts = <uint32_t *>self.allocate(job.batch * sizeof(uint32_t))
        self.drops = <uint64_t **>self.allocate(ports * sizeof(uint64_t *))
        self.sorted = <Desc *>self.allocate(ports * job.batch * sizeof(Desc))
        self.counts = <uint32_t *>self.allocate(ports * sizeof(uint32_t))
        self.last_port = <uint32_t *>self.allocate(ports * sizeof(uint32_t))
        frame_size = max([socket.umem.frame_size for socket in job.sockets])
        self.scratch = <uint8_t *>self.allocate((MAX_PARTS + 1) * frame_size)

    cdef void *allocate(self, size_t size) except NULL:
        """Zeros, from the start of a cache line."""
        self.memory.append(zeros := np.zeros(size + CACHE_LINE, np.uint8))
        return <void *><uintptr_t>((zeros.ctypes.data + CACHE_LINE) // CACHE_LINE * CACHE_LINE)

    cdef int prepare(self, Job job) except -1:
        """The counters belong to the sockets' pumps, which exist by the time the job runs."""
        cdef uint64_t[::1] counters
        for port, socket in enumerate(job.sockets):
            if not self.drops[port] and socket.pump is not None:
                counters = socket.pump.counters_for(self.handler.drops)
                self.drops[port] = &counters[0]
        return 0

    cdef int dispatch(self, Job job, Pump source, uint32_t port, uint32_t exit,
                      uint32_t count) except -1 nogil:
        """Deal with the first `count` of the job's rows, which `source` has received."""
        cdef Work *work = &self.work
        work.base, work.rows, work.count = source.pool.base, job.rows, count
        work.frame_size = source.pool.umem.frame_size
        work.frame_mask = work.frame_size - 1
        work.port, work.exit = port, exit
        if self.handler.tells_time:
            work.now = monotonic()
        cdef uint32_t stages = self.handler.stages
        cdef bint timed = stages and begin_batch(&self.trial, count, stages)
        work.stages = self.trial.stages
        if source.pool.umem.unaligned or source.pool.has_chains:
            handle_odd_batch(self, source.pool)
        else:
            self.handler.loop(work)
        if timed:
            end_batch(&self.trial, count)
        job.in_handler = NULL
        if work.verdicts[0] < job.socket_count and all_equal(work.verdicts, count):
            send(self, job, source, work.verdicts[0], job.rows, count)
            return (<Pump>job.pumps[work.verdicts[0]]).push()
        sort(self, source.pool, job.socket_count)
        for port in range(job.socket_count):
            if self.counts[port]:
                send(self, job, source, port, &self.sorted[port * work.count], self.counts[port])
                self.counts[port] = 0
        for port in range(job.socket_count):  # This may fail, so it waits until no row is left.
            if used((<Pump>job.pumps[port]).tx):
                (<Pump>job.pumps[port]).push()
        return 0


cdef inline bint all_equal(const uint32_t *verdicts, uint32_t count) noexcept nogil:
    return not memcmp(verdicts, verdicts + 1, (count - 1) * sizeof(uint32_t))


cdef void sort(Dispatcher self, Pool pool, size_t ports) noexcept nogil:
    cdef const Desc *rows = self.work.rows
    cdef const uint32_t *verdicts = self.work.verdicts
    cdef Desc *sorted = self.sorted
    cdef uint32_t *counts = self.counts
    cdef size_t count = self.work.count, i, port
    for i in range(count):
        port = verdicts[i]
        if port < ports:
            sorted[port * count + counts[port]] = rows[i]
            counts[port] += 1
        else:
            discard(self, pool, &rows[i], verdicts[i])


cdef inline void discard(Dispatcher self, Pool pool, const Desc *row,
                         uint32_t verdict) noexcept nogil:
    cdef uint32_t name = verdict & NUMBER
    if verdict & ~NUMBER == FAULT:
        name = HANDLER_FAULT
        gather(pool, row, self.scratch)
        self.handler.note_fault(verdict & NUMBER, self.scratch, packet_length(pool, row))
    elif verdict & ~NUMBER != DROP:
        name = NO_SUCH_PORT
    self.drops[self.work.port][name] += 1
    free_packet(pool, row)


cdef inline void send(Dispatcher self, Job job, Pump source, uint32_t port, const Desc *rows,
                      uint32_t count) noexcept nogil:
    cdef bint narrower = (<Pump>job.pumps[port]).backend.frame_limit < source.backend.frame_limit
    if (<Pump>job.pumps[port]).pool is source.pool and (<Pump>job.pumps[port]).tx.size:
        offer(<Pump>job.pumps[port], rows, count, narrower or self.work.resized)
        self.last_port[self.work.port] = port
    else:
        self.drops[self.work.port][<int>NO_SUCH_PORT] += count
        free_packets(source.pool, rows, count)


cdef void handle_odd_batch(Dispatcher self, Pool pool) noexcept nogil:
    """The loop finds frames by a mask, and wants each packet in one piece. It gets what is not so
    one packet at a time."""
    cdef Work part = self.work
    cdef Py_ssize_t done = 0, count = self.work.count
    cdef bint resized = False
    while done < count:
        part = self.work
        part.rows, part.verdicts, part.count = part.rows + done, part.verdicts + done, 0
        while done + part.count < count and not (
            pool.umem.unaligned or is_chain(&part.rows[part.count])
        ):
            part.count += 1
        if part.count:
            self.handler.loop(&part)
        else:
            handle_alone(self, pool, &part)
        done += part.count
        resized |= part.resized
    self.work.resized = resized


cdef void handle_alone(Dispatcher self, Pool pool, Work *work) noexcept nogil:
    cdef Desc *row = work.rows
    cdef const Desc *last = row
    while is_chain(last):
        last = next_part(pool, last)
    cdef uint64_t frame = frame_start(pool.umem, row.addr), headroom = row.addr - frame
    cdef Desc whole = Desc(headroom, packet_length(pool, row), 0)
    cdef const void *unheeded
    work.in_handler[0], work.in_handler = row, &unheeded
    work.base = self.scratch if is_chain(row) else pool.base + frame
    work.rows, work.count, work.frame_mask = &whole, 1, UINT64_MAX
    work.frame_size = headroom + whole.len - last.len + room_from(pool.umem, last.addr)
    if is_chain(row):
        gather(pool, row, self.scratch + headroom)
    self.handler.loop(work)
    if not is_chain(row):
        row.addr, row.len = frame + whole.addr, whole.len
        return
    if whole.addr < headroom:  # The first frame takes what was pushed in front.
        row.addr -= headroom - whole.addr
        row.len += headroom - whole.addr
    scatter(pool, row, self.scratch + whole.addr, whole.len)


cdef void scatter(Pool pool, Desc *part, const uint8_t *data, uint32_t length) noexcept nogil:
    """Put a packet back into its frames. The last one that it needs takes what is left."""
    while is_chain(part) and part.len < length:
        memcpy(pool.base + part.addr, data, part.len)
        data += part.len
        length -= part.len
        part = part_after(pool, part)
    free_packet(pool, next_part(pool, part))
    part[0] = Desc(part.addr, length, 0)
    memcpy(pool.base + part.addr, data, length)
