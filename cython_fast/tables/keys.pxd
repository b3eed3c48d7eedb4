"""How a FlowTable packs a key: into a Head of 16 bytes and, if that is too small, a Tail."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from pydrv._fast.packet.flow cimport Flow
from pydrv._fast.packet.headers cimport udp_or_tcp
from pydrv._fast.tables.words cimport fold


cpdef enum:
    NUMBER_VERSION = 1  # Keys that are no flows pose as flows of IP versions that do not exist.
    ADDRESS_VERSION = 2

cdef enum:
    SLOT_BITS = 28
    SLOT_MASK = (1 << SLOT_BITS) - 1

cdef enum Kind:  # It stands in for the version and the protocol, so that a slot fits beside it.
    NUMBER = 1
    IPV4_TCP
    IPV4_UDP
    IPV4_PORTLESS  # with its protocol in place of the ports
    LONG  # This and the next have a Tail.
    LONG_PORTS

cdef struct Head:
    uint64_t first  # a number, or 32 bits of each address; XORed with salt()
    uint64_t second  # from the top: the ports, 4 bits of Kind, and in a table the slot

cdef packed struct Tail:
    uint64_t src, dst  # the upper halves
    uint64_t middles  # the next 32 bits of each
    uint8_t protocol, version

cdef struct Secret:
    uint64_t[7] words


cdef inline Flow number_key(uint64_t number) noexcept nogil:
    return Flow([0, 0], [0, number], 0, 0, 0, NUMBER_VERSION, False)


cdef inline Flow address_key(uint64_t high, uint64_t low) noexcept nogil:
    return Flow([0, 0], [high, low], 0, 0, 0, ADDRESS_VERSION, False)


cdef inline uint32_t kind_of(Head head) noexcept nogil:
    return <uint32_t>head.second >> SLOT_BITS


cdef inline Tail tail_of(const Flow *key) noexcept nogil:
    cdef uint64_t middles = key.src[1] >> 32 << 32 | key.dst[1] >> 32
    return Tail(key.src[0], key.dst[0], middles, key.protocol, key.version)


cdef inline bint same_tail(const Tail *a, Tail b) noexcept nogil:
    return not (
        a.src ^ b.src | a.dst ^ b.dst | a.middles ^ b.middles
        | a.protocol ^ b.protocol | a.version ^ b.version
    )


cdef inline uint64_t salt(const Secret *secret, Head head, Tail tail) noexcept nogil:
    """Makes `first` depend on the whole key, so that it alone tells nearly all keys apart."""
    cdef const uint64_t *words = &secret.words[0]
    cdef uint64_t mixed = (head.second >> SLOT_BITS) * words[2]
    if kind_of(head) >= LONG:
        mixed ^= fold(tail.src ^ words[3], tail.dst ^ words[4])
        mixed ^= fold(tail.middles ^ words[5], (tail.protocol << 8 | tail.version) ^ words[6])
    return mixed


cdef inline Head head_of(const Secret *secret, const Flow *key) noexcept nogil:
    cdef uint64_t first = key.src[1] << 32 | <uint32_t>key.dst[1]
    cdef uint64_t ports = <uint32_t>key.sport << 16 | key.dport
    cdef uint64_t kind = LONG_PORTS if key.has_ports else LONG
    if key.version == 4:
        if not key.has_ports:
            kind, ports = IPV4_PORTLESS, key.protocol
        elif udp_or_tcp(key.protocol):
            kind = IPV4_TCP + (key.protocol & 1)
    elif key.version == NUMBER_VERSION:
        kind, first = NUMBER, key.dst[1]
    cdef Head head = Head(first, ports << 32 | kind << SLOT_BITS)
    head.first ^= salt(secret, head, tail_of(key))
    return head


cdef inline uint64_t hash_of(const Secret *secret, Head head) noexcept nogil:
    """Both factors hide behind secret words, so nobody can work out which keys collide, and keys
    that do in one table do not in the next. It is no cryptographic MAC: it promises nothing
    against one who can read the secret, or time single look-ups for long enough to infer it.

    The last factor, 2**64 over the golden ratio, evens out keys that count up.
    """
    cdef uint64_t folded = fold(head.first ^ secret.words[0], head.second ^ secret.words[1])
    return folded * 0x9E3779B97F4A7C15ULL


cdef inline Flow unpack(const Secret *secret, Head head, Tail tail) noexcept nogil:
    """The key again. Of a short one, `tail` is ignored."""
    cdef uint64_t first = head.first ^ salt(secret, head, tail)
    cdef uint32_t kind = kind_of(head), ports = head.second >> 32
    if kind == NUMBER:
        return number_key(first)
    cdef Flow key = Flow([0, first >> 32], [0, <uint32_t>first], ports >> 16, ports, 0, 4, True)
    if kind == IPV4_PORTLESS:
        key.protocol, key.dport, key.has_ports = ports, 0, False
    elif kind < LONG:
        key.protocol = 6 if kind == IPV4_TCP else 17
    else:
        key.src[0], key.dst[0] = tail.src, tail.dst
        key.src[1] |= tail.middles >> 32 << 32
        key.dst[1] |= tail.middles << 32
        key.protocol, key.version, key.has_ports = tail.protocol, tail.version, kind == LONG_PORTS
    return key
