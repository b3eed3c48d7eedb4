"""Two software NICs with all the traffic that they can take."""

from pydrv import sim
from pydrv.apps.forward import Bridge
from pydrv.xsk.port import Port

PACKET = bytes.fromhex("020000000001 020000000002 88b5").ljust(60, b"\0")


class FloodedBridge(Bridge):
    """On each port packets arrive until stop(), and what is sent is counted and thrown away."""

    def __init__(self, left: Port, right: Port) -> None:
        super().__init__([left, right])
        for port in self.ports:
            sim.repeat(port, [PACKET])
            sim.discard(port)

    def stop(self) -> None:
        for port in self.ports:
            sim.repeat(port, [])
        super().stop()
