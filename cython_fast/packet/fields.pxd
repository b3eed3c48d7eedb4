"""Reads and writes one field of one packet, and keeps its checksums right.

A column calls these in a loop. A handler has them inlined with a Place that is a constant, so that
only the branches for its own fields are left.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from pydrv._fast.base.byteorder cimport get, get16, put
from pydrv._fast.packet.checksums cimport (
    IN_IPV4_SUM, IN_TRANSPORT_SUM, PSEUDO_HEADER_USERS, SIZES_IPV4_SUM, SIZES_TRANSPORT_SUM,
    TRANSPORTS, difference, patch_ipv4, patch_transport, small_difference
)
from pydrv._fast.packet.headers cimport (
    DESTINATION, HIDDEN_DESTINATION, NETWORK, PROTOCOL, PROTOCOL_GRE, TRANSPORT, UDP, Layers,
    copy_of, network_header
)
from pydrv._fast.packet.tunnels cimport OUTER, layers_at


cdef struct Place:  # Where a field is: in `size` bytes, `offset` bytes after a landmark.
    uint32_t header, landmark, offset, size, shift
    uint32_t sums
    uint32_t pseudo  # For an IP address: the landmark that is on it if the transport covers it.
    uint32_t level  # OUTER, TUNNEL or INNER: whose header and landmark those are.
    uint64_t maximum


cdef Place place_of(field) except *

cdef void write_next_stop(Layers packet, uint8_t *half, uint64_t value) noexcept nogil
cdef void write_length(Layers packet, Place place, uint64_t value) noexcept nogil
cdef void write_in_tunnel(Layers packet, Place place, uint64_t value) noexcept nogil


# These four take the outer layers, and find the tunnel if the place is in one.

cdef inline bint has_header(const Layers *packet, const Place *place) noexcept nogil:
    cdef Layers layers = layers_at(packet, place.level)
    return is_in(&layers, place)


cdef inline uint32_t header_offset(const Layers *packet, const Place *place) noexcept nogil:
    cdef Layers layers = layers_at(packet, place.level)
    return locate(&layers, place) - layers.data if is_in(&layers, place) else 0


cdef inline uint64_t read_field(const Layers *packet, const Place *place) noexcept nogil:
    cdef Layers layers = layers_at(packet, place.level)
    return read_in(&layers, place)


cdef inline void write_field(const Layers *packet, const Place *place,
                             uint64_t value) noexcept nogil:
    """The value must not exceed the field's maximum."""
    if place.level == OUTER:
        write_in(packet, place, value)
    else:
        write_in_tunnel(copy_of(packet), place[0], value)


# The rest take the layers of the place's own level.

cdef inline bint is_in(const Layers *packet, const Place *place) noexcept nogil:
    return packet.present & place.header != 0


cdef inline uint64_t read_in(const Layers *packet, const Place *place) noexcept nogil:
    return value_at(locate(packet, place), place) if is_in(packet, place) else 0


cdef inline uint64_t value_at(const uint8_t *field, const Place *place) noexcept nogil:
    return get(field, place.size) >> place.shift & place.maximum


cdef inline void write_in(const Layers *packet, const Place *place, uint64_t value) noexcept nogil:
    if not is_in(packet, place):
        return
    cdef uint8_t *field = locate(packet, place)
    cdef uint64_t old = get(field, place.size)
    cdef uint64_t new = old & ~(place.maximum << place.shift) | value << place.shift
    cdef uint32_t taken
    if sizes_a_checksum(packet, place):
        write_length(copy_of(packet), place[0], new)
    elif place.size == 8 and shares_with_route(packet, place):
        write_next_stop(copy_of(packet), field, new)
    elif not (place.sums or place.pseudo):
        put(field, place.size, new)
    elif new != old:
        put(field, place.size, new)
        if place.size == 1:  # A byte at an even offset is the upper half of its word.
            taken = small_difference((old - new) * (1 if place.offset & 1 else 256))
        else:
            taken = difference(old, new)
        if place.sums & IN_IPV4_SUM:
            patch_ipv4(network_header(packet), taken)
        if place.sums & IN_TRANSPORT_SUM or in_pseudo_header(packet, place):
            patch_transport(packet, taken)


cdef inline uint8_t *locate(const Layers *packet, const Place *place) noexcept nogil:
    return packet.data + packet.at[place.landmark] + place.offset


cdef inline bint sizes_a_checksum(const Layers *packet, const Place *place) noexcept nogil:
    """Whether this is a length that may say how much a checksum of this packet covers."""
    if not place.sums & SIZES_TRANSPORT_SUM:
        return place.sums & SIZES_IPV4_SUM
    if place.header == UDP:
        return get16(packet.data + packet.at[<int>TRANSPORT] + 6) != 0
    if packet.present & TRANSPORTS:
        return not packet.present & UDP  # which has a length of its own
    return packet.data[packet.at[<int>PROTOCOL]] == PROTOCOL_GRE


cdef inline bint in_pseudo_header(const Layers *packet, const Place *place) noexcept nogil:
    """Whether this is an address in the transport checksum, and no option stands for it."""
    return place.pseudo and packet.present & PSEUDO_HEADER_USERS and (
        packet.at[place.pseudo] <= packet.at[<int>NETWORK] + place.offset
    )


cdef inline bint shares_with_route(const Layers *packet, const Place *place) noexcept nogil:
    return packet.present & HIDDEN_DESTINATION and packet.present & PSEUDO_HEADER_USERS and (
        place.pseudo == DESTINATION
    )
