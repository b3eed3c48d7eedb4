# distutils: extra_compile_args = -ftree-vectorize
"""Gathers one header field of every packet into an array, and scatters it back."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from pydrv._fast.batch.arrays cimport bytes_of, cast, new_result
from pydrv._fast.batch.column_types cimport is_column, kind_of, new_column
from pydrv._fast.batch.parse cimport Parse
from pydrv._fast.packet.checksums cimport IN_IPV4_SUM, SIZES_TRANSPORT_SUM
from pydrv._fast.packet.fields cimport (
    Place, has_header, header_offset, is_in, locate, place_of, read_in, value_at, write_field
)
from pydrv._fast.packet.flow cimport Flow, flow_of
from pydrv._fast.packet.headers cimport ETH, IPV4, LINK, NETWORK, Layers
from pydrv._fast.packet.tunnels cimport OUTER

from pydrv._fast.packet.flow import FLOW
from pydrv.packets import fields
from pydrv.packets.flows import Flows

cnp.import_array()

cdef enum:
    TTL_OFFSET = 8

# The compiler makes a copy of each loop for each of these.
ctypedef fused number:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef dict columns = {}
cdef dict headers = {}


cdef Column column_named(name):
    column = columns.get(name) if type(name) is str else None
    if column is None:
        column = columns[name] = Column(fields.find_field(name))
    return <Column>column


cdef Column header_named(name):
    header = headers.get(name) if type(name) is str else None
    if header is None:
        header = headers[name] = Column(fields.find_header(name))
    return <Column>header


@cython.final
cdef class Column:
    """A field of the table, in the form that the loops want."""

    def __cinit__(self, field):
        self.field = field
        self.kind = kind_of(field)
        self.steers = field.steers
        self.paired = field.bits == 128
        self.place = place_of(field)
        self.dtype = {1: cnp.NPY_UINT8, 2: cnp.NPY_UINT16, 4: cnp.NPY_UINT32}.get(
            self.place.size, cnp.NPY_UINT64
        )

    cdef read(self, Parse outer):
        cdef Parse parse = outer.at_level(self.place.level)
        cdef cnp.ndarray values = new_column(self.kind, parse.count, self.dtype, 1 + self.paired)
        cdef uint8_t *first = bytes_of(values)
        if not parse.present & self.place.header:
            memset(first, 0, parse.count * cnp.PyArray_STRIDE(values, 0))
            return values
        if self.place.size == 1:
            gather(parse, self.place, first, 1)
        elif self.place.size == 2:
            gather(parse, self.place, <uint16_t *>first, 1)
        elif self.place.size == 4:
            gather(parse, self.place, <uint32_t *>first, 1)
        else:
            gather(parse, self.place, <uint64_t *>first, 1 + self.paired)
        if self.paired:
            gather(parse, second_half(self.place), <uint64_t *>first + 1, 2)
        return values

    cdef convert(self, values):
        """What was assigned, as an int or an array of integers."""
        cdef bint is_array = cnp.PyArray_CheckExact(values) or is_column(values)
        if not self.paired and (type(values) is int or is_array and cnp.PyArray_ISINTEGER(values)):
            return values
        return fields.numbers(self.field, values)

    cdef int write(self, Parse parse, values) except -1:
        """Write what convert() returned: all of it, or nothing and raise."""
        cdef uint64_t single  # Little-endian, so its first bytes are the same number.
        cdef uint8_t *first = <uint8_t *>&single
        cdef size_t step = 0
        if self.place.level != OUTER:
            parse.join_all()
        if type(values) is int or not cnp.PyArray_NDIM(values):
            if not 0 <= values <= self.place.maximum:
                raise fields.out_of_range(self.field, values)
            single = int(values)
        else:
            if cnp.PyArray_NDIM(values) > self.paired:
                check_rows(self, parse, values)
                step = 1 + self.paired
            values = cast(values, self.dtype)
            first = bytes_of(values)
        cdef uint32_t outer_header = self.place.header if self.place.level == OUTER else 0
        if outer_header and not parse.present & outer_header:
            return 0
        if self.place.sums & SIZES_TRANSPORT_SUM:
            parse.join_all()
        if outer_header == IPV4 and self.place.offset == TTL_OFFSET:
            scatter_ttl(parse, first, step)
        elif outer_header == ETH and self.place.size == 6:
            scatter_mac(parse, self.place.offset, <uint64_t *>first, step)
        elif self.place.size == 1:
            scatter(parse, self.place, first, step)
        elif self.place.size == 2:
            scatter(parse, self.place, <uint16_t *>first, step)
        elif self.place.size == 4:
            scatter(parse, self.place, <uint32_t *>first, step)
        else:
            scatter(parse, self.place, <uint64_t *>first, step)
        if self.paired:
            scatter(parse, second_half(self.place), <uint64_t *>first + 1, step)
        return parse.write_back()


cdef Place second_half(Place place) noexcept:
    place.offset += 8
    return place


cdef int check_rows(Column column, Parse parse, cnp.ndarray values) except -1:
    """There must be a value for each row, in range wherever it will be written."""
    cdef size_t row, bits = 8 * cnp.PyArray_ITEMSIZE(values)
    if cnp.PyArray_NDIM(values) != 1 + column.paired or cnp.PyArray_DIM(values, 0) != parse.count:
        raise fields.wrong_shape(column.field.name, (<object>values).shape, parse.count)
    if cnp.PyArray_ISUNSIGNED(values) and <uint64_t>-1 >> 64 - bits <= column.place.maximum:
        return 0
    cdef cnp.ndarray wide = cast(values, cnp.NPY_UINT64)  # Negative numbers become huge.
    cdef const uint64_t *numbers = <uint64_t *>bytes_of(wide)
    cdef uint64_t in_any = 0
    for row in range(parse.count):  # No number exceeds the OR of all, which is quicker to find.
        in_any |= numbers[row]
    if in_any <= column.place.maximum:
        return 0
    for row in range(parse.count):
        if numbers[row] > column.place.maximum:
            if has_header(&parse.layers[row], &column.place):
                raise fields.out_of_range(column.field, f"{values[row]} (row {row})")
    return 0


cdef void gather(Parse parse, Place place, number *values, size_t step) noexcept nogil:
    cdef Layers *packet
    if number is not uint64_t:
        place.size = sizeof(number)  # It is already, but now the compiler knows.
    cdef size_t offset
    if parse.aligned & place.header:  # Then the first row tells where the field is in all.
        offset = locate(parse.layers, &place) - parse.layers.data
        for packet in parse.layers[:parse.count]:
            values[0] = value_at(packet.data + offset, &place)
            values += step
        return
    for packet in parse.layers[:parse.count]:
        values[0] = read_in(packet, &place)
        values += step


cdef void scatter(Parse parse, Place place, const number *values, size_t step) noexcept nogil:
    cdef Layers *packet
    if number is not uint64_t:
        place.size = sizeof(number)
    for packet in parse.layers[:parse.count]:
        write_field(packet, &place, values[0])
        values += step


cdef void scatter_ttl(Parse parse, const uint8_t *values, size_t step) noexcept nogil:
    """scatter() with its choices made, for a write that every router does."""
    cdef Place place = Place(header=IPV4, landmark=NETWORK, offset=TTL_OFFSET, size=1, shift=0,
                             sums=IN_IPV4_SUM, pseudo=0, level=OUTER, maximum=0xFF)
    cdef Layers *packet
    for packet in parse.layers[:parse.count]:
        write_field(packet, &place, values[0])
        values += step


cdef void scatter_mac(Parse parse, uint32_t offset, const uint64_t *values,
                      size_t step) noexcept nogil:
    """The same for its other two."""
    cdef Place place = Place(header=ETH, landmark=LINK, offset=offset, size=6, shift=0,
                             sums=0, pseudo=0, level=OUTER, maximum=0xFFFF_FFFF_FFFF)
    cdef Layers *packet
    for packet in parse.layers[:parse.count]:
        write_field(packet, &place, values[0])
        values += step


cdef flows_of(Parse parse):
    cdef cnp.ndarray flows = Flows(parse.count, FLOW)
    cdef uint32_t row
    for row in range(parse.count):
        (<Flow *>bytes_of(flows))[row] = flow_of(&parse.layers[row])
    cnp.PyArray_CLEARFLAGS(flows, cnp.NPY_ARRAY_WRITEABLE)
    return flows


cdef header_mask(Parse outer, name):
    cdef Place place = header_named(name).place
    cdef Parse parse = outer.at_level(place.level)
    cdef cnp.ndarray result = new_result(parse.count, cnp.NPY_BOOL)
    cdef uint8_t *flags = bytes_of(result)
    cdef const Layers *layers = parse.layers
    cdef size_t row
    memset(flags, False, parse.count)
    if parse.present & place.header:
        for row in range(parse.count):
            flags[row] = is_in(&layers[row], &place)
    cnp.PyArray_ENABLEFLAGS(result, cnp.NPY_ARRAY_WRITEABLE)  # For mask &= ...
    return result


cdef header_offsets(Parse parse, name):
    cdef Place place = header_named(name).place
    cdef cnp.ndarray result = new_result(parse.count, cnp.NPY_INT32)
    cdef size_t row
    if place.level != OUTER:
        parse.join_all()
    for row in range(parse.count):
        (<int32_t *>bytes_of(result))[row] = header_offset(&parse.layers[row], &place)
    return result
