"""Each traffic command over real VFIO and on the kernel's driver, with Linux at the far end."""

import json
import re

import pytest

from tests.test_captures import random_packets, read_with_dpkt, write_capture

HEADER = bytes.fromhex("020000000002 020000000001 88b5")  # an EtherType for experiments

# On a busy host the guest can stand still for longer than gen waits for a packet.
PATIENT_GEN = """
    from pydrv.apps import generate, sending
    from pydrv.cli import main
    generate.ARRIVAL_PATIENCE = 60
    generate.await_completions = lambda sender: sending.await_completions(sender, 60)
    main()
"""


def gen(lab, arguments):
    return json.loads(lab.python(PATIENT_GEN, "gen", *arguments.split(), "--json").stdout)


@pytest.fixture(params=["vfio", "xdp"])
def port(request, igb):
    """The second port. The first, eth0, is cabled to it and stays the kernel's."""
    igb.run("sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1 net.ipv6.conf.eth1.disable_ipv6=1")
    igb.run("ip link set eth0 up promisc on")
    if request.param == "vfio":
        igb.run("pydrv bind 02:00.0")
    yield "02:00.0" if request.param == "vfio" else "xdp:eth1"
    igb.stop_jobs()
    igb.run("ip link set eth0 promisc off")
    igb.run("sysctl -qew net.ipv6.conf.eth0.disable_ipv6=0 net.ipv6.conf.eth1.disable_ipv6=0")


def test_replay_reaches_tcpdump_and_capture_takes_what_linux_sends(igb, port):
    packets = [HEADER + payload for payload in random_packets(179, 46, 1500)]
    sent, seen = write_capture(igb.folder / "in.pcap", packets), igb.folder / "seen.pcap"

    tcpdump = igb.start(f"exec tcpdump -Z root -i eth0 -B 8000 -c 179 -w {seen} ether proto 0x88b5")
    tcpdump.wait_for("listening")
    totals = json.loads(igb.run(f"pydrv replay {port} {sent} -r 500pps --json").stdout)
    tcpdump.wait()
    assert (totals["sent"], totals["ports"][0]["emulated"]) == (179, True)
    assert read_with_dpkt(seen)[1] == packets

    capture = igb.start(["pydrv", "capture", port, "-w", str(seen)])
    capture.wait_for(r"\(emulated\): rx")
    igb.wait_for_link("eth0")
    igb.python(f"""
        import socket
        from pydrv.captures import Reader
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        raw.bind(("eth0", 0))
        for packet in next(Reader("{sent}")).packets():
            raw.send(packet)
    """)
    assert "written: 179 packets" in capture.stop().stdout
    assert read_with_dpkt(seen)[1] == packets


def test_gen_gets_its_packets_back_from_xdpsock(igb, port):
    """xdpsock echoes on one port and gen measures on the other, the kernel's."""
    echo = igb.start(["pydrv", "xdpsock", "-i", port, "--l2fwd", "--zero-copy", "--poll"])
    echo.wait_for("l2fwd xdp-drv poll")
    totals = gen(igb, "xdp:eth0 --rx xdp:eth0 --size imix --flows 10 -r 200pps -c 200")
    assert (totals["sent"], totals["received"], totals["lost"]) == (200, 200, 0)
    assert totals["latency_us"]["min"] > 0
    report = echo.stop().stdout
    assert re.findall(r"^[rt]x +[\d,]+ +(\d+)", report, re.MULTILINE)[-2:] == ["200", "200"]


def test_gen_between_two_ports_that_pydrv_drives(lab):
    lab.run("pydrv bind 03:00.0 04:00.0")
    totals = gen(lab, "03:00.0 --rx 04:00.0 --size 64,1518,9018 -r 500pps -c 300")
    assert (totals["sent"], totals["received"], totals["lost"]) == (300, 300, 0)
