"""A learning switch with three ports.

It notes the port behind which each sender is. A frame for a known address goes out there, with no
copy; any other is flooded.
"""

import numpy as np
from launch import discard, launch
from table import Table
from traffic import arp, mac_of, ping

import pydrv

FLOOD = -1
GROUP_BIT = 1 << 40  # Set in broadcast and multicast addresses.


def main(ports, running):
    umem = pydrv.Umem()
    sockets = [port.socket(umem) for port in ports]
    stations = Table(1 << 16)
    port_of = np.full(1 << 16, FLOOD, np.int8)  # By slot. Slot 0, for strangers, stays FLOOD.
    while running():
        for socket in pydrv.poll(sockets, timeout=0.1):
            batch, here = socket.receive(), sockets.index(socket)
            senders = batch["eth.src"]
            port_of[stations.find(senders[senders & GROUP_BIT == 0], add=True)] = here

            exits = port_of.take(stations.find(batch["eth.dst"]))
            flooded = batch.split(exits == FLOOD)
            exits = exits[exits != FLOOD]
            for there, other in enumerate(sockets):
                if there == here:
                    continue
                if flooded:
                    other.send(umem.batch(flooded))  # A frame can be sent once: copy it.
                other.send(batch.split(exits == there))
                exits = exits[exits != there]
            discard(batch, "same_port")


if __name__ == "__main__":
    a, b = "10.0.1.2", "10.0.1.3"
    demo = [
        (0, arp(a, b)),
        (2, ping(b, a, {"eth.dst": mac_of(a)})),
        (0, ping(a, b, {"eth.dst": mac_of(b)})),
    ]
    launch(main, demo, ports=3)
