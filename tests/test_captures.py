"""Capture files in and out, checked against dpkt."""

import dataclasses
import gzip
import random
import resource
import subprocess
import sys
import tracemalloc

import dpkt
import numpy as np
import pytest

from pydrv.captures import Block, Reader, Writer
from pydrv.errors import SetupError, UsageError

ETHERNET_CAPTURES = {
    "GrePackets.cap": 28,
    "VlanPackets.pcap": 26,
    "IgmpPackets.pcap": 81,
    "ip4_fragments.pcap": 53,
    "ICMPv6_echos.cap": 10,
    "nanosecs_big_endian.pcap": 10,
    "dhcp.pcapng": 4,
}


def read_with_dpkt(path):
    """The times in seconds, and the packets."""
    with open(path, "rb") as file:
        rows = list(dpkt.pcap.UniversalReader(file))
    return [float(time) for time, _ in rows], [packet for _, packet in rows]


def read_packets(path):
    with Reader(path) as reader:
        return [packet for block in reader for packet in block.packets()], reader


def write_capture(path, packets, times=0):
    with Writer(path) as writer:
        writer.write(Block.of(packets, times))
    return path


def random_packets(count, shortest=60, longest=1514):
    rng = random.Random(count)
    return [rng.randbytes(rng.randint(shortest, longest)) for _ in range(count)]


@pytest.mark.parametrize("name", ETHERNET_CAPTURES)
def test_public_captures_read_as_dpkt_reads_them(captures, tmp_path, name):
    times, packets = read_with_dpkt(captures / name)
    assert len(packets) == ETHERNET_CAPTURES[name]
    (tmp_path / "zipped").write_bytes(gzip.compress((captures / name).read_bytes()))
    for path in captures / name, tmp_path / "zipped":
        with Reader(path) as reader:
            (block,) = reader
        assert block.packets() == packets
        assert block.times / 1e9 == pytest.approx(times, abs=1e-6, rel=0)
        assert not reader.warning


def test_many_blocks_survive_the_round_trip_to_the_nanosecond(tmp_path):
    packets = [*random_packets(9000, 0, 20), *random_packets(1000), bytes(200_000)]
    times = 1_700_000_000_999_999_000 + np.arange(len(packets))
    path = write_capture(tmp_path / "a.pcap", packets, times)
    assert read_with_dpkt(path)[1] == packets
    with Reader(path) as reader:
        blocks = list(reader)
    assert len(blocks) > 2
    assert [packet for block in blocks for packet in block.packets()] == packets
    assert np.array_equal(np.concatenate([block.times for block in blocks]), times)


@pytest.mark.parametrize("missing", [1, 100, 110])
def test_a_file_cut_short_gives_its_whole_packets_and_says_so(tmp_path, missing):
    packets = random_packets(5, 100, 100)
    path = write_capture(tmp_path / "a.pcap", packets)
    path.write_bytes(path.read_bytes()[:-missing])
    read, reader = read_packets(path)
    assert read == packets[:4]
    assert "cut short: its 4 whole packets" in reader.warning


def test_pcapng_and_gzip_cut_short(captures, tmp_path):
    path = tmp_path / "a"
    path.write_bytes((captures / "dhcp.pcapng").read_bytes()[:-10])
    read, reader = read_packets(path)
    assert (len(read), reader.cut_short) == (3, True)

    packets = random_packets(100, 100, 100)
    path.write_bytes(gzip.compress(write_capture(path, packets).read_bytes())[:-50])
    read, reader = read_packets(path)
    assert (read, reader.cut_short) == (packets[:99], True)


def test_a_damaged_file_is_an_error_after_its_good_packets(tmp_path):
    path = write_capture(tmp_path / "a.pcap", random_packets(3))
    path.write_bytes(path.read_bytes() + b"\xff" * 100)
    with Reader(path) as reader:
        assert len(next(reader)) == 3
        with pytest.raises(UsageError, match="past packet 3"):
            next(reader)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"Frame 1: 60 bytes on wire (480 bits)", "Give a pcap or pcapng file"),
        (b"\x1f\x8b and then no gzip at all", "Give a pcap or pcapng file"),
        (bytes(dpkt.pcap.FileHdr())[:20], "ends inside its header"),
    ],
)
def test_what_is_no_capture_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        Reader(tmp_path / "a")


@pytest.mark.parametrize("suffix", [".gz", ".XZ", ".bz2", ".zst"])
def test_plain_pcap_is_not_written_under_a_compressed_name(tmp_path, suffix):
    with pytest.raises(UsageError, match=f"leave out {suffix}"):
        Writer(tmp_path / f"a.pcap{suffix}")
    assert not list(tmp_path.iterdir())


def test_a_large_block_is_written_whole_without_a_second_copy(tmp_path):
    packets = random_packets(10_000)
    block = Block.of(packets, np.arange(len(packets)) * 10**9)
    with Writer(tmp_path / "a.pcap") as writer:
        tracemalloc.start()
        try:
            writer.write(block)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert read_with_dpkt(tmp_path / "a.pcap") == (list(range(len(packets))), packets)
    assert writer.packets == len(packets)
    assert peak < block.data.nbytes / 4


def test_a_waiting_file_is_replaced_by_an_empty_block_but_not_by_a_refused_one(tmp_path):
    (path := tmp_path / "a.pcap").write_bytes(b"earlier")
    block = Block.of([bytes(60)])
    with Writer(path, start=False) as writer:
        with pytest.raises(ValueError, match="dtype"):
            writer.write(dataclasses.replace(block, times=block.times + 0.5))
        assert path.read_bytes() == b"earlier"
        writer.write(block[:0])
    assert read_with_dpkt(path) == ([], [])


def test_a_file_that_cannot_grow_stays_readable(tmp_path):
    packets = random_packets(10, 100, 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Writer(tmp_path / "a.pcap") as writer, pytest.raises(SetupError, match="after 4 whole"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (24 + 4 * 116 + 50, limits[1]))
        try:
            writer.write(Block.of(packets))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_with_dpkt(tmp_path / "a.pcap")[1] == packets[:4]


def test_a_block_that_points_outside_its_data_is_not_written(tmp_path):
    block = Block.of([b"abc"])
    block.offsets[0] = 1
    with Writer(tmp_path / "a.pcap") as writer, pytest.raises(ValueError, match="outside"):
        writer.write(block)


def test_a_dash_is_standard_input_and_output(tmp_path):
    content = write_capture(tmp_path / "a.pcap", random_packets(200)).read_bytes()
    copy = "from pydrv.captures import *; list(map(Writer('-').write, Reader('-')))"
    piped = subprocess.check_output([sys.executable, "-c", copy], input=gzip.compress(content))
    assert piped == content
