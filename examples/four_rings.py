"""The four rings of AF_XDP by hand: send each packet back with its MAC addresses swapped.

A frame goes round: fill ring, NIC, Rx ring, this program, Tx ring, NIC, completion ring.
"""

import numpy as np
from launch import launch
from traffic import mac_of, udp

import pydrv

FRAMES = 2048  # As many as a ring has entries, so that no ring can ever be full.
BATCH = 256


def produce(ring, entries):
    count, index = ring.reserve(len(entries))
    ring.write(index, entries)
    ring.submit(count)


def consume(ring):
    count, index = ring.peek(BATCH)
    entries = ring.read(index, count)
    ring.release(count)
    return entries


def main(ports, running):
    umem = pydrv.Umem(FRAMES)
    socket = ports[0].socket(umem)
    # A view in which item n is the six bytes from address n on.
    macs = np.ndarray(len(umem.data) - 5, "V6", umem.data, strides=1)
    produce(socket.fill, np.arange(FRAMES, dtype=np.uint64) * umem.frame_size)
    while running():
        pydrv.poll([socket], timeout=0.1)
        packets = consume(socket.rx)
        destination = packets["addr"].astype(np.intp)
        source = destination + 6
        macs[destination], macs[source] = macs[source], macs[destination]
        produce(socket.tx, packets)
        socket.kick()
        produce(socket.fill, consume(socket.completion))


if __name__ == "__main__":
    packet = udp("10.0.1.2", 5000, "10.0.1.3", 53, {"eth.dst": mac_of("10.0.1.3")})
    launch(main, [(0, packet)], ports=1)
