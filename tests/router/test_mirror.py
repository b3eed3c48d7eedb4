"""The handler follows Linux's routes, neighbours and settings, and stands aside when it must."""

import ctypes
import os
import socket
import struct
from ipaddress import ip_address

import numpy as np
import pytest
from scapy.layers.inet import ICMP, IP, UDP, Ether
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6
from scapy.utils6 import in6_mactoifaceid

import pydrv
from pydrv.kernel.program import _bpf
from pydrv.router import guards, mirror, netlink, tables
from pydrv.router.handler import mix
from tests.network import Namespace
from tests.router.rig import mac, until

FAR4, FAR6 = "192.0.2.9", "2001:db8::9"
ROUTES = "ip route add 192.0.2.0/24 via 10.0.1.2; ip route add 2001:db8::/32 via fd00:1::2"
NFT = "nft 'add table {0} t; add chain {0} t c {{ type filter hook {1} priority 0; {2} }}; {3}'"
XFRM = "ip xfrm policy add src 198.51.100.0/24 dst 0.0.0.0/0 dir fwd action block"


def sysctl(key, value):
    return f"echo {value} > /proc/sys/net/{key}"


def switch(key, off, on):
    return sysctl(key, off), sysctl(key, on)


def nft(family, hook, policy="", rule="counter"):
    rule = rule and f"add rule {family} t c {rule}"
    return NFT.format(family, hook, policy, rule), "nft flush ruleset"


# What is done and undone, the families that Linux must then forward, and a word of the reason.
OBSTACLES = [
    (*switch("ipv4/ip_forward", 0, 1), "4", "pd0.forwarding is 0"),
    (*switch("ipv4/conf/pd0/forwarding", 0, 1), "4", "pd0.forwarding is 0"),
    (*switch("ipv4/conf/pd1/forwarding", 0, 1), "", "pd1.forwarding is 0"),
    (*switch("ipv6/conf/all/forwarding", 0, 1), "6", "all.forwarding is 0"),
    (*switch("ipv6/conf/all/proxy_ndp", 1, 0), "6", "proxy_ndp"),
    (*switch("ipv4/ip_forward_use_pmtu", 1, 0), "4", "use_pmtu"),
    (*switch("ipv4/fib_multipath_hash_policy", 2, 0), "4", "hash_policy"),
    (*nft("ip", "forward"), "4", "chain c"),
    (*nft("ip6", "postrouting"), "6", "chain c"),
    (*nft("inet", "prerouting", "policy drop;", ""), "46", "chain c"),
    (*nft("netdev", "ingress device pd0"), "46", "chain c"),
    (*nft("inet", "input"), "", None),
    (*nft("inet", "forward", rule=""), "", None),
    ("iptables-nft -A FORWARD -j DROP", "iptables-nft -F", "4", "chain FORWARD"),
    ("ip rule add from 10.0.0.2 prohibit", "ip rule del from 10.0.0.2", "4", "policy rules"),
    ("ip -6 rule del pref 32766", "ip -6 rule add pref 32766 table main", "6", "policy rules"),
    (XFRM, "ip xfrm policy flush", "46", "IPsec"),
    ("ip xfrm policy setdefault fwd block", "ip xfrm policy setdefault fwd accept", "46", "IPsec"),
    ("tc qdisc add dev pd0 ingress", "tc qdisc del dev pd0 ingress", "46", "qdisc"),
    ("tc qdisc add dev pd1 root pfifo", "tc qdisc del dev pd1 root", "46", "qdisc"),
    ("ip link add top link pd0 type macvlan", "ip link del top", "46", "top is stacked"),
    ("ip link add lan type bridge; ip link set pd0 master lan", "ip link del lan", "46", "bridge"),
    ("ip6tables-legacy -A FORWARD -j DROP", None, "6", "ip6tables-legacy"),
]


def paths(rig, **options):
    return [rig.path(FAR4, **options), rig.path(FAR6, **options)]


def test_what_makes_linux_more_than_a_router_is_noticed_and_named(rig):
    rig.do(ROUTES)
    for do, undo, families, word in OBSTACLES:
        assert paths(rig) == [(1, 2)] * 2 and not rig.mirror.reasons, do
        rig.said.clear()
        rig.do(do)
        assert paths(rig) == ["linux" if each in families else (1, 2) for each in "46"], do
        assert any(word in line for line in rig.said) if word else not rig.said, (do, rig.said)
        if undo:
            rig.do(undo)
            assert not word or "no longer" in rig.said[-1]


def test_an_xdp_program_on_a_tap_is_noticed(rig):
    rig.do(ROUTES)
    with pydrv.open("xdp:pd0,force,generic") as port:
        port.socket(pydrv.Umem())
        rig.settle()
        assert paths(rig) == ["linux"] * 2 and "XDP" in rig.said[-1]


def test_a_program_of_tcs_that_has_no_qdisc_is_noticed(rig):
    rig.do(ROUTES)
    returns_0, licence = bytes.fromhex("b700000000000000 9500000000000000"), b"MIT\0"
    code = ctypes.create_string_buffer(returns_0 + licence)
    at, load, attach, sched_cls, tcx_ingress = ctypes.addressof(code), 5, 8, 3, 46
    program = _bpf(load, struct.pack("IIQQ", sched_cls, 2, at, at + len(returns_0)))
    try:
        _bpf(attach, struct.pack("III", rig.router.taps[0].ifindex, program, tcx_ingress))
    except OSError:
        pytest.skip("tcx came with Linux 6.6")
    finally:
        os.close(program)
    rig.settle()
    assert paths(rig) == ["linux"] * 2 and "tc's" in rig.said[-1]


@pytest.mark.parametrize(
    ("function", "module", "owners"),
    [
        ("nf_hook_run_bpf", None, ["a BPF program"]),
        ("inspect", "wall", ["the module wall"]),
        ("nft_do_chain_inet", "nf_tables", []),
        ("apparmor_ip_postroute", None, []),
    ],
)
def test_other_netfilter_hooks_are_noticed(monkeypatch, function, module, owners):
    """Not every kernel has nfnetlink_hook, so this stands in for it."""
    message = bytes(20) + netlink.attribute(4, f"{function}\0".encode())
    message += netlink.attribute(5, f"{module}\0".encode()) if module else b""
    forward = 0xC00, b"\2\0\0\0" + netlink.attribute(1, b"\0\0\0\2")
    monkeypatch.setattr(guards, "ask", lambda _, *request: [message] * (request == forward))
    monkeypatch.setattr(guards, "_lists_hooks", lambda: True)
    monkeypatch.setattr(guards, "_read", lambda path: "")
    found = [why for family, why in guards.of_machine() if family == guards.V4]
    assert found == [f"{owner} has a netfilter hook (nft list hooks)" for owner in owners]


def test_a_tap_may_be_renamed_and_one_that_moves_away_is_named(rig):
    rig.namespace.run(f"""
        ip link set pd1 down; ip link set pd1 name wan.1; ip link set wan.1 up
        {rig.configuration(1).replace("pd1", "wan.1")}
        {ROUTES}; {sysctl("ipv4/conf/wan.1/forwarding", 0)}
    """)
    until(lambda: rig.mirror.step(next(rig._clock)) or "wan.1.forwarding" in str(rig.said))
    with Namespace() as other:
        rig.namespace.run(f"ip link set wan.1 netns {other.pid}")
        rig.mirror.step(next(rig._clock))
        assert "Linux handles all of tap 1: it has moved away" in rig.mirror.reasons


def test_a_taps_link_local_address_is_made_of_its_ports_mac_address(rig):
    wanted = ip_address(f"fe80::{in6_mactoifaceid(rig.ports[0].mac)}")
    listed = until(lambda: rig.do("ip -brief -6 address show dev pd0 scope link").split()[2:])
    assert listed == [f"{wanted}/64"]


def test_a_tap_cannot_have_a_larger_mtu_than_its_port(rig):
    rig.do("ip link set pd1 mtu 9000")
    assert rig.namespace.describe("pd1")["mtu"] == 1500 and "--mtu" in rig.said[-1]


def test_each_change_of_a_route_is_followed(rig):
    for far, wide, narrow, via in (
        (FAR4, "192.0.0.0/8", "192.0.2.0/24", "10.0.{}.{}".format),
        (FAR6, "2001::/16", "2001:db8::/32", "fd00:{}::{}".format),
    ):
        dumps = rig.mirror.dumps
        for command, path in [
            (f"add {wide} via {via(2, 3)}", (2, 3)),
            (f"add {narrow} via {via(1, 2)} metric 20", (1, 2)),
            (f"add {narrow} via {via(1, 3)} metric 30", (1, 2)),
            (f"add {narrow} via {via(2, 2)} metric 10", (2, 2)),
            (f"replace blackhole {narrow} metric 10", "linux"),
            (f"del {narrow} metric 10", (1, 2)),
            (f"replace {narrow} via inet6 fe80::3 dev pd2 metric 20", (2, 3)),
            (f"add {narrow} via {via(1, 2)} table 7", (2, 3)),
            (f"replace {narrow} dev lo metric 20", "linux"),
            (f"del {narrow} metric 20", (1, 3)),
            (f"add local {wide} dev lo", "linux"),
            (f"del local {wide} dev lo", (1, 3)),
            (f"del {narrow}", (2, 3)),
            (f"del {wide}", "linux"),
        ]:
            rig.do(f"ip route {command}")
            assert rig.path(far) == path, command
        assert rig.mirror.dumps == dumps


def test_routes_of_one_metric_and_for_some_packets_only(rig):
    rig.do(ROUTES)
    for command, far, path in [
        ("append 192.0.2.0/24 via 10.0.2.2", FAR4, (1, 2)),
        ("prepend 192.0.2.0/24 via 10.0.2.3", FAR4, (2, 3)),
        ("del 192.0.2.0/24 via 10.0.2.3", FAR4, (1, 2)),
        ("del 192.0.2.0/24 via 10.0.1.2", FAR4, (2, 2)),
        ("add 192.0.2.0/24 tos 0x10 via 10.0.1.3 metric 9", FAR4, "linux"),
        ("del 192.0.2.0/24 tos 0x10", FAR4, (2, 2)),
        ("append 2001:db8::/32 via fd00:2::2", "2001:db9::", "linux"),
        ("del 2001:db8::/32 via fd00:1::2", FAR6, (2, 2)),
        ("add 2001:db8::/48 via fd00:1::3 expires 1000", FAR6, "linux"),
    ]:
        rig.do(f"ip route {command}")
        assert rig.path(far) == path, command


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ("via 10.0.1.2", "ip link set pd1 down; ip link set pd1 up; {again}"),
        ("via 10.0.1.2", "ip address del 10.0.1.1/24 dev pd1; {again}"),
        ("via 10.0.1.2 src 10.9.9.9", "ip address del 10.9.9.9/32 dev lo"),
        ("nhid 1", "ip nexthop del id 1"),
        ("dev other", "ip link del other"),
    ],
)
def test_a_route_that_goes_without_a_message(rig, route, cause):
    rig.do(f"""
        ip address add 10.9.9.9/32 dev lo
        ip link add other up type bridge
        ip nexthop add id 1 via 10.0.1.2 dev pd1
        ip route add default via 10.0.2.3
        ip route add 192.0.2.0/24 {route}
    """)
    assert rig.path(FAR4) == ("linux" if "other" in route else (1, 2))
    rig.do(cause.format(again=rig.configuration(1).strip()))
    assert rig.path(FAR4) == (2, 3)


def test_a_spare_route_that_goes_without_a_message(rig):
    rig.do(f"""
        {ROUTES}; ip nexthop add id 1 via 10.0.2.2 dev pd2
        ip route add 192.0.2.0/24 nhid 1 metric 9
    """)
    rig.do("ip nexthop del id 1; ip route del 192.0.2.0/24")
    assert rig.path(FAR4) == "linux"


def test_a_nexthop_object_changes_its_routes(rig):
    rig.do("""
        ip nexthop add id 1 via 10.0.1.2 dev pd1
        ip nexthop add id 2 via 10.0.2.2 dev pd2
        ip nexthop add id 3 group 1/2
        ip route add 192.0.2.0/24 nhid 3
    """)
    assert {rig.path(f"192.0.2.{n}") for n in range(24)} == {(1, 2), (2, 2)}
    rig.do("ip nexthop del id 1; ip nexthop replace id 2 via 10.0.2.3 dev pd2")
    assert {rig.path(f"192.0.2.{n}") for n in range(24)} == {(2, 3)}


def test_a_lost_carrier_moves_traffic_to_the_next_route(rig):
    rig.do(f"""
        {ROUTES}; ip route add default via 10.0.2.3; ip route add ::/0 via fd00:2::3
        {sysctl("ipv4/conf/all/ignore_routes_with_linkdown", 1)}
        {sysctl("ipv6/conf/all/ignore_routes_with_linkdown", 1)}
    """)
    for carrier, path in (False, (2, 3)), (True, (1, 2)):
        rig.router.taps[1].carrier = carrier
        until(lambda: ("linkdown" in rig.do("ip route; ip -6 route")) != carrier)  # noqa: B023
        until(lambda: rig.do(rig.configuration(1)) or paths(rig) == [path] * 2)  # noqa: B023


def test_a_lost_carrier_takes_nexthop_objects_and_otherwise_disturbs_no_route(rig):
    rig.do(f"{ROUTES}; ip nexthop add id 1 via 10.0.1.3 dev pd1; ip route add default via 10.0.2.3")
    dumps = rig.mirror.dumps
    rig.router.taps[2].carrier = False
    until(lambda: "linkdown" in rig.do("ip route"))
    assert paths(rig) == [(1, 2)] * 2 and rig.path("172.16.0.1") == "linux"
    assert rig.mirror.dumps == dumps
    rig.router.taps[2].carrier = True
    rig.do("ip route add 172.16.0.0/12 nhid 1")
    rig.router.taps[1].carrier = False
    until(lambda: "nhid" not in rig.do("ip route"))
    until(lambda: rig.do(rig.configuration(2)) or rig.path("172.16.0.1") == (2, 3))


def test_an_overrun_is_made_good_and_linux_forwards_meanwhile(rig):
    rig.do(ROUTES)
    rig.mirror._news.setsockopt(socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, 4096)
    rig.mirror._last_dump = float("inf")
    rig.namespace.run("""
        for n in $(seq 200); do echo route add 172.16.$n.0/24 via 10.0.2.2; done | ip -batch -
        ip route del 192.0.2.0/24
    """)
    rig.mirror.step(0)
    assert paths(rig) == ["linux"] * 2
    rig.mirror._last_dump = 0
    rig.settle()
    assert paths(rig) == ["linux", (1, 2)] and rig.path("172.16.200.1") == (2, 2)


def during_the_next_dump(rig, monkeypatch, family, alter):
    """`alter` gets Linux's messages, and gives those that the mirror is to see."""
    ask, pending = netlink.ask, [alter]

    def asking(protocol, kind, body, *flags):
        answer = ask(protocol, kind, body, *flags)
        is_it = pending and kind == mirror.rtnl.RTM_GETROUTE and body[0] == family
        return pending.pop()([*answer]) if is_it else answer

    monkeypatch.setattr(netlink, "ask", asking)
    monkeypatch.setattr(mirror, "SLICE", 2)
    rig.mirror._wants_dump = True
    rig.mirror.step(next(rig._clock))
    assert not pending


def test_news_does_not_wait_for_the_end_of_a_dump(rig, monkeypatch):
    def alter(messages):
        rig.namespace.run("ip route replace blackhole 192.0.2.0/24")
        yield from messages[:3]
        assert paths(rig) == ["linux", (1, 2)]
        rig.namespace.run(nft("ip6", "forward")[0])
        yield from messages[3:]
        assert paths(rig) == ["linux"] * 2

    rig.do(ROUTES)
    during_the_next_dump(rig, monkeypatch, socket.AF_INET, alter)
    assert paths(rig) == ["linux"] * 2 and rig.path("10.0.1.2") == (1, 2)


@pytest.mark.parametrize("was_known", [True, False])
def test_a_route_that_a_dump_skips_is_not_served_by_a_wider_one(rig, monkeypatch, was_known):
    def alter(messages):
        rig.namespace.run("ip route del 2001:db7::/32")
        return [m for m in messages if mirror.parse(m)[1] != mirror.prefix_of("2001:db8::/48")]

    rig.do(f"{ROUTES}; ip route add 2001:db7::/32 via fd00:1::2")
    if not was_known:
        rig.mirror._pause()
    rig.namespace.run("ip route add blackhole 2001:db8::/48")
    during_the_next_dump(rig, monkeypatch, socket.AF_INET6, alter)
    assert paths(rig) == [(1, 2), "linux"]
    assert rig.path("2001:db8:1::1") == ((1, 2) if was_known else "linux")
    rig.settle()
    assert rig.path(FAR6) == "linux" and rig.path("2001:db8:1::1") == (1, 2)


def test_linux_forwards_while_the_mirror_is_far_behind_the_news(rig, monkeypatch):
    rig.do(ROUTES)
    monkeypatch.setattr(mirror, "AT_ONCE", 50)
    rig.namespace.run("""
        for n in $(seq 200); do echo route add 172.16.$n.0/24 via 10.0.2.2; done | ip -batch -
        ip route replace blackhole 192.0.2.0/24
    """)
    rig.mirror.step(0)
    assert paths(rig) == ["linux"] * 2
    rig.settle()
    assert paths(rig) == ["linux", (1, 2)]


def test_a_firewall_is_noticed_at_once_however_lately_it_was_looked_for(rig):
    rig.do(ROUTES)
    rig.namespace.run(nft("inet", "forward")[0])
    rig.mirror.step(0)
    assert paths(rig) == ["linux"] * 2


def test_rows_are_used_again_and_linux_takes_what_does_not_fit(rig):
    spare = len(rig.mirror.tables._free_rows)
    batch = "for n in $(seq {}); do echo route {} 2001:db8:$n::/48 via fd00:1::2 metric $n; done"
    rig.do(f"ip route add ::/0 via fd00:2::3; {batch.format(spare + 9, 'add')} | ip -batch -")
    last = f"2001:db8:{spare + 9}::1"
    assert rig.path("2001:db8:1::1") == (1, 2) and rig.path(last) == "linux"
    assert f"{tables.ROWS - 2:,}" in rig.do("true") + rig.said[-1]
    rig.do(f"{batch.format(100, 'del')} | ip -batch -")
    until(lambda: rig.do("true") or rig.path(last) == (1, 2))


def test_neighbours_are_followed_and_kept_fresh(rig):
    rig.do(ROUTES)
    for gateway, far in ("10.0.1.2", FAR4), ("fd00:1::2", FAR6):
        rig.do(f"ip neighbour replace {gateway} dev pd1 lladdr {mac(1, 7)} nud stale")
        assert "STALE" in rig.do(f"ip neighbour show {gateway}")
        assert rig.path(far) == rig.path(gateway) == (1, 7)
        rig.settle()
        assert "STALE" not in rig.namespace.run(f"ip neighbour show {gateway}")
        rig.do(f"ip neighbour del {gateway} dev pd1")
        assert rig.path(far) == rig.path(gateway) == "linux"
    assert rig.path("10.0.2.2") == (2, 2)
    rig.settle()
    assert "PERMANENT" in rig.namespace.run("ip neighbour show 10.0.2.2")


def test_the_taps_address_and_mtu_are_followed(rig):
    rig.do(f"{ROUTES}; ip link set pd1 mtu 1400; {sysctl('ipv6/conf/pd1/mtu', 1300)}")
    for far, mtu in (FAR4, 1400), (FAR6, 1300):
        packet = rig.packet(far)
        frames = [packet / bytes(14 + mtu + more - len(packet)) for more in (0, 1)]
        assert [rig.offer([frame])[1] for frame in frames] == [0, 1]
    rig.do("ip link set pd0 address 02:00:00:00:00:99")
    packet = rig.packet(FAR4)
    assert rig.offer([packet])[1] == 1
    packet.dst = "02:00:00:00:00:99"
    assert rig.offer([packet])[1] == 0


def test_source_ports_that_count_up_are_shared_evenly_whatever_the_salt():
    salts = np.random.default_rng(1).integers(0, 1 << 32, (10_000, 1))
    hashes = mix(salts + (np.arange(400) << 16) & 0xFFFFFFFF)
    assert abs((hashes < 1 << 30).sum(axis=1) - 100).max() < 45


@pytest.mark.parametrize("version", [4, 6])
def test_several_paths_share_flows_by_weight(rig, version):
    far, via = (FAR4, "10.0.{}.2".format) if version == 4 else (FAR6, "fd00:{}::2".format)
    rig.do(f"ip route add {far} nexthop via {via(1)} nexthop via {via(2)} weight 3")

    def exits(frames):
        left, to_linux = rig.offer(frames)
        assert not to_linux
        return [port for port, frame in left if frame.endswith(b"test")]

    one, at = bytes(rig.packet(far)), 34 if version == 4 else 54
    by_port = [one[:at] + n.to_bytes(2) + one[at + 2 :] for n in range(400)]
    sources = [f"172.16.0.{n}" if version == 4 else f"2001:db9::{n}" for n in range(200)]
    assert len(set(exits(by_port))) == 1
    # The hash is salted with a MAC address that varies, so these allow six standard deviations.
    assert 12 < exits([rig.packet(far, source) for source in sources]).count(1) < 88
    ether = Ether(src=mac(0, 2), dst=rig.ports[0].mac)
    for source in sources[:12]:  # An error about a reply takes the way of the request.
        if version == 4:
            error = IP(src="172.17.0.1", dst=far) / ICMP(type=3) / IP(src=far, dst=source)
        else:
            error = IPv6(src="2001:dba::1", dst=far) / ICMPv6PacketTooBig()
            error /= IPv6(src=far, dst=source)
        assert len(set(exits([rig.packet(far, source), ether / error / UDP() / b"test"]))) == 1
    rig.do(sysctl(f"ipv{version}/fib_multipath_hash_policy", 1))
    assert 47 < exits(by_port).count(1) < 153
