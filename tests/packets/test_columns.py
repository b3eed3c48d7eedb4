"""Columns, read and written, against scapy."""

import ipaddress
import itertools
import random

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

import pydrv
from pydrv import address
from tests.packets.frames import (
    ETHER,
    FIELDS,
    NAMES,
    awkward_frames,
    batch_of,
    column,
    contents,
    dissect,
    scattered,
    sound_frames,
)
from tests.test_captures import ETHERNET_CAPTURES, read_with_dpkt

V4 = bytes(ETHER / IP(src="10.0.0.1", dst="10.0.0.2", ttl=9) / UDP(sport=1, dport=2) / bytes(30))
V6 = bytes(ETHER / IPv6(src="2001:db8::1", dst="2001:db8::2") / TCP(sport=3, dport=4))
NEITHER = bytes(ETHER / ARP(hwsrc=ETHER.src, psrc="10.0.0.1"))


def assert_agrees(batch, names=FIELDS):
    expected = [dissect(frame) for frame in contents(batch)]
    for name in names:
        assert column(batch, name) == [values.get(name, 0) for values in expected], name
    for header in NAMES:
        has = [any(name.startswith(f"{header}.") for name in values) for values in expected]
        assert batch.has(header).tolist() == has, header


def assert_writes_agree(frames):
    """Fill every column that leaves the headers in place; scapy must find the same numbers."""
    rng, batch = random.Random(5), batch_of(frames)
    expected = [dict(dissect(frame)) for frame in frames]
    names = [n for n, field in FIELDS.items() if not field.steers and not n.endswith("checksum")]
    names = [n for n in names if n not in ("ipv4.tos", "arp.ptype", "arp.htype", "tcp.offset")]
    names = [n for n in names if not n.startswith("l4.")]
    for name in names:
        values = [rng.getrandbits(FIELDS[name].bits) for _ in frames]
        batch[name] = values
        for row, value in zip(expected, values, strict=True):
            if name in row:
                row[name] = value
    found = [dissect(frame) for frame in contents(batch)]
    for name in names:
        assert [row.get(name) for row in found] == [row.get(name) for row in expected], name


def test_generated_frames_read_as_in_scapy():
    batch = batch_of(sound_frames() + awkward_frames())
    assert_agrees(batch)
    assert all(batch[name].any() for name in FIELDS), "some column was never put to the test"


def test_generated_frames_are_written_as_scapy_reads_them():
    assert_writes_agree(sound_frames() + awkward_frames())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 6))
def test_many_more_generated_frames(seed):
    frames = sound_frames(400, seed) + awkward_frames(400, seed)
    assert_agrees(batch_of(frames))
    assert_writes_agree(frames)


@pytest.mark.parametrize("name", ETHERNET_CAPTURES)
def test_public_captures_agree_with_scapy(captures, name):
    frames = read_with_dpkt(captures / name)[1]
    assert_agrees(batch_of(frames))
    assert_writes_agree(frames)


@pytest.mark.parametrize("name", FIELDS)
def test_a_write_changes_its_own_bits_and_checksums_only(name):
    frames, field = sound_frames() + awkward_frames(), FIELDS[name]
    batch = batch_of(frames)
    had = [name in dissect(frame) for frame in frames]
    starts = batch.offset(name.partition(".")[0]).tolist()
    sums = zip(*(batch.offset(h) + at for h, at in CHECKSUMS.items()), strict=True)
    batch[name] = ones = (1 << field.bits) - 1
    for old, new, has, start, places in zip(
        frames, contents(batch), had, starts, sums, strict=True
    ):
        expected = int.from_bytes(old)
        if has and name == "ipv6.protocol":
            assert [b for a, b in zip(old, new, strict=True) if a != b] == [255]
            continue
        if has:
            expected |= ones << 8 * (len(old) - start) - field.start - field.bits
        changed = np.frombuffer(expected.to_bytes(len(old)), "u1") != np.frombuffer(new, "u1")
        allowed = {place + byte for place in places if place > 16 for byte in (0, 1)}
        assert set(np.flatnonzero(changed)) <= (allowed if has else set())


CHECKSUMS = {"ipv4": 10, "icmp": 2, "icmpv6": 2, "udp": 6, "tcp": 16}


@pytest.mark.parametrize("first", [1, 13, 23, 35, 41, 57, 200])
def test_headers_may_straddle_frames(first):
    frames = [frame.ljust(first + 1, b"\0") for frame in sound_frames() + awkward_frames()]
    whole, parts = batch_of(frames), scattered(frames, first)
    for name, field in sorted(FIELDS.items(), key=lambda item: item[1].steers):
        assert column(parts, name) == column(whole, name), name
        if not field.steers or name.endswith("length"):
            whole[name] = parts[name] = whole[name] ^ 1
    assert contents(parts) == contents(whole)


def test_a_packet_reads_the_same_whatever_else_is_in_its_batch():
    kinds = [
        bytes(link / ip / transport).ljust(80, b"\0")
        for link in (ETHER, ETHER / Dot1Q(vlan=5))
        for ip in (IP(id=7), IP(options=b"\1" * 4), IPv6(fl=9))
        for transport in (UDP(sport=1, dport=2), TCP(sport=3, dport=4))
    ]
    mixed = batch_of(kinds)
    names = [
        "eth.type",
        "vlan.id",
        "ipv4.id",
        "ipv6.dst",
        "ipv6.flow_label",
        "l4.dport",
        "tcp.sport",
    ]
    for rows in itertools.product(range(len(kinds)), repeat=2):
        pair = batch_of([kinds[row] for row in rows])
        for name in names:
            assert pair[name].tolist() == mixed[name][list(rows)].tolist()


def test_nothing_beyond_a_packet_is_read_or_written():
    rng = random.Random(3)
    frames = [bytearray(frame) for frame in (sound_frames() + awkward_frames()) * 4]
    for frame in frames:
        for _ in range(3):
            frame[rng.randrange(min(len(frame), 80))] = rng.choice([0, 6, 17, 43, 60, 0x4F, 255])
    results = []
    for filler in (0x00, 0x11):
        umem = pydrv.Umem(len(frames), 2048, hugepages=False)
        umem.data[:] = filler
        batch, inside = umem.batch(frames), np.zeros(umem.data.size, bool)
        for packet in batch:
            start = np.frombuffer(packet, "u1").ctypes.data - umem.data.ctypes.data
            inside[start : start + len(packet)] = True
        read = []
        for name in reversed(FIELDS):
            read.append(column(batch, name))
            batch[name] = batch[name] ^ 1
            batch.update_checksums()
        assert (umem.data[~inside] == filler).all()
        results.append((read, contents(batch)))
    assert results[0] == results[1]


@pytest.mark.parametrize("kind", [0x8100, 0x88A8, 0x9100, 0x9200, 0x9300])
def test_every_type_of_vlan_tag_is_passed(kind):
    tags = [kind.to_bytes(2) + number.to_bytes(2) for number in (5, 6)]
    batch = batch_of([V4[:12] + b"".join(tags[:count]) + V4[12:] for count in (1, 2)])
    found = [column(batch, name) for name in ("vlan.id", "vlan2.id", "udp.dport")]
    assert found == [[5, 5], [0, 6], [2, 2]]


def test_columns_are_native_read_only_copies():
    batch = batch_of([V4, NEITHER])
    ttl = batch["ipv4.ttl"]
    kinds = [batch[name].dtype for name in ("ipv4.ttl", "udp.dport", "ipv4.src", "eth.src")]
    assert kinds == [np.uint8, np.uint16, np.uint32, np.uint64]
    with pytest.raises(ValueError, match="read-only"):
        ttl[0] = 1
    batch["ipv4.ttl"] = ttl - 1
    assert (ttl.tolist(), batch["ipv4.ttl"].tolist()) == ([9, 0], [8, 0])
    assert (batch["rss.hash"] != 0).tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [
        ("ipv4.src", " 192.168.1.2", "192.168.1.2"),
        ("ipv4.src", ipaddress.ip_address("192.168.1.2"), "192.168.1.2"),
        ("ipv4.src", b"\xc0\xa8\x01\x02", "192.168.1.2"),
        ("ipv4.src", ["192.168.1.2", "0.0.0.0"], "192.168.1.2"),
        ("ipv4.src", np.array(["192.168.1.2", "0.0.0.0"]), "192.168.1.2"),
        ("ipv4.src", np.array([0xC0A80102, 0], ">u4"), "192.168.1.2"),
        ("ipv4.src", np.array([0xC0A80102, 7, -1, 7])[::2], "192.168.1.2"),
        ("ipv4.src", np.uint32(0xC0A80102), "192.168.1.2"),
        ("eth.dst", "AA:bb:CC:dd:EE:ff", "aa:bb:cc:dd:ee:ff"),
        ("eth.dst", "aa-bb-cc-dd-ee-ff", "aa:bb:cc:dd:ee:ff"),
        ("eth.dst", "aabb.ccdd.eeff", "aa:bb:cc:dd:ee:ff"),
        ("ipv6.dst", "FE80::1", "fe80::1"),
        ("ipv6.dst", ["::", "fe80::1"], "fe80::1"),
        ("ipv6.dst", address("fe80::1"), "fe80::1"),
    ],
)
def test_addresses_are_taken_as_people_write_them(name, value, meant):
    batch, row = batch_of([V4, V6]), int(name == "ipv6.dst")
    batch[name] = value
    layer = Ether(bytes(batch.packet(row)))[int(name != "eth.dst")]
    assert getattr(layer, name.partition(".")[2]) == meant
    assert np.all(batch[name][row] == address(meant))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ipv4.ttl", 256, "256 does not fit ipv4.ttl: use 0 to 255"),
        ("ipv4.ttl", -1, "use 0 to 255"),
        ("ipv4.ttl", np.array(300), "use 0 to 255"),
        ("ipv4.ttl", [1, 2, 1 << 70], "use 0 to 255"),
        ("ipv4.ttl", np.array([1, 2, -1], np.int8), r"-1 \(row 2\)"),
        ("ipv4.ecn", np.array([1, 1, 4], np.uint8), "use 0 to 3"),
        ("eth.src", np.array([1, 1, 1 << 48], np.uint64), "does not fit"),
        ("ipv4.ttl", np.array([1.0, 2.0, 3.5]), "whole numbers"),
        ("ipv4.ttl", "64", "whole numbers"),
        ("ipv4.ttl", None, "whole numbers"),
        ("ipv4.ttl", [1, 2], "one for each packet"),
        ("ipv4.ttl", np.ones((3, 1), int), "one for each packet"),
        ("ipv4.src", "10.0.0.256", "write it like '10.0.0.1'"),
        ("ipv4.src", ["10.0.0.1", "10.0.0.1", "::1"], "write it like '10.0.0.1'"),
        ("eth.src", "aa:bb:cc:dd:ee", "write it like 'aa:bb:cc:dd:ee:ff'"),
        ("ipv6.src", np.zeros((3, 16), np.uint8), r"shape \(rows, 2\)"),
        ("ipv6.src", np.zeros((2, 2), np.uint64), "one for each packet"),
        ("rss.hash", 1, "can only be read"),
    ],
)
def test_a_bad_value_changes_nothing(name, value, message):
    batch = batch_of([V4, V6, V4])
    with pytest.raises(pydrv.UsageError, match=message):
        batch[name] = value
    assert contents(batch) == [V4, V6, V4]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("ip.ttl", 'write "ipv4.ttl"'),
        ("IPv4.TTL", 'write "ipv4.ttl"'),
        ("ipv4.proto", 'write "ipv4.protocol"'),
        ("udp.dstport", 'write "udp.dport"'),
        ("ttl", 'write "ipv4.ttl"'),
        (0, r"write batch.packet\(i\)"),
        (np.ones(1, bool), r"batch.split\(mask\)"),
        (["ipv4.ttl"], 'write "ipv4.ttl"'),
        ("upd.sport", 'write "udp.sport"$'),
        ("tcp.port", 'write "tcp.[sd]port" or "tcp.[sd]port"$'),
        ("inner.ip.dest", 'write "inner.ipv4.dst"$'),
        ("vni", 'write "vxlan.vni"$'),
        ("timestamp", ": the headers are eth, vlan, "),
        ("igmp.type", ": the headers are eth, vlan, "),
        ("inner.vxlan.vni", ": the headers are eth, vlan, "),
        ("udp.payload", ": the columns of udp are sport, dport, length, checksum$"),
        ("udp", ": the columns of udp are sport, dport, length, checksum$"),
        ("fragment", r'write has\("fragment"\)'),
    ],
)
def test_a_mistyped_column_says_what_to_write(typed, advice):
    with pytest.raises(pydrv.UsageError, match=advice):
        batch_of([V4])[typed]


def test_other_mistakes_say_what_to_write():
    with pytest.raises(pydrv.UsageError, match='write "ipv4"'):
        batch_of([V4]).has("IP")
    with pytest.raises(pydrv.UsageError, match="'sctp': the headers are eth, "):
        batch_of([V4]).has("sctp")
    with pytest.raises(pydrv.UsageError, match=r"write it like 10\.0\.0\.1"):
        address("10.0.0")
    for mask in ([1, 0], [True], True, np.ones((2, 1), bool)):
        with pytest.raises(pydrv.UsageError, match="needs 2 booleans: compare one of its columns"):
            batch_of([V4, V6]).split(mask)


def test_a_batch_from_another_umem_is_refused_and_the_advice_works():
    with pydrv.open("sim:82599") as port:
        socket, batch = port.socket(pydrv.Umem(64, hugepages=False)), batch_of([V4, V6])
        with pytest.raises(pydrv.UsageError, match=r"copy.*socket\.umem\.batch\("):
            socket.send(batch)
        assert socket.send(socket.umem.batch(batch)) == 2


def test_the_parse_follows_every_kind_of_change():
    batch = batch_of([V4])
    assert batch.has("udp")[0]
    batch["ipv4.protocol"] = 6
    assert batch.has("tcp")[0]
    batch.set_window(23, b"\x11")
    assert batch.has("udp")[0]
    batch.resize(41)
    assert not batch.has("udp")[0]
    batch.resize(60)
    view = batch.packet(0)
    other = batch.split([True])
    assert other.has("udp")[0]
    view[12] = 0x99
    assert not other.has("ipv4")[0]


@pytest.mark.parametrize("mask", [[True] * 3, [False] * 3, [False, True, False]])
def test_split_moves_rows_with_their_columns(mask):
    batch = batch_of([V4, V6, NEITHER])
    ports, lengths, mask = batch["l4.dport"], batch.lengths, np.array(mask)
    chosen = batch.split(mask)
    for part, rows in ((chosen, mask), (batch, ~mask)):
        assert part["l4.dport"].tolist() == ports[rows].tolist()
        assert part.lengths.tolist() == lengths[rows].tolist()
    chosen.drop()
    assert chosen["l4.dport"].size == 0
    chosen["l4.dport"] = []
    assert batch.umem.audit()["application"] == len(batch)
