"""Finds the headers of each packet in a batch."""

cimport cython
from libc.stdint cimport UINT16_MAX, uint8_t, uint32_t
from libc.stdlib cimport free, malloc

from pydrv._fast.base.cpu cimport prefetch_to_write
from pydrv._fast.batch.chains cimport copy_range, gather, packet_length
from pydrv._fast.batch.pool cimport Pool
from pydrv._fast.packet.checksums cimport recompute
from pydrv._fast.packet.headers cimport (
    IPV4, IPV6, TCP, TRANSPORT, TYPE_ETHERNET, UDP, VLAN, Layers, parse, parse_payload,
    parse_plain_ipv4, parse_plain_ipv6, parse_plain_tagged
)
from pydrv._fast.packet.tunnels cimport OUTER, layers_at
from pydrv._fast.xsk.ring cimport Desc, is_chain


cdef enum:
    PREFETCH_AHEAD = 48  # Rows between asking for a header, which the NIC has, and needing it.


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Parse:
    """The layers of each row. It is void once a row has moved or changed its length."""

    def __dealloc__(self):
        free(self.layers)

    cdef Parse at_level(self, uint32_t level):
        """For reading. Tunnels are found afresh each time, since many fields bear on them."""
        if level == OUTER:
            return self
        self.join_all()
        cdef Parse other = new_parse(self.pool, self.rows, self.count)
        cdef uint32_t row
        for row in range(self.count):
            other.layers[row] = layers_at(&self.layers[row], level)
            other.present |= other.layers[row].present
        return other

    cdef int join(self, uint32_t row) except -1:
        """Work on a copy of this packet, in one piece."""
        if self.copies is None:
            self.copies = {}
        copy = self.copies[row] = bytearray(packet_length(self.pool, &self.rows[row]))
        gather(self.pool, &self.rows[row], copy)
        self.layers[row] = parse(copy, min(len(copy), UINT16_MAX))
        return 0

    cdef int join_all(self) except -1:
        """For work that needs the payload too."""
        cdef uint32_t row
        for row in range(self.count if self.pool.has_chains else 0):
            if is_chain(&self.rows[row]):
                self.join(row)
        return 0

    cdef int update_checksums(self) except -1:
        cdef uint32_t row
        self.join_all()
        for row in range(self.count):
            recompute(&self.layers[row])
        return self.write_back()

    cdef int write_back(self) except -1:
        if self.copies is not None:
            for row, copy in self.copies.items():
                copy_range(self.pool, &self.rows[<uint32_t>row], 0, copy, len(copy), True)
        return 0


cdef inline Parse new_parse(Pool pool, const Desc *rows, uint32_t count):
    cdef Parse result = Parse.__new__(Parse)
    result.layers = <Layers *>malloc((count + 1) * sizeof(Layers))
    if not result.layers:
        raise MemoryError
    result.count, result.pool, result.rows = count, pool, rows
    return result


cdef Parse parse_rows(Pool pool, const Desc *rows, uint32_t count):
    cdef Parse result = new_parse(pool, rows, count)
    cdef Layers *layers = result.layers
    cdef uint8_t *base = pool.base
    cdef uint8_t *data
    cdef uint32_t length
    cdef size_t row, present = 0, in_all = ~0
    for row in range(min(count, <uint32_t>PREFETCH_AHEAD)):
        prefetch_to_write(base + rows[row].addr)
    for row in range(count):
        if row + PREFETCH_AHEAD < count:
            prefetch_to_write(base + rows[row + PREFETCH_AHEAD].addr)
        data, length = base + rows[row].addr, rows[row].len
        if not (parse_plain_ipv4(&layers[row], data, length, TRANSPORT)
                or parse_plain_ipv6(&layers[row], data, length, TRANSPORT)
                or parse_plain_tagged(&layers[row], data, length, TRANSPORT)):
            parse_payload(&layers[row], data, 0, length, TYPE_ETHERNET)
            # The first frame nearly always has all the headers, but a short one might not.
            if is_chain(&rows[row]) and not layers[row].present & (UDP | TCP):
                result.join(row)
            in_all = 0
        present |= layers[row].present
        in_all &= layers[row].present
    result.present = present
    if count and not (present ^ in_all) & (VLAN | IPV4 | IPV6):  # Nothing else moves plain headers.
        result.aligned = in_all
    return result
