"""What the examples share: the command line, and a little traffic to show them with."""

import argparse
import inspect
import math
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress

from traffic import describe

import pydrv
from pydrv import sim
from pydrv.apps.workers import captures_are_through
from pydrv.units import parse_duration

dropped = Counter()


def discard(batch, cause):
    """Drop what is left in a batch, and count it for the final report."""
    if batch:
        dropped[cause] += len(batch)
        batch.drop()


def launch(main, demo, ports=2):
    """Call main(ports, running) on the ports that the command line names.

    With none it opens software NICs, on which `demo`, a list of (port number, frame), arrives.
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


def serve(ports, seconds):
    """Go on for so long, or until the rx= files of software NICs are through."""
    print("running on", ", ".join(port.name for port in ports), flush=True)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        if captures_are_through(ports):
            while any(socket.look() for port in ports for socket in port.sockets):
                yield True
            return
        yield True


def demonstrate(ports, demo):
    """Offer the frames one at a time, and show what comes out."""
    print(f"On {len(ports)} simulated NIC(s):")
    for number, frame in demo:
        if not any(frame[:6]):  # It is meant for the port itself.
            frame = pydrv.address(ports[number].mac).to_bytes(6) + frame[6:]
        print(f"\n  in  {number}  {describe(frame)}")
        sim.inject(ports[number], [frame])
        yield True
        for out, port in enumerate(ports):
            for sent in sim.drain(port):
                print(f"  out {out}  {describe(sent)}")
    print()


def report(ports):
    for number, port in enumerate(ports):
        counters = port.counters()
        drops = [counters.drops, *(socket.totals().drops for socket in port.sockets)]
        lost = "".join(f", {n} {cause}" for each in drops for cause, n in each.items() if n)
        print(f"port {number}: received {counters.rx_packets}, sent {counters.tx_packets}{lost}")
    if dropped:
        print("dropped:", ", ".join(f"{n} {cause}" for cause, n in dropped.items()))
