"""The forwarding loop, which runs without the GIL."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from pydrv._fast.cpu cimport load_acquire, monotonic, prefetch_to_write, store_release
from pydrv._fast.driver cimport enter_driver
from pydrv._fast.handler cimport Handler, handler_function, swap_addresses
from pydrv._fast.parts cimport gather
from pydrv._fast.pump cimport Pump, attend_all, in_flight
from pydrv._fast.ring cimport CONTINUED, Desc, unused, used
from pydrv._fast.socket cimport Socket
from pydrv._fast.umem cimport (
    BATCHES, Umem, begin_stint, end_stint, free_packet, next_part, packet_length, part_after,
    room_from
)

from pydrv._fast.handler import swap_macs


cdef enum:
    PASSES_PER_CLOCK_READ = 32
    PREFETCH_AHEAD = 48  # Packets between asking for a header and needing it.
    LONGEST_PACKET = 1 << 17

cdef struct Route:
    PyObject *source  # Pumps, which `sockets` keeps alive.
    PyObject *sink


@cython.final
cdef class Loop:
    """Moves packets along routes, each from one socket to another on the same UMEM."""

    cdef list sockets
    cdef set umems
    cdef Route *routes
    cdef uint32_t route_count, batch
    cdef Handler handler
    cdef bint swapping
    cdef Desc *rows
    cdef uint8_t *scratch
    cdef uint32_t stopping

    def __cinit__(self, dict routes not None, Handler handler, uint32_t batch):
        cdef Socket source, sink
        self.sockets = [*routes, *routes.values()]
        self.umems = {socket.umem for socket in self.sockets}
        self.handler = handler
        self.swapping = handler is swap_macs
        self.batch = batch
        self.routes = <Route *>calloc(len(routes), sizeof(Route))
        self.rows = <Desc *>calloc(batch, sizeof(Desc))
        self.scratch = <uint8_t *>calloc(LONGEST_PACKET, 1)
        if not (self.routes and self.rows and self.scratch):
            raise MemoryError
        for source, sink in routes.items():
            self.routes[self.route_count] = Route(<PyObject *>source.pump, <PyObject *>sink.pump)
            self.route_count += 1

    def __dealloc__(self):
        free(self.routes)
        free(self.rows)
        free(self.scratch)

    @property
    def stopped(self):
        """Any thread may set this, to end spin()."""
        return bool(self.stopping)

    @stopped.setter
    def stopped(self, bint stopped):
        store_release(&self.stopping, stopped)

    def spin(self, double seconds, double patience):
        """Forward for up to `seconds`. True if it ended after `patience` seconds of nothing."""
        cdef Umem umem
        cdef int idle
        for socket in self.sockets:
            enter_driver((<Socket>socket).driver, BATCHES)
        for umem in self.umems:
            begin_stint(umem)
        try:
            for umem in self.umems:
                attend_all(umem)
            with nogil:
                idle = spin(self, seconds, patience)
        finally:
            for umem in self.umems:
                end_stint(umem)
        return bool(idle)


cdef int spin(Loop loop, double seconds, double patience) except -1 nogil:
    cdef double start = monotonic(), last_packet = start, now
    cdef uint32_t moved, i
    cdef int _
    while True:
        moved = 0
        for _ in range(PASSES_PER_CLOCK_READ):
            for i in range(loop.route_count):
                moved += forward(loop, <Pump>loop.routes[i].source, <Pump>loop.routes[i].sink)
                if load_acquire(&(<Pump>loop.routes[i].source).umem.wanted):
                    return False
            if load_acquire(&loop.stopping):
                return False
        now = monotonic()
        if moved:
            last_packet = now
        elif now - last_packet >= patience:
            return True
        if now - start >= seconds:
            return False


cdef inline int forward(Loop loop, Pump source, Pump sink) except -1 nogil:
    """Move one batch. Only what the sink has room for is taken, so nothing is dropped here."""
    cdef uint32_t room = min(loop.batch, sink.share - min(sink.share, in_flight(sink)))
    cdef uint32_t taken = 0, kept
    source.pull(room)
    if used(source.rx):
        kept = taken = source.take(loop.rows, NULL, room, unused(sink.tx))
        if loop.swapping:  # Naming the function lets the compiler put it inside the loop.
            kept = handle(loop, source, taken, swap_addresses, NULL)
        elif loop.handler is not None:
            kept = handle(loop, source, taken, loop.handler.function, loop.handler.context)
        sink.give(loop.rows, kept)
    if in_flight(sink) or used(sink.completion):
        sink.push()
    return taken


cdef inline uint32_t handle(Loop loop, Pump source, uint32_t n, handler_function function,
                            void *context) noexcept nogil:
    """Call the handler on each row, and close up the rows that it keeps."""
    cdef uint8_t *base = source.umem.base
    cdef Desc *row = loop.rows
    cdef Desc *kept = row
    cdef Desc *end = row + n
    cdef uint32_t length, room, chain_room, i
    for i in range(min(n, <uint32_t>PREFETCH_AHEAD)):
        prefetch_to_write(base + row[i].addr)
    while row != end:
        if end - row > PREFETCH_AHEAD:
            prefetch_to_write(base + row[PREFETCH_AHEAD].addr)
        if row.options:
            length = handle_chain(loop, source.umem, row, function, context, &chain_room)
            room = chain_room
        else:
            room = room_from(source.umem, row.addr)
            length = function(base + row.addr, row.len, room, context)
        if 0 < length <= room:
            kept[0] = Desc(row.addr, row.len if row.options else length, row.options)
            kept += 1
        else:
            source.drops.handler_dropped += length == 0
            source.drops.handler_fault += length != 0
            free_packet(source.umem, row)
        row += 1
    return kept - loop.rows


cdef uint32_t handle_chain(Loop loop, Umem umem, Desc *part, handler_function function,
                           void *context, uint32_t *room) noexcept nogil:
    """A handler sees one piece of memory, so a packet of several frames is copied out and back."""
    cdef uint32_t length = packet_length(umem, part), done = 0
    cdef const Desc *last = part
    while last.options & CONTINUED:
        last = next_part(umem, last)
    room[0] = length - last.len + room_from(umem, last.addr)
    gather(umem, part, loop.scratch)
    length = function(loop.scratch, length, room[0], context)
    if not 0 < length <= room[0]:
        return length
    while part.options & CONTINUED and done + part.len < length:
        memcpy(umem.base + part.addr, &loop.scratch[done], part.len)
        done += part.len
        part = part_after(umem, part)
    free_packet(umem, next_part(umem, part))  # What the handler cut off.
    part[0] = Desc(part.addr, length - done, 0)
    memcpy(umem.base + part.addr, &loop.scratch[done], part.len)
    return length
