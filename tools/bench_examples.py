"""What each example costs a packet, at 64 bytes, on software NICs whose own time is taken off.

    python tools/bench_examples.py [NAME...] [--flows N] [--size BYTES] [--json]

The driver's work is included, and the programs are the examples as they are shipped. A software
NIC leaves each frame in the CPU's cache, which a real one may not: tools/bench.py covers that.
"""

import argparse
import importlib
import io
import json
import statistics
import sys
import time
from contextlib import ExitStack, redirect_stdout
from ipaddress import IPv4Address
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

from traffic import arp, mac_of, ping, tcp, udp

import pydrv
from pydrv import sim

BUDGET = 67.2  # Nanoseconds between 64-byte frames on a 10G link.
WARM_UP, WINDOW, WINDOWS = 0.1, 0.001, 200
HOST, SERVER, US = "10.0.1.2", "10.0.2.2", "10.0.1.1"
PORTS = {
    "ttl": 2,
    "per_packet": 2,
    "vlan": 2,
    "four_rings": 1,
    "switch": 3,
    "router": 2,
    "firewall": 2,
    "nat": 2,
    "responder": 1,
    "flow_counter": 2,
    "echo_service": 1,
}


def decrement_ttl(batch):
    ttl = batch["ipv4.ttl"]
    batch["ipv4.ttl"] = ttl - 1
    return ttl > 1


def change_a_byte(batch):
    for i in range(len(batch)):
        batch.packet(i)[5] = 0x42


def push_a_tag(batch):
    batch.push(b"\x81\x00\x00\x05", at=12)


def program(name):
    step = {"ttl": decrement_ttl, "per_packet": change_a_byte, "vlan": push_a_tag}.get(name)
    if step is None:
        return importlib.import_module(name).main

    def main(ports, running):
        umem = pydrv.Umem()
        left, right = (port.socket(umem) for port in ports)
        while running():
            batch = left.receive(timeout=None)
            right.send(batch, where=step(batch))

    return main


def offer_traffic(name, ports, flows, size):
    """An endless stream, every packet of which the program must send on or answer."""
    source = ports[name == "firewall"]
    frames = []
    for flow in range(flows):
        sender, sport = str(IPv4Address(HOST) + flow % 200), 1024 + flow * 7919 % 60000
        to = {"eth.dst": mac_of(SERVER) if name == "switch" else source.mac}
        if name == "responder":
            frames.append(ping(sender, US, to))
        elif name == "echo_service":
            frames.append(udp(sender, sport, US, 7, to))
        elif name == "firewall" and flow % 2:  # Both, since an absent header costs nothing.
            frames.append(tcp(sender, sport, SERVER, 443, flags=0x10))
        else:
            frames.append(udp(sender, sport, SERVER, 53, to))
    if name in ("switch", "router", "nat"):
        sim.inject(ports[1], [arp(SERVER, "10.0.2.1")])
    sim.repeat(source, [frame.ljust(size - 4, b"\0") for frame in frames])


def measure(name, flows, size):
    """The median, over short windows, of the nanoseconds for each packet sent."""
    main, readings = program(name), []
    with ExitStack() as stack:
        ports = [stack.enter_context(pydrv.open("sim:82599")) for _ in range(PORTS[name])]
        nics = [port.device for port in ports]
        for nic in nics:
            sim.discard(nic)
            nic.timed = True
        offer_traffic(name, ports, flows, size)
        due = time.perf_counter() + WARM_UP
        end = due + 1  # Some programs ask only ten times a second.

        def running():
            nonlocal due
            if time.perf_counter() < due:
                return True
            ours = time.perf_counter() - sum(nic.tick_seconds for nic in nics)
            readings.append((ours, sum(nic.sent_frames for nic in nics)))
            due = time.perf_counter() + WINDOW
            return len(readings) <= WINDOWS and time.perf_counter() < end

        with redirect_stdout(io.StringIO()):
            main(ports, running)
    costs = [(t1 - t0) / (n1 - n0) for (t0, n0), (t1, n1) in pairwise(readings)]
    return 1e9 * statistics.median(costs)


def run():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PORTS))
    parser.add_argument("--flows", type=int, default=1000)
    parser.add_argument("--size", type=int, default=64, help="with the CRC, up to 1518")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(PORTS):
        parser.error(f"there is no {unknown.pop()}: choose from {', '.join(PORTS)}")
    costs = {
        name: measure(name, arguments.flows, arguments.size) for name in arguments.names or PORTS
    }
    if arguments.json:
        print(json.dumps({"simulated": True, "ns_per_packet": costs}))
        return
    print(f"ns a packet on simulated NICs, less their own time (10G line rate allows {BUDGET})")
    for name, cost in costs.items():
        print(f"  {name:<14}{cost:6.1f}")


if __name__ == "__main__":
    run()
