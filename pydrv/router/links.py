"""What the handler may do on each port, by the state and the settings of its tap."""

import struct
from collections.abc import Callable
from contextlib import suppress
from socket import AF_INET, AF_INET6, NETLINK_ROUTE
from typing import Any, NamedTuple

from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_GETADDR, RTM_GETLINK, RTM_NEWADDR, RTM_SETLINK
from pyroute2.netlink.rtnl.ifinfmsg import IFF_LOWER_UP, IFF_RUNNING, IFF_UP, ifinfmsg

from pydrv.router import guards
from pydrv.router.guards import setting
from pydrv.router.handler import V4, V6
from pydrv.router.netlink import HEADER, ask, attribute, attributes, decode

FAMILIES = {V4: "IPv4", V6: "IPv6"}
WORKING = IFF_UP | IFF_RUNNING | IFF_LOWER_UP
STRICT, ANY_PORT = 1, 0xFFFFFFFF
IFINFOMSG = 16  # bytes
IFLA_MTU, IFLA_LINK, IFA_LOCAL = 4, 5, 2


class Link(NamedTuple):
    """A row of the handler's `links`."""

    mac: int = 0
    reverse: int = 0
    mtu: int = 0
    forwards: bool = False
    redirects: bool = False
    hashes_ports: bool = False


class Survey(NamedTuple):
    links: dict[tuple[int, int], Link]  # by socket and family
    reasons: list[str]  # why something is left to Linux
    # When one of these changes, routes go, die or come to life without a message.
    conditions: list[object]


def set_mac(tap: Any, mac: str) -> None:
    """Linux has made a link-local address of the tap's first, random MAC address, and would keep
    it. Hosts and BGP peers know a router by that address, so it must survive a restart."""
    old, tap.mac = tap.mac, mac
    if old == mac:
        return
    with suppress(OSError):  # It has no such address.
        for kind, flags, each in (RTM_DELADDR, 0, old), (RTM_NEWADDR, NLM_F_CREATE, mac):
            first, *rest = bytes.fromhex(each.replace(":", ""))
            eui64 = bytes([first ^ 2, *rest[:2], 0xFF, 0xFE, *rest[2:]])
            body = struct.pack("BB2xi", AF_INET6, 64, tap.ifindex)
            body += attribute(IFA_LOCAL, b"\xfe\x80".ljust(8, b"\0") + eui64)
            list(ask(NETLINK_ROUTE, kind, body, flags))


def survey(taps: dict[int, int], mtus: dict[int, int], say: Callable[[str], object]) -> Survey:
    # A firewall's new rule waits for this, and decoding is slow on a host with many interfaces.
    links = ask(NETLINK_ROUTE, RTM_GETLINK, bytes(IFINFOMSG))
    ours = [decode(ifinfmsg, each) for each in links if {_index(each), _lower(each)} & taps.keys()]
    addresses = ask(NETLINK_ROUTE, RTM_GETADDR, bytes([AF_INET]).ljust(8, b"\0"))
    numbered = {_index(each) for each in addresses}
    barred = dict(guards.of_machine())
    found = Survey(
        {(socket, family): Link() for socket in taps.values() for family in FAMILIES},
        [f"Linux gets all {FAMILIES[family]}: {why}" for family, why in barred.items()],
        [setting(V4, "nexthop_compat_mode")],
    )
    for index in taps.keys() - {link["index"] for link in ours}:
        found.reasons.append(f"Linux handles all of tap {taps[index] // 2}: it has moved away")
    for tap in (link for link in ours if link["index"] in taps):
        name, socket = tap.get("ifname"), taps[tap["index"]]
        if tap.get("mtu") > (largest_mtu := mtus[tap["index"]]):
            _set_mtu(tap["index"], largest_mtu)
            say(f"{name} is back at its port's MTU of {largest_mtu}: restart with --mtu for more")
        is_working = tap["flags"] & WORKING == WORKING
        objection = next(guards.of_tap(tap, ours), None)
        if objection or not is_working:
            found.reasons.append(f"Linux handles all of {name}: {objection or 'it is down'}")
        for family in FAMILIES:
            is_off = setting(family, "conf", name, "disable_ipv6")
            watched = WORKING if _larger(family, name, "ignore_routes_with_linkdown") else IFF_UP
            found.conditions.append((tap["flags"] & watched, is_off))
            if is_working and not (objection or is_off or family in barred):
                link = _link(tap, socket, family, tap["index"] in numbered, largest_mtu)
                found.links[socket, family] = link
                if not link.forwards:
                    why = f"net.{FAMILIES[family].lower()}.conf.{name}.forwarding is 0"
                    found.reasons.append(f"Linux gets all {FAMILIES[family]} from {name}: {why}")
    return found


def _index(message: bytes) -> int:
    """Of the interface in a message about a link or an address."""
    return int(struct.unpack_from("4xi", message, HEADER.size)[0])


def _set_mtu(index: int, mtu: int) -> None:
    """With a larger one, Linux would send what the port cannot, and tell no sender."""
    body = struct.pack("4xi8x", index) + attribute(IFLA_MTU, struct.pack("I", mtu))
    with suppress(OSError):  # The tap has just gone.
        list(ask(NETLINK_ROUTE, RTM_SETLINK, body, 0))


def _lower(message: bytes) -> int:
    """The index of the interface that this one is stacked on, or 0."""
    found = attributes(message[HEADER.size + IFINFOMSG :])
    return int(struct.unpack("i", found.get(IFLA_LINK, bytes(4)))[0])


def _link(tap: Any, socket: int, family: int, has_address: bool, largest_mtu: int) -> Link:
    name, mtu = tap.get("ifname"), min(tap.get("mtu"), largest_mtu)
    reverse = 0
    if rp_filter := _larger(family, name, "rp_filter"):  # Without an address, loose is strict.
        reverse = 1 << socket // 2 if rp_filter == STRICT or not has_address else ANY_PORT
    return Link(
        mac=int(tap.get("address").replace(":", ""), 16),
        reverse=reverse,
        mtu=mtu if family == V4 else min(mtu, setting(V6, "conf", name, "mtu")),
        forwards=bool(setting(family, "conf", name, "forwarding")),
        redirects=family == V6 or bool(_larger(family, name, "send_redirects")),
        hashes_ports=bool(setting(family, "fib_multipath_hash_policy")),
    )


def _larger(family: int, name: str, key: str) -> int:
    """Of a tap's own setting and that for all interfaces."""
    return max(setting(family, "conf", each, key) for each in (name, "all"))
