"""What the examples share: the command line, and a little traffic to show them with."""

import argparse
import inspect
import math
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from traffic import describe

import pydrv
from pydrv import sim
from pydrv.units import parse_duration


def launch(main, demo, ports=2):
    """Call main(ports, running) on the ports that the command line names.

    With none it opens software NICs, on which `demo`, a list of (port number, packet), arrives.
    """
    parser = argparse.ArgumentParser(description=inspect.getmodule(main).__doc__)
    parser.add_argument("specs", nargs="*", metavar="PORT", help="01:00.0, xdp:eth0 or sim:82599")
    parser.add_argument("--duration", metavar="S", help="stop after this long, not at Ctrl-C")
    arguments = parser.parse_args()
    if len(arguments.specs) not in (0, ports):
        parser.error(f"name {ports} port(s), or none for a demonstration on software NICs")
    try:
        seconds = parse_duration(arguments.duration) if arguments.duration else math.inf
        with ExitStack() as stack, suppress(KeyboardInterrupt):
            specs = arguments.specs or ["sim:82599"] * ports
            opened = [stack.enter_context(port) for port in pydrv.open_together(specs)]
            turns = serve(opened, seconds) if arguments.specs else demonstrate(opened, demo)
            stack.callback(report, opened)
            main(opened, lambda: next(turns, False))
    except pydrv.Error as error:
        sys.exit(f"error: {error}")


def forward(routes, handler, running, meanwhile=time.sleep):
    """pydrv.run() in another thread, so that it never pauses, for as long as running() is true.

    This one calls meanwhile(timeout), which waits for work of its own and says if it found any.
    """
    forwarder = pydrv.Forwarder(routes, handler)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(forwarder.run)
        try:
            while running() and not job.done():
                meanwhile(0.1)
        finally:
            forwarder.stop()
    job.result()
    end = time.monotonic() + 1  # Finish what is under way, but live traffic may never pause.
    forwarder.drain()
    while meanwhile(0) and time.monotonic() < end:
        forwarder.drain()


def serve(ports, seconds):
    """Go on for so long, or until the rx= files of software NICs are through."""
    print("running on", ", ".join(port.name for port in ports), flush=True)
    nics = [port.device for port in ports if port.simulated]
    readers = [nic for nic in nics if nic.rx_file_done is not None]
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        if readers and all(nic.rx_file_done for nic in readers):
            yield from settle(ports)
            return
        yield True


def demonstrate(ports, demo):
    """Offer the packets one at a time, and show what comes out."""
    print(f"On {len(ports)} simulated NIC(s):")
    for number, packet in demo:
        if not any(packet[:6]):  # It is meant for the port itself.
            packet = pydrv.address(ports[number].mac).to_bytes(6) + packet[6:]
        print(f"\n  in  {number}  {describe(packet)}")
        sim.inject(ports[number], [packet])
        while ports[number].device.waiting:
            yield True
        yield from settle(ports)
        for out, port in enumerate(ports):
            for sent in sim.drain(port):
                print(f"  out {out}  {describe(sent)}")
    print()


def settle(ports):
    """Go on until nothing has been received or sent for a moment."""

    def progress():
        return [(p.counters().tx_packets, [s.totals() for s in p.sockets]) for p in ports]

    before = None
    while before != (now := progress()):
        before, end = now, time.monotonic() + 0.05
        yield True
        while time.monotonic() < end:
            yield True


def losses(ports):
    """What the ports and their sockets have dropped, as the end of a line."""
    drops = Counter()
    for port in ports:
        drops.update(port.counters().drops)
        for socket in port.sockets:
            drops.update(socket.totals().drops)
    return "".join(f", {count} {cause}" for cause, count in drops.items() if count)


def report(ports):
    for number, port in enumerate(ports):
        counters = port.counters()
        moved = f"received {counters.rx_packets}, sent {counters.tx_packets}"
        print(f"port {number}: {moved}{losses([port])}")
