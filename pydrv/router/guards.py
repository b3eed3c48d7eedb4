"""Looks for all that makes Linux more than a plain router. Each reason is a phrase for the user."""

import ctypes
import errno
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from socket import AF_INET, AF_INET6, NETLINK_ROUTE
from typing import Any

from pyroute2.netlink import NETLINK_NETFILTER, NETLINK_XFRM
from pyroute2.netlink.nfnetlink.nftsocket import nft_chain_msg
from pyroute2.netlink.rtnl import RTM_GETQDISC, RTM_GETRULE
from pyroute2.netlink.rtnl.fibmsg import fibmsg

from pydrv.host.syscalls import libc
from pydrv.kernel.program import SYS_BPF
from pydrv.router.handler import V4, V6
from pydrv.router.netlink import HEADER, ask, attribute, attributes, decode

NFT_GETCHAIN, NFT_GETRULE, NFTA_RULE_TABLE, NFTA_RULE_CHAIN = 0xA04, 0xA07, 1, 2
NFT_FAMILIES = {1: (V4, V6), 2: (V4,), 5: (V4, V6), 10: (V6,)}  # inet, ip, netdev, ip6
NFPROTO_NETDEV, NF_ACCEPT, LOCAL_HOOKS = 5, 1, (1, 3)  # input, output
NFNL_HOOK_GET, HOOK_NUMBER, HOOK_FUNCTION, HOOK_MODULE = 0xC00, 1, 4, 5
FORWARDING_HOOKS = (0, 2, 4)  # prerouting, forward, postrouting
# These act by rules and services, which are looked for one by one.
KNOWN_MODULES = ("nf_", "nft_", "ip_tables", "ip6_tables", "ip_vs", "br_netfilter")
XFRM_GETPOLICY, XFRM_GETDEFAULT, XFRM_BLOCK = 0x15, 0x28, 1
XFRM_DIRECTION, XFRM_DIRECTIONS = HEADER.size + 160, 3  # in struct xfrm_userpolicy_info
BPF_PROG_QUERY, TCX_HOOKS = 16, (46, 47)
DEFAULT_RULES = [(0, 255), (32766, 254), (32767, 253)]  # priority, table
PLAIN_RULE = {"FRA_TABLE", "FRA_PRIORITY", "FRA_PROTOCOL", "FRA_SUPPRESS_PREFIXLEN"}


def setting(family: int, *path: str) -> int:
    """A sysctl. 0 if this kernel has none of that name."""
    return int(_read(Path("/proc/sys/net", "ipv4" if family == V4 else "ipv6", *path)) or 0)


def of_machine() -> Iterator[tuple[int, str]]:
    """Each family that Linux must forward itself on every port, and why."""
    yield from _nftables()
    for family, number, tables in (V4, AF_INET, "ip"), (V6, AF_INET6, "ip6"):
        if names := _read(Path(f"/proc/thread-self/net/{tables}_tables_names")).split():
            yield family, f"{tables}tables-legacy has the table {names[0]}"
        for owner in _foreign_hooks(number):
            yield family, f"{owner} has a netfilter hook (nft list hooks)"
        if _has_rules(number):
            yield family, "there are policy rules (ip rule)"
        if _has_ipsec():
            yield family, "there are IPsec policies (ip xfrm policy)"
        if len(_read(Path("/proc/thread-self/net/ip_vs")).splitlines()) > 3:  # its heading
            yield family, "there are IPVS services"
        if setting(family, "fib_multipath_hash_policy") > 1:
            yield family, "fib_multipath_hash_policy is above 1"
    if setting(V4, "ip_forward_use_pmtu"):
        yield V4, "ip_forward_use_pmtu is on"
    if not setting(V6, "conf/all/forwarding"):
        yield V6, "net.ipv6.conf.all.forwarding is 0"
    if setting(V6, "conf/all/proxy_ndp"):
        yield V6, "proxy_ndp is on"


def of_tap(tap: Any, links: list[Any]) -> Iterator[str]:
    """Why Linux must handle all that comes or goes there. It takes link messages."""
    index, name = tap["index"], tap.get("ifname")
    if tap.get("master"):
        yield "it belongs to a bridge, a bond or a VRF"
    if tap.get(("xdp", "xdp_prog_id")):
        yield "it has an XDP program"
    # A default qdisc has no handle.
    qdiscs = _dump(NETLINK_ROUTE, RTM_GETQDISC, bytes(20))
    owners = (struct.unpack_from("4xiI", message, HEADER.size) for message in qdiscs)
    if any(owner == index and handle for owner, handle in owners) or _has_tcx(index):
        yield f"it has a qdisc or a program of tc's (tc qdisc show dev {name})"
    for link in links:
        is_upper = link.get("link") == index and link.get("link_netnsid") is None
        # A VLAN's packets have a tag, and so go to Linux in any case.
        if is_upper and link.get(("linkinfo", "kind")) != "vlan":
            yield f"{link.get('ifname')} is stacked on it"


def _nftables() -> Iterator[tuple[int, str]]:
    """Chains on the path of a forwarded packet, unless they are empty and accept it."""
    for message in _dump(NETLINK_NETFILTER, NFT_GETCHAIN, bytes(4)):
        chain = decode(nft_chain_msg, message)
        family, table, name = chain["nfgen_family"], chain.get("table"), chain.get("name")
        hook = chain.get("NFTA_CHAIN_HOOK")
        if not hook or (family != NFPROTO_NETDEV and hook.get("NFTA_HOOK_HOOKNUM") in LOCAL_HOOKS):
            continue
        request = bytes([family, 0, 0, 0]) + attribute(NFTA_RULE_TABLE, f"{table}\0".encode())
        request += attribute(NFTA_RULE_CHAIN, f"{name}\0".encode())
        if chain.get("policy") != NF_ACCEPT or any(_dump(NETLINK_NETFILTER, NFT_GETRULE, request)):
            for each in NFT_FAMILIES.get(family, ()):
                yield each, f"the firewall has the chain {name} in the table {table}"


def _foreign_hooks(family: int) -> Iterator[str]:
    """Who else sees forwarded packets. Only a kernel with nfnetlink_hook tells."""
    for hook in FORWARDING_HOOKS if _lists_hooks() else ():
        for message in _hooks(family, hook):
            found = attributes(message[HEADER.size + 4 :])
            module = found.get(HOOK_MODULE, b"").rstrip(b"\0").decode()
            if found.get(HOOK_FUNCTION, b"").startswith(b"nf_hook_run_bpf"):
                yield "a BPF program"
            elif module and not module.startswith(KNOWN_MODULES):
                yield f"the module {module}"


def _hooks(family: int, hook: int) -> Iterator[bytes]:
    request = bytes([family, 0, 0, 0]) + attribute(HOOK_NUMBER, hook.to_bytes(4))
    return ask(NETLINK_NETFILTER, NFNL_HOOK_GET, request)


@cache
def _lists_hooks() -> bool:
    """Asked only once, since a kernel that cannot would run modprobe each time."""
    try:
        list(_hooks(AF_INET, 0))
    except OSError:
        return False
    return True


def _has_rules(family: int) -> bool:
    """Whether the rules are any but those that Linux starts with."""
    found = []
    for message in _dump(NETLINK_ROUTE, RTM_GETRULE, bytes([family]).ljust(12, b"\0")):
        rule = decode(fibmsg, message)
        if rule["family"] == family:
            selects = rule["tos"] or rule["flags"] or {a[0] for a in rule["attrs"]} - PLAIN_RULE
            suppresses = rule.get("FRA_SUPPRESS_PREFIXLEN") not in (None, 0xFFFFFFFF)
            if selects or suppresses or rule["action"] != 1:
                return True
            found.append((rule.get("FRA_PRIORITY") or 0, rule.get("FRA_TABLE")))
    return found not in (DEFAULT_RULES, DEFAULT_RULES[:2], [])  # [] if it was built without rules


def _has_ipsec() -> bool:
    policies = _dump(NETLINK_XFRM, XFRM_GETPOLICY, b"")
    if any(policy[XFRM_DIRECTION] < XFRM_DIRECTIONS for policy in policies):  # not a socket's own
        return True
    defaults = _dump(NETLINK_XFRM, XFRM_GETDEFAULT, bytes(4), 0)
    return any(XFRM_BLOCK in message[HEADER.size :][:XFRM_DIRECTIONS] for message in defaults)


def _has_tcx(index: int) -> bool:
    """Since Linux 6.6, tc's programs need no qdisc."""
    for hook in TCX_HOOKS:
        query = ctypes.create_string_buffer(struct.pack("II", index, hook), 64)
        if not libc.syscall(SYS_BPF, BPF_PROG_QUERY, query, len(query)) and any(query.raw[24:28]):
            return True
    return False


def _dump(protocol: int, kind: int, body: bytes, *flags: int) -> Iterator[bytes]:
    """Nothing, if the kernel was built without that part."""
    try:
        yield from ask(protocol, kind, body, *flags)
    except OSError as error:
        if error.errno not in (errno.EPROTONOSUPPORT, errno.EOPNOTSUPP, errno.EINVAL):
            raise


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""
