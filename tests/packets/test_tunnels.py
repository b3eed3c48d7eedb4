"""One level of tunnel, against scapy and tshark."""

import random
import subprocess
from functools import cache

import numpy as np
import pytest
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt
from scapy.layers.l2 import GRE, GRE_PPTP, Dot1Q, Ether
from scapy.layers.ppp import PPPoE, PPPoED
from scapy.layers.vxlan import VXLAN

import pydrv
from pydrv._fast.packet import headers
from pydrv.packets import fields
from pydrv.packets.protocols import FIELDS as EVERY_FIELD
from pydrv.packets.protocols import HEADERS, OUTER_HEADERS, TUNNEL_FIELDS
from tests.packets.frames import (
    ETHER,
    FIELDS,
    awkward_frames,
    batch_of,
    column,
    contents,
    dissect,
    scattered,
    sound_frames,
)
from tests.packets.test_checksums import FREE, scramble
from tests.test_captures import read_with_dpkt, write_capture

V4 = ETHER / IP(src="192.0.2.1", dst="192.0.2.2")
V6 = ETHER / Dot1Q() / IPv6(src="fd00::1", dst="fd00::2") / IPv6ExtHdrDestOpt()
INSIDE = IP(src="10.0.0.1", dst="10.0.0.2") / UDP(sport=50000, dport=50001) / bytes(range(99))
OPTIONS = {"chksum_present": 1, "key_present": 1, "seqnum_present": 1}


def vxlan(outer, port=4789, **udp):
    """tshark goes by the lower of the two ports, so the source port is a high one."""
    return lambda frame: outer / UDP(sport=49152, dport=port, **udp) / VXLAN(flags=8, vni=7) / frame


def ip_in(outer):
    def wrap(packet, version):
        result = outer / packet
        setattr(
            result.lastlayer().underlayer, "proto" if IP in outer else "nh", {4: 4, 6: 41}[version]
        )
        return result

    return wrap


def by_version(version, four, six):
    return four if version == 4 else six


def gre(outer, **options):
    return lambda packet, version: (
        outer / GRE(proto=by_version(version, 0x0800, 0x86DD), **options) / packet
    )


def pptp(packet, version):
    """With the shortest PPP header, so that the packet lies at an odd place."""
    header = GRE_PPTP(seqnum_present=1, acknum_present=1, proto=0x880B)
    return V4 / header / (by_version(version, b"\x21", b"\x57") + packet)


def pppoe(packet, version):
    return ETHER / PPPoE(sessionid=3) / (by_version(version, b"\0\x21", b"\0\x57") + packet)


# scapy makes each tunnel, with its lengths and checksums, round bytes that it does not look into.
OF_FRAMES = {
    "vxlan": vxlan(V4),
    "vxlan6": vxlan(V6, 8472),
    "vxlan-unsummed": vxlan(V4, chksum=0),
    "bridged": lambda frame: V4 / GRE(proto=0x6558, **OPTIONS) / frame,
}
OF_PACKETS = {
    "gre": gre(V4),
    "gre-key": gre(V4, key_present=1),
    "gre6": gre(V6, **OPTIONS),
    "ipip": ip_in(V4),
    "ipip6": ip_in(V6),
    "pptp": pptp,
    "mpls": lambda packet, version: ETHER / MPLS(label=16, s=0) / MPLS(label=17, s=1) / packet,
    "pppoe": pppoe,
}
KINDS = [*OF_FRAMES, *OF_PACKETS]


def tunnelled(kind, frames):
    """`frames` in a tunnel, which takes only the IP packets if it carries no Ethernet."""
    if kind in OF_FRAMES:
        return [bytes(OF_FRAMES[kind](frame)) for frame in frames]
    return [bytes(OF_PACKETS[kind](*without_link(frame))) for frame in frames]


def without_link(frame):
    found = dissect(frame)
    start = 14 + 4 * ("vlan.id" in found) + 4 * ("vlan2.id" in found)
    return frame[start:], frame[start] >> 4


@cache
def every_kind(count=12):
    return [frame for kind in KINDS for frame in tunnelled(kind, sound_frames(count))]


def scramble_inside(batch, names=FREE):
    rng = random.Random(7)  # As scramble() does.
    for name in names:
        batch[f"inner.{name}"] = [rng.getrandbits(FIELDS[name].bits) for _ in range(len(batch))]
    return batch


@pytest.mark.parametrize("kind", KINDS)
def test_inner_columns_are_those_of_the_packet_inside(kind):
    frames = sound_frames(40) + (awkward_frames(40) if kind in OF_FRAMES else [])
    batch, bare = batch_of(tunnelled(kind, frames)), batch_of(frames)
    absent = () if kind in OF_FRAMES else ("eth", "vlan")
    for name in FIELDS:
        expected = [0 if name.startswith(absent) else dissect(f).get(name, 0) for f in frames]
        assert column(batch, f"inner.{name}") == expected, name
    for name in OUTER_HEADERS:
        has = bare.has(name) & (not name.startswith(absent))
        assert (batch.has(f"inner.{name}") == has).all(), name
        shift = batch.lengths.astype(int) - bare.lengths
        assert (batch.offset(f"inner.{name}") == (bare.offset(name) + shift) * has).all(), name


@pytest.mark.parametrize("kind", KINDS)
def test_inner_writes_keep_every_checksum_good(kind):
    frames = sound_frames(40)
    batch = scramble_inside(batch_of(tunnelled(kind, frames)))
    assert contents(batch) == tunnelled(kind, contents(scramble(batch_of(frames))))


@pytest.mark.parametrize("kind", ["vxlan", "bridged"])
@pytest.mark.parametrize("name", [name for name in FIELDS if name not in FREE])
def test_the_outer_checksum_follows_any_inner_field(kind, name):
    frames = sound_frames(12) + awkward_frames(12)[-6:]
    batch, bare = batch_of(tunnelled(kind, frames)), batch_of(frames)
    batch[f"inner.{name}"] = bare[name] = bare[name] ^ 1
    assert contents(batch) == tunnelled(kind, contents(bare))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", [None, 75])
def test_update_checksums_works_from_the_inside_out(kind, first):
    frames = tunnelled(kind, sound_frames(20))
    frames = [frame for frame in frames if len(frame) > 75]
    batch = scattered(frames, first) if first else batch_of(frames)
    for name in EVERY_FIELD:
        if name.endswith("checksum") and (name, kind) != ("udp.checksum", "vxlan-unsummed"):
            batch[name] = 0x1234
    assert not set(contents(batch)) & set(frames)
    batch.update_checksums()
    assert contents(batch) == frames


def own_headers(vni=1, key=2, seq=3, label=4, tc=5, ttl=6, session=7):
    return [
        V4 / UDP(sport=9, dport=4789) / VXLAN(flags=8, vni=vni) / ETHER / INSIDE,
        V4 / GRE(key=key, sequence_number=seq, **OPTIONS) / INSIDE,
        V6 / GRE(key_present=1, key=key) / INSIDE,
        V4 / GRE(seqnum_present=1, sequence_number=seq) / INSIDE,
        ETHER / Dot1Q() / MPLS(label=label, cos=tc, ttl=ttl, s=1) / INSIDE,
        ETHER / PPPoE(sessionid=session) / (b"\0\x21" + bytes(INSIDE)),
        ETHER / PPPoED(code=0xA7, sessionid=session),
        V4 / INSIDE,
        ETHER / INSIDE,
    ]


def test_a_tunnels_own_columns():
    batch = batch_of(own_headers())
    rows = {"vxlan": [0], "gre": [1, 2, 3], "mpls": [4], "pppoe": [5, 6], "ipip": [7]}
    assert {name: np.flatnonzero(batch.has(name)).tolist() for name in rows} == rows
    assert [batch.offset(name)[rows[name][0]] for name in rows] == [42, 34, 18, 14, 34]
    found = {
        f.name: {i: v for i, v in enumerate(column(batch, f.name)) if v} for f in TUNNEL_FIELDS
    }
    assert found == {
        "vxlan.flags": {0: 8},
        "vxlan.vni": {0: 1},
        "gre.protocol": {1: 0x800, 2: 0x800, 3: 0x800},
        "gre.checksum": {1: Ether(bytes(own_headers()[1]))[GRE].chksum},
        "gre.key": {1: 2, 2: 2},
        "gre.seq": {1: 3, 3: 3},
        "mpls.label": {4: 4},
        "mpls.tc": {4: 5},
        "mpls.bottom": {4: 1},
        "mpls.ttl": {4: 6},
        "pppoe.code": {6: 0xA7},
        "pppoe.session": {5: 7, 6: 7},
        "pppoe.length": {5: len(INSIDE) + 2},
        "pppoe.protocol": {5: 0x21},
    }
    new = {"vxlan.vni": 0xABCDEF, "gre.key": 0xFEDCBA98, "gre.seq": 1 << 31, "mpls.label": 0xFEDCB}
    new |= {"mpls.tc": 2, "mpls.ttl": 255, "pppoe.session": 0xBEEF}
    for name, value in new.items():
        batch[name] = value
    assert contents(batch) == [bytes(packet) for packet in own_headers(*new.values())]
    with pytest.raises(pydrv.UsageError, match=r"does not fit vxlan\.vni"):
        batch["vxlan.vni"] = np.full(len(batch), 1 << 24)


def test_what_only_looks_like_a_tunnel_is_not_entered():
    packets = [
        V4 / UDP(dport=4789) / VXLAN(flags=0) / bytes(ETHER / INSIDE),
        V4 / UDP(sport=4789, dport=9) / VXLAN(flags=8) / bytes(ETHER / INSIDE),
        V4 / UDP(dport=4789, len=8 + 8 + 14 + 19) / VXLAN(flags=8) / bytes(ETHER / INSIDE),
        ETHER / IP(src="1.1.1.1", len=20 + 4 + 19) / GRE() / INSIDE,
        ETHER / IP(src="1.1.1.1", frag=8, proto=4) / INSIDE,
        V4 / GRE(routing_present=1, proto=0x800) / bytes(INSIDE),
        ETHER / PPPoE(len=2 + 19) / (b"\0\x21" + bytes(INSIDE)),
        ETHER / MPLS(s=1) / (bytes(4) + bytes(INSIDE)),
    ]
    assert not batch_of(packets).has("inner.ipv4").any()


def test_a_tunnel_can_be_built_from_a_template():
    frames = sound_frames(8)
    for kind in "vxlan", "vxlan6", "bridged":
        batch = batch_of(frames)
        batch.push(OF_FRAMES[kind](b""))
        batch["ipv4.length"], batch["ipv6.length"] = batch.lengths - 14, batch.lengths - 58
        batch["udp.length"] = batch.lengths - batch.offset("udp")
        assert contents(batch) == tunnelled(kind, frames)


@pytest.mark.parametrize("kind", ["vxlan", "bridged"])
def test_the_first_fragment_of_a_tunnel(kind):
    def pieces(inside):
        return [bytes(piece) for piece in fragment(OF_FRAMES[kind](bytes(ETHER / inside)), 96)]

    spoilt, changed = INSIDE.copy(), INSIDE.copy()
    spoilt.chksum, changed.dst = 0x1234, "10.9.9.9"
    batch = batch_of(pieces(spoilt))
    batch.update_checksums()
    batch["inner.ipv4.dst"] = "10.9.9.9"
    assert len(batch) == 2 and contents(batch) == pieces(changed)


@pytest.mark.parametrize("first", [13, 45, 60, 91])
def test_a_tunnel_may_straddle_frames(first):
    frames = [frame.ljust(first + 1, b"\0") for frame in every_kind(3)]
    whole, parts = batch_of(frames), scattered(frames, first)
    assert (scattered(frames, first).offset("inner.l4") == whole.offset("inner.l4")).all()
    assert column(scattered(frames, first), "inner.l4.dport") == column(whole, "inner.l4.dport")
    assert contents(scramble_inside(parts)) == contents(scramble_inside(whole))


@pytest.mark.parametrize("seed", range(3))
def test_nothing_beyond_a_tunnel_is_read_or_written(seed):
    rng, frames, results = random.Random(seed), [], []
    for whole in every_kind() * 8:
        frame = bytearray(whole[: rng.randrange(14, 130)] if rng.random() < 0.7 else whole)
        for _ in range(rng.randrange(3)):
            frame[rng.randrange(12, len(frame))] = rng.choice([0, 1, 4, 6, 41, 47, 0xB0, 255])
        frames.append(frame)
    for filler in (0x00, 0x21, 0x45):
        umem = pydrv.Umem(len(frames), 2048, hugepages=False)
        umem.data[:] = filler
        batch, inside = umem.batch(frames), np.zeros(umem.data.size, bool)
        for packet in batch:
            start = np.frombuffer(packet, "u1").ctypes.data - umem.data.ctypes.data
            inside[start : start + len(packet)] = True
        read = [batch.offset(name).tolist() for name in HEADERS]
        for name in reversed(EVERY_FIELD):
            read.append(batch[name].tobytes())
            batch[name] = batch[name] ^ 1
            batch.update_checksums()
        assert (umem.data[~inside] == filler).all()
        results.append((read, contents(batch)))
    assert results[0] == results[1] == results[2]


def by_tshark(frames, folder, names):
    """For each frame and name, what tshark finds at every level."""
    command = ["tshark", "-n", "-r", write_capture(folder / "frames.pcap", frames), "-T", "fields"]
    command += [f"-o{protocol}.check_checksum:TRUE" for protocol in ("ip", "udp", "tcp")]
    command += ["-dudp.port==8472,vxlan", *(f"-e{name}" for name in names)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [[value.split(",") for value in line.split("\t")] for line in lines]


@pytest.mark.slow
def test_tshark_finds_the_inner_packets_and_every_checksum_good(tmp_path):
    batch = scramble_inside(batch_of(every_kind(40)), [n for n in FREE if "port" not in n])
    sums = [f"{name}.checksum.status" for name in ("ip", "udp", "tcp", "icmp", "icmpv6", "gre")]
    found = by_tshark(contents(batch), tmp_path, ["ip.ttl", "ipv6.hlim", *sums])
    hops = batch["inner.ipv4.ttl"] + batch["inner.ipv6.hop_limit"]
    for row, is_ipv6, expected in zip(found, batch.has("inner.ipv6"), hops, strict=True):
        assert int(row[int(is_ipv6)][-1]) == expected
        verdicts = {verdict for level in row[2:] for verdict in level}
        assert "1" in verdicts and verdicts <= {"", "1", "3"}  # good, or not present


@pytest.mark.slow
def test_tshark_agrees_on_a_public_capture_of_pptp(captures, tmp_path):
    batch = batch_of(read_with_dpkt(captures / "GrePackets.cap")[1])
    batch["inner.ipv4.src"] = "10.9.8.7"
    found = by_tshark(contents(batch), tmp_path, ["gre.proto", "ip.src", "ip.checksum.status"])
    assert batch.has("gre").tolist() == [row[0] != [""] for row in found]
    assert batch.has("inner.icmp").tolist() == [row[1][1:] == ["10.9.8.7"] for row in found]
    assert [row[2][1] for row in found if row[2][1:]] == ["1", "1"]


@pytest.mark.parametrize(
    ("name", "read", "written"),
    [
        ("eth.src", headers.LINK, headers.LINK),
        ("vlan.id", headers.NETWORK, headers.NETWORK),
        ("ipv4.ttl", headers.NETWORK, headers.NETWORK),
        ("ipv4.dst", headers.NETWORK, headers.TRANSPORT),
        ("ipv6.length", headers.NETWORK, headers.TRANSPORT),
        ("ipv6.protocol", headers.TRANSPORT, headers.TRANSPORT),
        ("inner.eth.src", headers.TRANSPORT, headers.TRANSPORT),
        ("vxlan.vni", headers.TRANSPORT, headers.TRANSPORT),
    ],
)
def test_how_far_a_field_needs_the_outer_packet_parsed(name, read, written):
    field = fields.find_field(name)
    assert (fields.depth(field, False), fields.depth(field, True)) == (read, written)
