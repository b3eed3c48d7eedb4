"""Packets through a program's rings, on software NICs."""

import re
import signal
import sys
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from tests.exec import programs
from tests.exec.programs import DROP, PASS, TAKE_ALL, TX, adjust, assemble, if_byte, write
from tests.exec.traffic import endless
from tests.traffic import eventually, numbered

USE_SG = "flags=16"
NUMBER = 17  # where the lowest byte of a numbered frame's number is

# Has Linux send so many packets of a size, and waits until the tap has given them up.
SEND_FROM_LINUX = """
import re, socket, sys, time
size, count = map(int, sys.argv[1:])
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as out:
    out.bind(("eth9", 0))
    for n in range(count):
        out.send(bytes([n]) * size)
while int(re.search("eth9:(.*)", open("/proc/net/dev").read())[1].split()[9]) < count:
    time.sleep(0.02)
""".strip()


def flows(count):
    first = bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP() / UDP())
    return [(first[:26] + n.to_bytes(4, "big") + first[30:]).ljust(60, b"\0") for n in range(count)]


@pytest.mark.parametrize(
    "options",
    [
        "umem=private name=xsk_def_prog",
        "umem=heap edge=1 rx=8",
        "umem=pieces kick=0 ring=64 name=xsk_def_prog",
    ],
)
def test_a_static_program_that_waits_in_epoll_gets_every_packet(rig, echo, options):
    packets = numbered(2000) + numbered(300, size=1514)
    done = rig.run(rig.port(packets), echo, TAKE_ALL, "count=2300", *options.split())
    assert done.totals == {"eth9": {"received": 2300, "sent": 2300}}
    assert done.out == "ready\nrx_dropped=0 zero_copy=1\n"
    assert rig.sent() == packets


def test_packets_go_on_when_the_file_behind_the_umem_shrinks(rig, echo):
    packets, options = numbered(2000), (assemble(write(b"head")), "umem=pieces", "shrink=1")
    done = rig.run(rig.port(packets), echo, *options, "count=2000")
    assert done.totals == {"eth9": {"received": 2000, "sent": 2000}}
    assert rig.sent() == [b"head" + packet[4:] for packet in packets]
    assert done.err.count("UMEM has shrunk") == 1


def test_ports_and_queues_share_a_umem(rig, echo):
    packets = flows(2000)
    ports = rig.port(packets, "a"), rig.port(packets[:700], "b", "82576")
    options = "interfaces=a,b", "queues=2", "umem=shared", "count=2700"
    done = rig.run(*ports, "--queues=2", "--busy", "--filter=OFF", echo, *options)
    assert done.totals == {
        "a": {"received": 2000, "sent": 2000},
        "b": {"received": 700, "sent": 700},
    }
    assert (sorted(rig.sent("a")), sorted(rig.sent("b"))) == (packets, packets[:700])


def test_testpmd_forwards_every_packet(rig):
    packets = numbered(2000)  # No more than its Tx ring holds, or it would drop some itself.
    command = "dpdk-testpmd --no-huge -m 256 --no-pci --no-shconf --no-telemetry --lcores 0@0,1@0"
    command += " --vdev net_af_xdp0,iface=eth9 -- --total-num-mbufs 16384 --forward-mode macswap"
    command += " --stats-period 1 --no-flush-rx"
    process = rig.start(rig.port(packets), "--", "stdbuf", "-oL", *command.split())
    assert any(re.search(r"TX-packets: 2000\b", line) for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert rig.finish(process).totals == {"eth9": {"received": 2000, "sent": 2000}}
    assert rig.sent() == [packet[6:12] + packet[:6] + packet[12:] for packet in packets]


def test_each_verdict_is_carried_out_or_counted(rig, echo):
    # With more drops than the program has frames, so those must be lent again.
    verdicts = [if_byte(NUMBER, n, verdict) for n, verdict in enumerate([DROP, PASS, TX, 0])]
    packets = numbered(5) * 100
    options = assemble(*verdicts), "ring=64", "count=100"
    done = rig.run(rig.port(packets), echo, *options)
    drops = dict.fromkeys(["rx_xdp_drop", "rx_xdp_tx", "rx_xdp_aborted"], 100)
    rest = {"received": 100, "sent": 100, "to Linux": 100, "dropped": 300}
    assert done.totals == {"eth9": rest | drops}
    assert done.err.count("returns XDP_TX, which is not supported") == 1
    assert rig.sent() == packets[4::5]


def test_a_short_filter_is_not_taken_for_the_default_by_its_name(rig, echo):
    packets, every_other = numbered(2) * 200, assemble(if_byte(NUMBER, 0, DROP))
    done = rig.run(rig.port(packets), echo, every_other, "name=xsk_def_prog", "count=200")
    assert done.totals["eth9"]["rx_xdp_drop"] == 200


def test_the_filters_edits_reach_the_program(rig, echo):
    edits = adjust(programs.ADJUST_HEAD, -2), write(b"head"), adjust(programs.ADJUST_TAIL, -10)
    packets = numbered(50, size=100)
    assert rig.run(rig.port(packets), echo, assemble(*edits), "count=50").totals
    assert rig.sent() == [b"head" + packet[2:-10] for packet in packets]


def test_jumbo_packets_come_in_parts_only_to_a_program_that_asks(rig, echo):
    packets = [numbered(1, size)[0] for size in (9014, 60, 3000, 61)]
    port = rig.port(packets), "--mtu=9000"
    rig.run(*port, echo, assemble(write(b"head")), USE_SG, "count=4")
    assert rig.sent() == [b"head" + packet[4:] for packet in packets]

    done = rig.run(*port, echo, TAKE_ALL, "count=2")
    assert done.totals["eth9"] == {"received": 2, "sent": 2, "dropped": 2, "rx_too_long": 2}
    assert "rx_dropped=2" in done.out


def test_linux_answers_what_the_filter_passes_and_says_nothing_else(rig, echo):
    rig.namespace.run("echo 0 > /proc/sys/net/ipv6/conf/default/disable_ipv6")
    asker = "02:00:00:00:00:01"
    request = Ether(src=asker, dst="ff:ff:ff:ff:ff:ff")
    request /= ARP(hwsrc=asker, psrc="192.0.2.1", pdst="192.0.2.2")
    script = """
        ip address add 192.0.2.2/24 dev eth9; ip -brief address show eth9
        "$@"
        until awk '$1 == "eth9:" { exit !$11 }' /proc/net/dev; do sleep 0.02; done
    """
    program = echo, assemble(if_byte(13, 0x06, PASS)), "count=1"
    done = rig.run(rig.port([bytes(request), *numbered(1)]), "sh", "-ec", script, "sh", *program)
    assert done.totals["eth9"] == {"received": 1, "sent": 1, "to Linux": 1, "from Linux": 1}
    [reply] = [Ether(packet) for packet in rig.sent() if ARP in Ether(packet)]
    assert (reply.op, reply.dst, reply.hwsrc) == (2, asker, "02:70:79:00:00:01")
    assert "fe80" not in done.out


@pytest.mark.parametrize(("mtu", "size"), [(1500, 1514), (9000, 9014)])
def test_linux_shares_the_programs_queues_on_a_nic_with_none_to_spare(rig, echo, mtu, size):
    packets = [packet.ljust(size, b"x") for packet in flows(600)]
    port = rig.port(packets, chip="i211"), "--queues=2", f"--mtu={mtu}"
    script = f"""
        "$@" | {{ read ready; {sys.executable} -c "$0" {size} 200; echo sent; cat; }}
    """
    program = echo, TAKE_ALL, USE_SG, "queues=2", "count=600", "linger=1"
    process = rig.start(*port, "sh", "-ec", script, SEND_FROM_LINUX, *program)
    assert process.stdout.readline() == "sent\n"
    totals = rig.finish(process, "\n").totals["eth9"]
    assert totals == {"received": 600, "sent": 600, "from Linux": 200}
    assert sorted(rig.sent()) == sorted(packets + [bytes([n]) * size for n in range(200)])


def test_what_linux_sends_and_nobody_takes_is_counted(rig):
    script = SEND_FROM_LINUX.partition("while")[0]
    done = rig.run("--port=eth9=sim:i211", "--queues=2", sys.executable, "-c", script, 60, 5)
    assert done.totals == {"eth9": {"dropped": 5, "tx_linux_lost": 5}}


def test_closing_a_socket_ends_its_dma_before_the_call_returns(rig, echo):
    process = rig.start(rig.port(numbered(5)), echo, TAKE_ALL, "count=5", "close=1")
    assert "closed\n" in process.stdout
    assert "socket:" not in Path(f"/proc/{process.pid}/maps").read_text()  # the rings
    eventually(lambda: "pydrv-umem" not in Path(f"/proc/{process.pid}/maps").read_text())
    assert rig.finish(process, "\n").status == 0


@pytest.mark.parametrize(("chip", "unaligned"), [("82599", 0), ("82576", 1), ("i211", 1)])
def test_scribbling_on_the_rings_keeps_dma_inside_the_umem(rig, scribble, chip, unaligned):
    port = f"--port=eth9=sim:{chip},rx={endless(rig.folder, chip)},tx={rig.folder}/eth9.out"
    options = TAKE_ALL, "ring=16", "deliveries=200", f"unaligned={unaligned}"
    totals = rig.run(port, f"--queues={1 + (chip == 'i211')}", scribble, *options).totals["eth9"]
    assert min(totals["received"], totals["sent"], totals["tx_invalid"]) > 0
    assert not any(0xFE in packet for packet in rig.sent())
