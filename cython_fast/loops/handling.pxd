"""The loop that shows each packet of a batch to a handler.

It is compiled anew together with each handler: by the C compiler for those that are built in, and
by LLVM for those written in Python. So there is no call per packet, and the loop's arguments, other
than the batch, are constants.
"""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from pydrv._fast.base.cpu cimport likely, prefetch_to_write, publish
from pydrv._fast.handler cimport Handler
from pydrv._fast.packet.headers cimport (
    LINK, NETWORK, Layers, guess_plain_ipv4, parse, parse_link, parse_plain_ipv4, parse_plain_ipv6,
    parse_plain_tagged
)
from pydrv._fast.tables.flows cimport Trail
from pydrv._fast.tables.lpm_recent cimport RECENT, Answer
from pydrv._fast.xsk.ring cimport Desc


cpdef enum:  # A verdict is one of these kinds plus a number.
    SEND = 0  # the port
    DROP = 1 << 24  # the index of its name
    FAULT = 2 << 24  # the index of its place in the source
    NUMBER = (1 << 24) - 1

cpdef enum:  # The names of drops that every handler has.
    HANDLER_DROPPED
    HANDLER_FAULT
    NO_SUCH_PORT

cdef enum:  # in packets
    HEADER_AHEAD = 48  # between asking for a header and needing it
    CHUNK = 16  # that each stage takes in its turn
    FIRST_LEAD = 32  # between the first stage of rehearsal and the next, which may be the real one
    IN_FLIGHT = 128  # more than are ever between their first rehearsal and their verdict

cdef enum:
    LOOKUPS = 16  # Trails for each packet. More lookups in FlowTables share them, and are slower.

cpdef enum:
    LARGE_ARRAY = 1 << 18  # in bytes. A smaller one is taken to be in the cache.

cdef enum:
    LONGEST_FAULT = 16384  # So much of a faulty packet is kept.

cdef struct Notes:  # What a loop remembers in order to be quick. All zeros is its start.
    Trail trails[<int>LOOKUPS][<int>IN_FLIGHT]
    Answer[<int>RECENT] recent

cdef struct Work:  # A batch of packets, each in one piece.
    uint8_t *base
    Desc *rows
    Py_ssize_t count
    uint64_t frame_mask, frame_size  # addr & frame_mask is a packet's offset in its frame.
    uint32_t port, exit  # Where they came from, and where they go unless the handler says.
    uint32_t stages  # of rehearsal
    double now
    void *context
    Notes *notes
    const void **in_handler  # Tells another thread which row a stuck handler is at.
    uint32_t *verdicts
    bint resized

cdef struct Packet:  # It lives in registers, and what a handler does not use is never computed.
    uint8_t *data
    uint64_t length, headroom, room  # Of its frame, so much lies before `data` and from there on.
    Layers layers
    bint stale  # The layers may have moved since they were found.
    bint exposed  # The handler has a view of the bytes, through which it could move them unseen.
    Trail *trails  # Its first one. The others follow at steps of IN_FLIGHT.
    const Work *work

cdef struct Fault:
    uint32_t locked, site, length
    uint8_t[<int>LONGEST_FAULT] packet

ctypedef uint32_t (*Judge)(Packet *packet) noexcept nogil
ctypedef void (*Loop)(Work *work) noexcept nogil


@cython.final
cdef class BatchHandler(Handler):
    cdef Loop loop
    cdef readonly tuple drops, sites
    cdef readonly uint32_t stages
    cdef readonly bint steers, tells_time
    cdef public dict state
    cdef Fault fault

    cdef void note_fault(self, uint32_t site, const uint8_t *data, uint32_t length) noexcept nogil


cdef BatchHandler for_batches(Handler handler)


cdef inline void handle_all(Work *shared, Judge judge, int depth, bint may_stall, Judge first,
                            Judge second) noexcept nogil:
    """Write each row's verdict.

    A lookup in a large table misses the cache, and one miss after another would cost more than
    all else. So the handler is first rehearsed on packets further on, in up to two stages. A
    rehearsal is a copy of it that changes nothing, and whose lookups only prefetch.
    """
    cdef Work work = shared[0]  # No write to a packet can change a copy, so it is read only once.
    cdef Py_ssize_t lead = FIRST_LEAD + CHUNK * (work.stages - 1) if first and work.stages else 0
    cdef Py_ssize_t chunk = CHUNK if lead else work.count, start = -lead
    cdef Desc *row
    cdef Desc *end
    cdef const Desc *last_to_fetch = work.rows + max(work.count - lead - HEADER_AHEAD, 0)
    cdef uint32_t *verdict = work.verdicts
    fetch_headers(&work, 0, HEADER_AHEAD)
    shared.resized = False
    while start < work.count:
        if lead:
            rehearse(&work, first, depth, start + lead)
        if start < 0:  # Not all at first: a long burst of prefetches holds up the first rows.
            fetch_headers(&work, start + lead + HEADER_AHEAD, CHUNK)
        if second and lead > FIRST_LEAD and start + CHUNK >= 0:
            rehearse(&work, second, depth, start + CHUNK)
        row, end = work.rows + max(start, 0), work.rows + max(min(start + chunk, work.count), 0)
        while row < end:
            if likely(row < last_to_fetch):
                prefetch_to_write(work.base + row[lead + HEADER_AHEAD].addr)
            if may_stall:
                publish(work.in_handler, row)
            if decide(&work, row, judge, depth, verdict):
                shared.resized = True
            row += 1
            verdict += 1
        start += chunk


cdef inline void fetch_headers(const Work *work, Py_ssize_t start,
                               Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, min(start + count, work.count)):
        prefetch_to_write(work.base + work.rows[i].addr)


cdef inline void rehearse(const Work *work, Judge judge, int depth,
                          Py_ssize_t start) noexcept nogil:
    cdef Packet packet
    cdef Py_ssize_t i
    for i in range(start, min(start + CHUNK, work.count)):
        show(&packet, work, &work.rows[i], judge, depth, may_guess=True)


cdef inline bint decide(const Work *work, Desc *row, Judge judge, int depth,
                        uint32_t *verdict) noexcept nogil:
    """Whether the packet has a new start or length, which the row then has too."""
    cdef Packet packet
    cdef Desc before = row[0]
    verdict[0] = show(&packet, work, row, judge, depth, may_guess=False)
    if packet.data == work.base + before.addr and packet.length == before.len:
        return False
    row.addr, row.len = packet.data - work.base, packet.length
    return True


cdef inline uint32_t show(Packet *packet, const Work *work, const Desc *place, Judge judge,
                          int depth, bint may_guess) noexcept nogil:
    """Each call of `judge` becomes a copy of the handler. In the first ones the compiler knows
    where the headers are, and that the packet is long enough for them."""
    cdef Desc row = place[0]
    cdef uint8_t *data = work.base + row.addr
    # Rows take the trails in turn. A Trail is as large as a Desc, so some bits of the row's address
    # give its offset. The lowest are left out, as a row on the stack may be only half aligned.
    cdef size_t turn = <size_t>place & (IN_FLIGHT - 1) * sizeof(Trail)
    packet.trails = <Trail *>(<char *>work.notes.trails + turn)
    packet.data, packet.length, packet.work = data, row.len, work
    packet.headroom = row.addr & work.frame_mask
    packet.room = work.frame_size - packet.headroom
    packet.stale = packet.exposed = False
    if depth == LINK:
        if likely(row.len >= 54):
            parse_link(&packet.layers, data, row.len)
            return judge(packet)
        parse_link(&packet.layers, data, row.len)
    elif likely(guess_plain_ipv4(&packet.layers, data, row.len) if may_guess and depth > NETWORK
                else parse_plain_ipv4(&packet.layers, data, row.len, depth)):
        return judge(packet)
    elif likely(parse_plain_ipv6(&packet.layers, data, row.len, depth)):
        return judge(packet)
    elif not likely(parse_plain_tagged(&packet.layers, data, row.len, depth)):
        packet.layers = parse(data, row.len)
    return judge(packet)
