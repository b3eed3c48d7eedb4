"""Debian's own AF_XDP programs under `pydrv exec`. Their peers are on the kernel's driver."""

import json
import re

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from pydrv.captures import Block, Writer
from tests.exec import programs
from tests.exec.conftest import totals
from tests.exec.programs import ADJUST_META, DATA, DATA_META, TAKE_ALL, adjust, assemble, write
from tests.lab.test_forwarding import assert_no_ping_is_lost

SURICATA = """%YAML 1.1
---
af-xdp: [{interface: eth9, threads: auto}]
flow: {prealloc: 100, hash-size: 1024}
stream: {prealloc-sessions: 16}
defrag: {prealloc: no, hash-size: 1024}
mpm-algo: ac
spm-algo: bm
unix-command: {enabled: no}
stats: {enabled: yes}
outputs:
  - fast: {enabled: yes, filename: alerts}
  - eve-log: {enabled: yes, filename: eve.json, types: [stats]}
"""
RULE = 'alert udp any any -> any any (msg:"found"; content:"needle"; sid:1;)\n'
KNOT = """
server:
    rundir: /tmp
    background-workers: 1
xdp:
    listen: eth9@53
log:
  - target: stderr
    any: info
database:
    storage: /tmp/knot
zone:
  - domain: example.com
    file: {}/zone
"""
ZONE = "@ 60 SOA ns hostmaster 1 60 60 60 60\n@ NS ns\nns A 192.0.2.53\n"
SWITCH = """
    export OVS_RUNDIR=$(mktemp -d); cd $OVS_RUNDIR
    ovsdb-tool create db /usr/share/openvswitch/vswitch.ovsschema
    ovsdb-server db --remote=punix:$OVS_RUNDIR/db.sock --detach
    /usr/lib/openvswitch-switch/ovs-vswitchd --disable-system --detach
    options="type=afxdp options:xdp-mode=native-with-zerocopy"
    ovs-vsctl add-br br0 -- set bridge br0 datapath_type=netdev \
        -- add-port br0 a -- set interface a $options -- add-port br0 b -- set interface b $options
    echo switching
"""
EXCHANGE = """
    import socket
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.bind(("eth0", 3))
        wire.settimeout(120)
        for number in range(20):
            packet = bytes(6 * [255] + 6 * [2] + [0x88, 0xB5] + [number] * (46 + 70 * number))
            wire.send(packet)
            assert wire.recv(2000) == {prefix} + packet, number
"""


def empty_the_cables(lab, *ports):
    """An emulated cable keeps what an earlier test sent and nobody received."""
    lab.run(f"""
        ports="{" ".join(ports)}"
        for port in $ports; do
            echo 1 > /proc/sys/net/ipv6/conf/$port/disable_ipv6
            ip link set $port up
        done
        cd /sys/class/net
        for port in $ports; do
            until [ $(<$port/carrier) = 1 ]; do sleep 0.2; done
            before=
            until [ "$before" = $(<$port/statistics/rx_packets) ]; do
                before=$(<$port/statistics/rx_packets)
                sleep 0.2
            done
        done
    """)


def test_suricata_decodes_every_packet_of_a_capture(igb):
    count, folder = 3000, igb.folder
    packet = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(dst="192.0.2.1") / UDP()
    with Writer(folder / "in.pcap") as file:
        file.write(Block.of([bytes(packet / "hay")] * (count - 1) + [bytes(packet / "needle")]))
    (folder / "s.yaml").write_text(SURICATA)
    (folder / "rules").write_text(RULE)
    job = igb.start(f"""
        cd {folder}
        exec pydrv exec --port eth9=sim:82599,rx=in.pcap -- \
            suricata -c s.yaml -S rules -l . --runmode workers --af-xdp=eth9
    """)
    job.wait_for("Engine started")
    igb.run(f"until grep -s found {folder}/alerts; do sleep 0.2; done")
    assert totals(job.stop().stderr) == {"eth9": {"received": count}}
    decoder = json.loads((folder / "eve.json").read_text().splitlines()[-1])["stats"]["decoder"]
    assert (decoder["pkts"], decoder["udp"], decoder["invalid"]) == (count, count, 0)


def test_knot_answers_every_query_and_linux_the_pings(igb):
    (igb.folder / "knot.conf").write_text(KNOT.format(igb.folder))
    (igb.folder / "zone").write_text(ZONE)
    (igb.folder / "queries").write_text("ns.example.com. A\nnone.example.com. AAAA\n")
    empty_the_cables(igb, "eth0", "eth1")
    igb.run("ethtool -L eth0 combined 1; ethtool -G eth0 rx 4096")  # room for every answer
    igb.namespace("left", "eth0", "10.0.0.1/24")
    # On igb itself, kxdpgun's generic mode gets a zero-copy socket that never sends, and its other
    # modes reset the link as they start.
    igb.run("ip -n left link add gun link eth0 up type macvlan")
    server = f"ip address add 10.0.0.2/24 dev eth9; exec knotd -c {igb.folder}/knot.conf"
    job = igb.start(f"pydrv bind 02:00.0; exec pydrv exec --port eth9=02:00.0 sh -ec '{server}'")
    job.wait_for(r"(?s)(?=.*server started)(?=.*example.com.\] loaded)")
    igb.run("until ping -c 1 -W 1 10.0.0.2; do :; done", namespace="left")
    assert_no_ping_is_lost(igb, 20)
    answer = igb.run("kdig +short +timeout=300 +retry=0 @10.0.0.2 ns.example.com", namespace="left")
    assert answer.stdout == "192.0.2.53\n"

    mac = igb.run("cat /sys/class/net/eth9/address").stdout.strip()
    gun = f"kxdpgun -t 1 -Q 400 -m generic -I gun -l 10.0.0.3 -R {mac} -i {igb.folder}/queries"
    report = igb.run(f"{gun} 10.0.0.2", namespace="left").stdout
    queries = int(re.search(r"total queries:\s*(\d+)", report)[1])
    # kxdpgun waits for the last answers only briefly, so its interface counts them.
    count = f"""
        cd /sys/class/net/gun/statistics
        answers() {{ echo $(($(<rx_packets) - $(<multicast))); }}
        until [ $(answers) -ge {queries} ] || [ $SECONDS -gt 300 ]; do sleep 0.2; done
        answers
    """
    arrived = int(igb.run(count, namespace="left").stdout)
    counts = totals(job.stop().stderr)["eth9"]
    assert counts["received"] - 1 == counts["sent"] - 1 == arrived == queries > 0, (report, counts)
    assert "dropped" not in counts
    assert min(counts["to Linux"], counts["from Linux"]) > 20


def test_open_vswitch_forwards_all_that_it_receives(igb):
    empty_the_cables(igb, "eth0", "eth1", "eth2", "eth3")
    igb.namespace("left", "eth0", "10.0.0.1/24")
    igb.namespace("right", "eth3", "10.0.0.2/24")
    igb.run("pydrv bind 02:00.0 03:00.0")
    ports = "--port=a=02:00.0", "--port=b=03:00.0"
    job = igb.start(["pydrv", "exec", *ports, "sh", "-ec", SWITCH])
    job.wait_for("switching")
    igb.run("until ping -c 1 -W 1 10.0.0.2; do :; done", namespace="left")
    # With the neighbours fixed, nothing but our pings is under way when the switch stops.
    for name, port, peer in ("left", "eth0", "10.0.0.2"), ("right", "eth3", "10.0.0.1"):
        mac = re.search(r"lladdr (\S+)", igb.run(f"ip -n {name} neighbour show {peer}").stdout)[1]
        igb.run(f"ip -n {name} neighbour replace {peer} lladdr {mac} dev {port} nud permanent")
    assert_no_ping_is_lost(igb, 100)
    a, b = totals(job.stop().stderr).values()
    assert a["received"] == b["sent"] > 100
    assert b["received"] == a["sent"] > 100


def exchange_with_echo(igb, *options, prefix=b""):
    """Twenty packets must come back from the program, each behind `prefix`. Returns stderr."""
    echo = programs.build("echo", igb.folder)
    empty_the_cables(igb, "eth0", "eth1")
    igb.namespace("left", "eth0", "10.0.0.1/24")
    if prefix:  # It comes back as the destination.
        igb.run("ip -n left link set eth0 promisc on")
    igb.run("pydrv bind 02:00.0")
    job = igb.start(["pydrv", "exec", "--port=eth9=02:00.0", echo, *options, "count=20"])
    job.wait_for("ready")
    igb.wait_for_link("eth0", "left")
    igb.python(EXCHANGE.format(prefix=prefix), namespace="left")
    return job.wait().stderr


def test_a_umem_inside_private_huge_pages_gets_packets_and_their_metadata(igb):
    stamp = assemble(adjust(ADJUST_META, -4), write(b"meta", DATA_META, DATA))
    report = exchange_with_echo(igb, stamp, "umem=huge", "before=4", prefix=b"meta")
    assert "ordinary pages" not in report


def test_a_umem_may_lose_its_huge_pages_while_the_nic_uses_them(igb):
    # A filter makes pydrv touch each packet. The NIC keeps the old pages, as it does under Linux.
    report = exchange_with_echo(igb, TAKE_ALL, "umem=huge_file", "shrink=1")
    assert totals(report)["eth9"]["sent"] == 20


def test_scribbling_and_kills_cause_no_iommu_fault(igb):
    built = programs.build("scribble", igb.folder)
    empty_the_cables(igb, "eth0", "eth1")  # A stray packet could pass for a byte of the fence.
    igb.run("pydrv bind 01:00.0 02:00.0")
    igb.run(f"python tools/soak_exec.py 01:00.0 02:00.0 --seconds 2 --kills 4 --built {built}")
