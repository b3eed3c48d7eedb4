"""The fast path. It forwards a packet only if Linux would, and would do nothing else with it.

The checks are those of ip_rcv_core, ip_route_input_slow, fib_validate_source and ip_forward, and
of ip6_rcv_core and ip6_forward. Whatever fails one goes to Linux unchanged, which then answers,
drops or forwards it.
"""

# Numba finds the types of the compiled functions.
# mypy: allow-untyped-defs, allow-untyped-calls

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pydrv

TO_LINUX = True  # The routes lead from each port to its tap, and from each tap to its port.
V4, V6 = 0, 1
IPV4, IPV6 = 0x0800, 0x86DD
ETHERNET = 14  # bytes
HOP_BY_HOP, ICMP, TCP, UDP, ICMPV6 = 0, 1, 6, 17, 58

SOCKETS = 64
ROWS = 8000  # of `routes` and of `hops`. Row 0 is none, and leads to Linux.
BUCKETS = 256
SEVERAL = 0xFFFF  # in place of a hop

LINK = np.dtype(
    [
        ("mac", "i8"),
        ("reverse", "u4"),  # The route to a source must use one of these ports. 0 for no filter.
        ("mtu", "u4"),  # 0 while all that comes or goes here is Linux's.
        ("forwards", "?"),  # what it receives
        ("redirects", "?"),
        ("hashes_ports", "?"),
    ],
    align=True,
)
ROUTE = np.dtype(
    [
        ("mac", "i8"),  # If it has one hop, these three are copies from there and from its link.
        ("source", "i8"),
        ("port", "u2"),
        ("mtu", "u2"),  # 0 if it is left to Linux
        ("ports", "u4"),  # A bit for each that it uses.
        ("hop", "u2"),
        ("is_direct", "?"),  # It has a path without a gateway.
        ("is_own", "?"),
        ("used", "?"),
    ],
    align=True,
)
HOP = np.dtype([("mac", "i8"), ("port", "u2"), ("is_direct", "?"), ("used", "?")], align=True)


class State(NamedTuple):
    fib: pydrv.Lpm  # gives a row of `routes`
    local: pydrv.Lpm  # Linux's own addresses, and those that no router forwards
    neighbours: pydrv.Lpm  # gives a row of `hops`
    # By family and an address's first 16 bits: whether it may be local or on one of our links.
    # Few are, and the others are spared two lookups.
    nearby: NDArray[np.bool_]
    links: NDArray[Any]  # by socket and family
    routes: NDArray[Any]
    buckets: NDArray[np.uint16]  # For a route with several hops, each in proportion to its weight.
    hops: NDArray[Any]


def empty_state() -> State:
    return State(
        fib=pydrv.Lpm(),
        local=pydrv.Lpm(),
        neighbours=pydrv.Lpm(),
        nearby=np.zeros((2, 1 << 16), bool),
        links=np.zeros((SOCKETS, 2), LINK),
        routes=np.zeros(ROWS, ROUTE),
        buckets=np.zeros((ROWS, BUCKETS), np.uint16),
        hops=np.zeros(ROWS, HOP),
    )


def make_handler(state: State) -> pydrv.Handler:
    return pydrv.handler(*state)(route)


def route(packet, fib, local, neighbours, nearby, links, routes, buckets, hops):
    state = fib, local, neighbours, nearby, links, routes, buckets, hops
    if packet["eth.type"] == IPV4 and packet.has("ipv4"):
        return forward(packet, V4, fib.lookup(packet["ipv4.dst"]), state)
    if packet["eth.type"] == IPV6 and packet.has("ipv6"):
        return forward(packet, V6, fib.lookup(packet["ipv6.dst"]), state)
    return TO_LINUX


def forward(packet, family, number, state):
    _, _, _, nearby, links, routes, _, hops = state
    way, link = routes[number], links[packet.port, family]
    if not way["mtu"] or not link["forwards"] or packet["eth.dst"] != link["mac"]:
        return TO_LINUX
    length = plain_ipv4_length(packet) if family == V4 else plain_ipv6_length(packet)
    if not 0 < length <= way["mtu"]:
        return TO_LINUX

    # Most packets pass from afar to afar by one known gateway, and their route says it all.
    mac, source, port = way["mac"], way["source"], way["port"]
    src_top, dst_top = tops(packet, family)
    if not mac or link["reverse"] or nearby[family, src_top] or nearby[family, dst_top]:
        hop = hops[examine(packet, family, number, state)]
        out = links[hop["port"], family]
        mac, source, port = hop["mac"], out["mac"], hop["port"]
        if not mac or length > out["mtu"]:
            return TO_LINUX
    elif not way["used"]:  # Written seldom, since the other queues' cores read it too.
        way["used"] = True

    if family == V4:
        packet["ipv4.ttl"] -= 1  # The checksum is patched.
    else:
        packet["ipv6.hop_limit"] -= 1
    packet["eth.dst"], packet["eth.src"] = mac, source
    if len(packet) > ETHERNET + length:  # Padding does not pass a router.
        packet.resize(ETHERNET + length)
    return packet.send(port)


def tops(packet, family):
    """The first 16 bits of the source and of the destination."""
    if family == V4:
        return packet["ipv4.src"] >> 16, packet["ipv4.dst"] >> 16
    return packet["ipv6.src"][0] >> 48, packet["ipv6.dst"][0] >> 48


def examine(packet, family, number, state):
    """The row of `hops` for any other packet, or 0."""
    if family == V4:
        return choose_hop(packet, V4, packet["ipv4.src"], packet["ipv4.dst"], number, state)
    return choose_hop(packet, V6, packet["ipv6.src"], packet["ipv6.dst"], number, state)


def choose_hop(packet, family, src, dst, number, state):
    fib, local, neighbours, nearby, links, routes, buckets, hops = state
    hop, link = routes[number]["hop"], links[packet.port, family]
    src_top, dst_top = tops(packet, family)
    if nearby[family, dst_top] and local.lookup(dst):
        return 0
    if hop == SEVERAL:
        hop = buckets[number, choose_bucket(packet, family, link["hashes_ports"], links[0, V4])]
    port = hops[hop]["port"]
    if hops[hop]["is_direct"]:  # The destination is itself the neighbour.
        hop = neighbours.lookup(dst)
    if nearby[family, src_top] or link["reverse"]:
        back = routes[fib.lookup(src)]
        is_martian = back["is_own"] or local.lookup(src) != 0
        is_filtered = link["reverse"] != 0 and link["reverse"] & back["ports"] == 0
        needs_redirect = port == packet.port and link["redirects"] and back["is_direct"]
        if is_martian or is_filtered or needs_redirect:
            return 0
    if not hops[hop]["used"]:
        hops[hop]["used"] = True
    return np.int64(hop) if hops[hop]["port"] == port else 0


def plain_ipv4_length(packet):
    """Its length; 0 if it is damaged, has options or expires here."""
    length = packet["ipv4.length"]
    if packet["ipv4.version"] != 4 or packet["ipv4.ihl"] != 5 or packet["ipv4.ttl"] <= 1:
        return 0
    # The checksum's arithmetic is modulo 0xFFFF, in which 32 bits count as their two halves do.
    total = word(packet, 22) + word(packet, 18) + word(packet, 14)  # So one check covers all.
    total += packet["ipv4.src"] + packet["ipv4.dst"]
    return length if total % 0xFFFF == 0 and 20 <= length <= len(packet) - ETHERNET else 0


def plain_ipv6_length(packet):
    """Likewise. Of the extension headers, a router reads only the hop-by-hop options."""
    length = 40 + packet["ipv6.length"]
    if packet["ipv6.version"] != 6 or packet["ipv6.next_header"] == HOP_BY_HOP:
        return 0
    return length if packet["ipv6.hop_limit"] > 1 and 40 < length <= len(packet) - ETHERNET else 0


def choose_bucket(packet, family, with_ports, first_link):
    """A hash of the flow, as fib_multipath_hash and rt6_multipath_hash define a flow."""
    if family == V4:
        addresses, size, end, protocol = 26, 8, 34, packet["ipv4.protocol"]
        is_whole = packet["ipv4.offset"] == 0 and packet["ipv4.flags"] & 1 == 0
        has_more = is_whole and len(packet) >= end + 28
        is_error = has_more and protocol == ICMP and packet[end] in (3, 5, 11, 12)
    else:
        addresses, size, end, protocol = 22, 32, 54, packet["ipv6.next_header"]
        is_whole = True  # or `protocol` is that of the fragment header
        is_error = protocol == ICMPV6 and len(packet) >= end + 48 and packet[end] < 128
    if is_error and not with_ports:  # It follows the flow that it quotes, whose end may be anycast.
        addresses += end + 8 - ETHERNET
    total = first_link["mac"] & 0xFFFFFF  # Or routers in a row would all choose alike.
    for at in range(addresses, addresses + size, 4):
        total += mix(word(packet, at))  # A sum is the same in both directions.
    if with_ports and is_whole and protocol in (TCP, UDP) and len(packet) >= end + 4:
        total += word(packet, end)
    return mix(total & 0xFFFFFFFF) * BUCKETS >> 32


def mix(value):
    """A product carries bits upwards only, so the high ones, such as a source port's, come down."""
    value = (value ^ value >> 16) * 0x2C1B3C6D & 0xFFFFFFFF
    return (value ^ value >> 15) * 0x297A2D39 & 0xFFFFFFFF


def word(packet, at):
    return packet[at + 3] | packet[at + 2] << 8 | packet[at + 1] << 16 | packet[at] << 24
