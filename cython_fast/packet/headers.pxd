"""What the parser finds in a packet, and its short cuts for the commonest ones."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t

from pydrv._fast.base.byteorder cimport get16


cdef enum:
    TYPE_IPV4 = 0x0800
    TYPE_ARP = 0x0806
    TYPE_ETHERNET = 0x6558  # A whole frame, in a tunnel.
    TYPE_VLAN = 0x8100
    TYPE_IPV6 = 0x86DD

cdef enum:
    HOP_BY_HOP = 0
    PROTOCOL_ICMP = 1
    PROTOCOL_IPV4 = 4
    PROTOCOL_TCP = 6
    PROTOCOL_UDP = 17
    PROTOCOL_DCCP = 33
    PROTOCOL_IPV6 = 41
    ROUTING = 43
    FRAGMENTATION = 44
    PROTOCOL_GRE = 47
    AUTHENTICATION = 51
    PROTOCOL_ICMPV6 = 58
    DESTINATION_OPTIONS = 60
    PROTOCOL_OSPF = 89
    PROTOCOL_PIM = 103
    PROTOCOL_VRRP = 112
    PROTOCOL_MOBILITY = 135
    PROTOCOL_UDP_LITE = 136
    PROTOCOL_HIP = 139

cdef enum:
    FRAGMENT_FIELDS = 0x3FFF  # IPv4's "more fragments" and offset.
    FRAGMENT_OFFSET = 0x1FFF

cpdef enum:  # What a packet has. A header counts only if all of its fixed part is there.
    ETH = 1 << 0
    VLAN = 1 << 1
    VLAN2 = 1 << 2
    ARP = 1 << 3
    IPV4 = 1 << 4
    IPV6 = 1 << 5
    FRAGMENT = 1 << 6
    UDP = 1 << 7
    TCP = 1 << 8
    ICMP = 1 << 9
    ICMP_QUERY = 1 << 10  # A message with an identifier and a sequence number.
    ICMPV6 = 1 << 11
    ICMPV6_ECHO = 1 << 12

cdef enum:  # What only the checksums need to know.
    # A protocol without columns, whose checksum covers the addresses. TRANSPORT is on that.
    OTHER_CHECKSUM = 1 << 13
    UDP_LITE = 1 << 14
    # The final destination is not spelt out. DESTINATION is on the routing header that hides it.
    HIDDEN_DESTINATION = 1 << 15

cpdef enum:  # Landmarks: the places in a packet that move with what comes before them.
    LINK
    NETWORK
    TRANSPORT
    PROTOCOL  # The byte that names the transport protocol.
    SOURCE  # The addresses that the transport checksum covers, which options can move.
    DESTINATION
    LANDMARKS

cdef struct Layers:  # One packet, parsed.
    uint8_t *data
    uint16_t at[<int>LANDMARKS]
    uint16_t present
    uint16_t length  # How much of the packet lies at `data`.


# The packet of this EtherType that lies from `start` to `end`.
cdef void parse_payload(Layers *packet, uint8_t *data, uint32_t start, uint32_t end,
                        uint32_t kind) noexcept nogil


cdef inline Layers parse(uint8_t *data, uint32_t length) noexcept nogil:
    cdef Layers packet
    parse_payload(&packet, data, 0, length, TYPE_ETHERNET)
    return packet


cdef inline void set_layers(Layers *packet, uint8_t *data, uint32_t length, uint32_t present,
                            uint32_t network, uint32_t transport, uint32_t protocol,
                            uint32_t source, uint32_t destination) noexcept nogil:
    """Field by field. Layers(...) is built on the stack and copied in wider pieces, and such a
    load has to wait for the stores to reach the cache: 20 cycles a packet."""
    packet.data, packet.length, packet.present, packet.at[<int>LINK] = data, length, present, 0
    packet.at[<int>NETWORK], packet.at[<int>TRANSPORT] = network, transport
    packet.at[<int>PROTOCOL] = protocol
    packet.at[<int>SOURCE], packet.at[<int>DESTINATION] = source, destination


cdef inline void parse_link(Layers *packet, uint8_t *data, uint32_t length) noexcept nogil:
    """As much of parse() as Ethernet's own fields need."""
    set_layers(packet, data, length, ETH if length >= 14 else 0, 0, 0, 0, 0, 0)


cdef inline bint parse_plain_ipv4(Layers *packet, uint8_t *data, uint32_t length,
                                  int depth) noexcept nogil:
    """parse() as far as the landmark `depth`, for most traffic: whole UDP or TCP packets with no
    tag or option. False for the rest."""
    cdef uint32_t transport = 0
    if length < 54 or get16(data + 12) != TYPE_IPV4:
        return False
    if depth > NETWORK:
        if data[14] != 0x45 or get16(data + 16) < 40 or get16(data + 20) & FRAGMENT_FIELDS:
            return False
        if not (transport := udp_or_tcp(data[23])):
            return False
    set_layers(packet, data, length, ETH | IPV4 | transport, 14, 34, 23, 26, 30)
    return True


cdef inline bint guess_plain_ipv4(Layers *packet, uint8_t *data, uint32_t length) noexcept nogil:
    """For prefetching: takes even a fragment or a packet with options for a plain one. The fields
    of such a packet are wrong, but they lie inside it."""
    if not (parse_plain_ipv4(packet, data, length, NETWORK) and udp_or_tcp(data[23])):
        return False
    packet.present |= udp_or_tcp(data[23])
    return True


cdef inline bint parse_plain_ipv6(Layers *packet, uint8_t *data, uint32_t length,
                                  int depth) noexcept nogil:
    cdef uint32_t transport = 0, shortest
    if length < 54 or get16(data + 12) != TYPE_IPV6:
        return False
    if depth > NETWORK:
        transport = udp_or_tcp(data[20])
        shortest = 8 if transport == UDP else 20
        if not transport or length < 54 + shortest or get16(data + 18) < shortest:
            return False
    set_layers(packet, data, length, ETH | IPV6 | transport, 14, 54, 20, 22, 38)
    return True


cdef inline bint parse_plain_tagged(Layers *packet, uint8_t *data, uint32_t length,
                                    int depth) noexcept nogil:
    """The same behind one VLAN tag: without its first four bytes, such a packet looks plain."""
    if length < 58 or get16(data + 12) != TYPE_VLAN or not (
        parse_plain_ipv4(packet, data + 4, length - 4, depth)
        or parse_plain_ipv6(packet, data + 4, length - 4, depth)
    ):
        return False
    set_layers(packet, data, length, packet.present | VLAN, 18, packet.at[<int>TRANSPORT] + 4,
               packet.at[<int>PROTOCOL] + 4, packet.at[<int>SOURCE] + 4,
               packet.at[<int>DESTINATION] + 4)
    return True


cdef inline bint parse_plain_tunnel(Layers *packet, uint8_t *data, uint32_t length) noexcept nogil:
    """The same for IP in IP and GRE, whose header a handler may just have pushed."""
    return (
        parse_plain_ipv4(packet, data, length, NETWORK)
        and data[14] == 0x45 and not get16(data + 20) & FRAGMENT_FIELDS
        and data[23] in (PROTOCOL_IPV4, PROTOCOL_IPV6, PROTOCOL_GRE)
    )


cdef inline uint32_t udp_or_tcp(uint32_t protocol) noexcept nogil:
    """Its flag, or 0. Comparisons would become a branch, and mixed traffic would defeat it."""
    cdef uint32_t both = 1 << PROTOCOL_UDP | 1 << PROTOCOL_TCP
    if protocol > PROTOCOL_UDP or not both >> protocol & 1:
        return 0
    return TCP >> (protocol & 1)  # UDP's number is odd, and its flag is the next lower one.


cdef inline Layers copy_of(const Layers *packet) noexcept nogil:
    """To give to a function that is not inline. The original may then stay in registers."""
    return packet[0]


cdef inline uint8_t *network_header(const Layers *packet) noexcept nogil:
    return packet.data + packet.at[<int>NETWORK]


cdef inline uint32_t ip_end(const Layers *packet) noexcept nogil:
    """Where the IP header says that its packet ends. What follows is Ethernet's padding."""
    cdef uint32_t start = packet.at[<int>NETWORK]
    cdef const uint8_t *header = packet.data + start
    if packet.present & IPV6:
        return start + 40 + get16(header + 4)
    if get16(header + 2) < (header[0] & 15) * 4u:
        return packet.length  # As in captures, where segmentation offload leaves a length of 0.
    return start + get16(header + 2)
