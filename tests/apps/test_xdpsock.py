"""xdpsock's command lines, packets and report."""

import re
import time

import dpkt
import pytest

from tests.network import Namespace
from tests.test_captures import random_packets, read_with_dpkt, write_capture


@pytest.fixture
def transmit(command, tmp_path):
    """Runs txonly, and returns its outcome and what left."""

    def run(options):
        outcome = command("xdpsock", "-i", f"sim:82599,tx={tmp_path}/out", "-t", *options.split())
        assert outcome.status == 0
        return outcome, read_with_dpkt(tmp_path / "out")[1]

    return run


def last_count(report, label):
    return int(re.findall(rf"^{label} +\d+ +(\d+)", report, re.MULTILINE)[-1])


def test_the_report_has_the_originals_columns(transmit):
    outcome, _ = transmit("-C 5000 -x -p")
    lines = outcome.out.splitlines()[-11:]
    assert lines[:2] == ["", " sock0@sim:82599:0 txonly xdp-drv poll() "]
    assert re.fullmatch(r" {19}pps {12}pkts {11}\d+\.\d\d *", lines[2])
    assert lines[3] == "rx                 0              0             "
    assert re.fullmatch(r"tx {17}[\d ]{15}5000 {10}", lines[4])
    assert [line[:18].strip() for line in lines[5:]] == [
        *("rx dropped", "rx invalid", "tx invalid"),
        *("rx queue full", "fill ring empty", "tx ring empty"),
    ]
    assert "simulated" in outcome.err


@pytest.mark.parametrize("options", ["", "-b 1", "-u -f 3000", "-f2048 -zN", "-q 3", "-M"])
def test_the_default_packet_is_the_originals(transmit, options):
    _, frames = transmit(f"-C 4500 {options}")
    udp = dpkt.udp.UDP(sport=4096, dport=4096, ulen=26, data=(b"\x12\x34\x56\x78" * 5)[:18])
    ip = dpkt.ip.IP(src=b"\n\n\n\x10", dst=b"\n\n\n\x20", p=17, data=udp)
    assert frames == [bytes.fromhex("3cfdfe9e7f71 ecb1d7983ac0 0800") + bytes(ip)] * 4500


def test_packet_options(transmit):
    _, frames = transmit(
        "-C 100 -s 101 -V -J 7 -K 5 -P AB -G 2:0:0:0:0:A -H 02-00-00-00-00-0B -y -w realtime"
    )
    assert frames[0][:18] == bytes.fromhex("02000000000a 02000000000b 8100 a007 0800")
    assert {len(frame) for frame in frames} == {97}
    words = [[int.from_bytes(frame[at : at + 4]) for at in range(46, 66, 4)] for frame in frames]
    for number, (magic, sequence, seconds, microseconds, pattern) in enumerate(words):
        assert (magic, sequence, pattern) == (0xBE9BE955, number, 0xAB)
        assert abs(seconds - time.time()) < 600 and microseconds < 10**6


def test_frags_counts_the_parts_of_jumbo_frames(transmit):
    outcome, frames = transmit("-C 10 -F -s 9000")
    assert [len(frame) for frame in frames] == [8996] * 10
    assert outcome.out.splitlines()[-1].split()[2::2] == ["10", "30"]


def test_a_tx_cycle_sends_a_batch_each_period(transmit):
    outcome, _ = transmit("-C 40 -b 4 -T 1000 -a")
    period, least, mean, most, cycles = map(int, outcome.out.splitlines()[-1].split()[2:])
    assert (period, cycles) == (1_000_000, 10)
    assert least <= mean <= most


@pytest.mark.parametrize(("mode", "sent"), [("-r", 0), ("-l", 3000), ("-lp", 3000)])
def test_rxdrop_and_l2fwd(command, tmp_path, mode, sent):
    packets = random_packets(3000, longest=100)
    port = f"sim:82576,rx={write_capture(tmp_path / 'in', packets)},tx={tmp_path}/out"
    report = command("xdpsock", "-i", port, mode).out
    assert (last_count(report, "rx"), last_count(report, "tx")) == (3000, sent)
    swapped = [packet[6:12] + packet[:6] + packet[12:] for packet in packets]
    assert read_with_dpkt(tmp_path / "out")[1] == swapped[:sent]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        *((option, "pydrv drives sim:82599 itself") for option in ["-S", "-c", "-m", "-B", "-a"]),
        ("-I eth0", "has no interrupt"),
        ("-R", "control process"),
        ("-t -l", "give one"),
        ("-z -c", "contradict"),
        ("-U 5", "--policy FIFO"),
        ("-t -V -y", "66 or more"),
        ("-t -G 02:00", "no MAC address"),
        ("-t -P xyz", "no pattern"),
        ("-f 3000", "unaligned"),
    ],
)
def test_an_option_without_meaning_is_refused_with_the_reason(command, options, reason):
    assert reason in command("xdpsock", "-i", "sim:82599", "-d", 1, *options.split()).status


def test_an_option_of_another_mode_is_pointed_out(command):
    outcome = command("xdpsock", "-i", "sim:82599", "-r", "-s", 100, "-d", "1ms", "-Q")
    assert "--tx-pkt-size does nothing without --txonly" in outcome.err
    assert (outcome.status, outcome.out) == (0, "")


def test_a_bare_interface_is_the_kernels(command):
    with Namespace() as namespace, namespace.entered():
        namespace.veth("near", "far")
        report = command("xdpsock", "-i", "near", "-t", "-S", "-C", 100, "-a").out
    assert " sock0@near:0 txonly xdp-skb \n" in report
    assert last_count(report, "tx") == 100
    assert last_count(report, "tx wakeup sendtos") > 0
