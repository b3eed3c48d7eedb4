"""Flows and where they belong, worked out from Microsoft's description of RSS alone."""

import random
import struct
import time
from functools import cache
from typing import NamedTuple

import pydrv

MICROSOFT_KEY = bytes.fromhex(
    "6d5a56da 255b0ec2 4167253d 43a38fb0 d0ca2bcb ae7b30b4 77cb2da3 8030f20c 6a42b73b beac01fa"
)
TCP, UDP, GRE = 6, 17, 47
FOREIGN_MACS = bytes.fromhex("02aabbccddee 021122334455")
ARP = bytes.fromhex("ffffffffffff 021122334455 0806").ljust(60, b"\0")


@cache
def toeplitz(key, data):
    """For each set bit of the data, XOR in the 32 bits of the key that start at that bit."""
    key_bits, data_bits = ("".join(f"{byte:08b}" for byte in text) for text in (key, data))
    result = 0
    for position, bit in enumerate(data_bits):
        if bit == "1":
            result ^= int(key_bits[position : position + 32], 2)
    return result


class Flow(NamedTuple):
    source: bytes
    destination: bytes
    protocol: int
    source_port: int
    destination_port: int

    def reversed(self):
        return Flow(
            self.destination, self.source, self.protocol, self.destination_port, self.source_port
        )

    def hash(self, key=MICROSOFT_KEY):
        ports = struct.pack("!HH", *self[3:]) if self.protocol in (TCP, UDP) else b""
        return toeplitz(key, self.source + self.destination + ports)

    def frame(self):
        if self.protocol == TCP:
            payload = struct.pack("!HH8xBB6x", *self[3:], 0x50, 0x10).ljust(32, b"\0")
        else:
            payload = struct.pack("!HHH26x", *self[3:], 32)
        if len(self.source) == 4:
            header = struct.pack("!HBxH4xBB2x", 0x0800, 0x45, 52, 64, self.protocol)
        else:
            header = struct.pack("!HIHBB", 0x86DD, 6 << 28, 32, self.protocol, 64)
        return FOREIGN_MACS + header + self.source + self.destination + payload


def make_flows(count):
    """TCP, UDP and neither, over IPv4 and IPv6."""
    rng = random.Random(count)
    return [
        Flow(
            rng.randbytes(size := rng.choice((4, 16))),
            rng.randbytes(size),
            rng.choice((TCP, UDP, GRE)),
            rng.randrange(1024, 65536),
            rng.randrange(1024, 65536),
        )
        for _ in range(count)
    ]


def packets(batch):
    return [bytes(batch.packet(row)) for row in range(len(batch))]


def carry(sender, frames, receivers):
    """Send the frames a few at a time, and return which receiver's queue each arrived on."""
    arrived = {}
    deadline = time.monotonic() + 60
    pydrv.poll(receivers, 0)  # The NIC gets its buffers.
    for start in range(0, len(frames), 100):
        sender.send(sender.umem.batch(frames[start : start + 100]))
        assert sender.flush(60)
        while len(arrived) < len(frames[: start + 100]):
            assert time.monotonic() < deadline, f"only {len(arrived)} frames arrived"
            for socket in pydrv.poll(receivers, 0.1):
                arrived.update(dict.fromkeys(packets(socket.receive()), socket.queue))
    return arrived


def check_placement(left, right, key=MICROSOFT_KEY):
    """1,000 flows and an ARP request go from `left` to the four queues of `right`."""
    flows = make_flows(1000)
    expected = {flow.frame(): flow.hash(key) % 4 for flow in flows} | {ARP: 0}
    umem = pydrv.Umem()
    receivers = [right.socket(umem, queue) for queue in range(4)]
    assert carry(left.socket(umem, rx=0), list(expected), receivers) == expected
    counters = right.counters()
    shares = [list(expected.values()).count(queue) for queue in range(4)]
    assert [counters.queues[queue].rx_packets for queue in range(4)] == shares
    assert (counters.rx_bytes, counters.drops) == (sum(map(len, expected)), {})
