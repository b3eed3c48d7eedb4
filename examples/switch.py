"""A learning switch with three ports.

It notes the port behind which each sender is, and a packet for a known address goes out there. Any
other must be flooded. That takes copies, which a handler cannot make, so the slow path does it.
"""

import numpy as np
from launch import forward, launch
from slow_path import slow_path
from traffic import arp, mac_of, ping

import pydrv

PORTS = 3
CAPACITY = 1 << 17
AGE = 300  # Seconds of silence, after which a station is forgotten.
GROUP_BIT = 1 << 40  # Set in broadcast and multicast addresses.

addresses = pydrv.FlowTable(CAPACITY, idle=AGE)
stations = np.zeros(CAPACITY + 1, [("port", np.int64), ("heard", np.float64)])  # By slot.


@pydrv.handler(addresses, stations)
def switch(packet, addresses, stations):
    if packet.port >= PORTS:
        return True  # A copy from the slow path, on its way out.
    if not packet["eth.src"] & GROUP_BIT:
        slot, _ = addresses.add(packet["eth.src"])
        if slot:  # If the table is full, packets for this sender are flooded.
            stations[slot]["port"], stations[slot]["heard"] = packet.port, packet.now
    slot = addresses.find(packet["eth.dst"])
    # To be looked up keeps a key in the table, but only to speak shows where a station is.
    if not slot or packet.now > stations[slot]["heard"] + AGE:
        return True  # To the slow path.
    if stations[slot]["port"] == packet.port:
        return packet.drop("same_port")
    return packet.send(stations[slot]["port"])


def flood(sockets, timeout):
    ready = pydrv.poll(sockets, timeout)
    for socket in ready:
        batch = socket.receive()
        for other in sockets:
            if other is not socket:
                other.send(socket.umem.batch(batch))  # A batch can be sent once: copy it.
    return ready


def main(ports, running):
    with slow_path(ports) as (routes, sockets):
        forward(routes, switch, running, lambda timeout: flood(sockets, timeout))


if __name__ == "__main__":
    a, b = "10.0.1.2", "10.0.1.3"
    demo = [
        (0, arp(a, b)),
        (2, ping(b, a, {"eth.dst": mac_of(a)})),
        (0, ping(a, b, {"eth.dst": mac_of(b)})),
    ]
    launch(main, demo, ports=PORTS)
