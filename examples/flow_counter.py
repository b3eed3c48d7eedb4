"""Counts the packets and bytes of each IPv4 flow, in Python that Numba compiles.

The handler also runs on its own: pydrv fwd A B --handler examples/flow_counter.py:count
"""

from ipaddress import IPv4Address

import numpy as np
from launch import launch
from traffic import udp

import pydrv

BITS, PROBES = 16, 8
ADDRESSES, PORTS, PACKETS, BYTES = range(4)
flows = np.zeros((1 << BITS, 4), np.int64)  # A hash table.
uncounted = np.zeros(1, np.int64)  # Packets for whose flow it had no room.


def number(frame, start, size):
    value = 0
    for i in range(size):
        value = value << 8 | frame[start + i]
    return value


@pydrv.handler(flows, uncounted)
def count(frame, flows, uncounted):
    # There are no length checks: reading past the frame's end drops it as a handler_fault.
    if number(frame, 12, 2) != 0x0800:
        return True
    addresses, ports = number(frame, 26, 8), np.int64(frame[23]) << 32
    if frame[23] in (6, 17) and number(frame, 20, 2) & 0x1FFF == 0:
        ports |= number(frame, 14 + (frame[14] & 15) * 4, 4)
    mixed = (addresses ^ addresses >> 29 ^ ports << 7) * 0x2545F4914F6CDD1D
    for probe in range(PROBES):
        flow = flows[(mixed >> 64 - BITS) + probe & len(flows) - 1]
        if flow[PACKETS] == 0:
            flow[ADDRESSES], flow[PORTS] = addresses, ports
        if flow[ADDRESSES] == addresses and flow[PORTS] == ports:
            flow[PACKETS] += 1
            flow[BYTES] += len(frame)
            return True
    uncounted[0] += 1
    return True


def main(ports, running):
    umem = pydrv.Umem()
    left, right = (port.socket(umem) for port in ports)
    try:
        while running():
            pydrv.run({left: right, right: left}, count, duration=0.1)
    finally:
        print(f"{np.count_nonzero(flows[:, PACKETS])} flows, {uncounted[0]} packets uncounted")
        for addresses, ends, packets, size in flows[np.argsort(-flows[:, BYTES])[:10]].tolist():
            if packets:
                source = f"{IPv4Address(addresses >> 32 & 0xFFFFFFFF)}:{ends >> 16 & 0xFFFF}"
                destination = f"{IPv4Address(addresses & 0xFFFFFFFF)}:{ends & 0xFFFF}"
                print(f"  {source} > {destination} ({ends >> 32}): {packets} packets, {size} bytes")


if __name__ == "__main__":
    query, answer = udp("10.0.1.2", 5000, "192.0.2.1", 53), udp("192.0.2.1", 53, "10.0.1.2", 5000)
    launch(main, [(0, query), (0, query), (1, answer)])
