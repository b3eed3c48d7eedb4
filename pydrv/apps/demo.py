"""Two software NICs with all the traffic that they can take."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydrv import sim
from pydrv.ports import open
from pydrv.xsk.port import Port

FRAME = bytes.fromhex("020000000001 020000000002 88b5").ljust(60, b"\0")


@contextmanager
def flooded_ports() -> Iterator[tuple[Port, Port]]:
    """On each, frames arrive without end, and what is sent is counted and thrown away."""
    with open("sim:82599") as left, open("sim:82599") as right:
        for port in left, right:
            sim.repeat(port, [FRAME])
            sim.discard(port)
        yield left, right
