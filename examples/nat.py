"""NAT: the hosts behind 10.0.1.1 share the address 10.0.2.1, for TCP, UDP and ping.

Each inside address and port gets a slot in a table, and the slot's number is its outside port.
"""

import numpy as np
from interface import Interface
from launch import discard, launch
from table import NO_KEY, Table
from traffic import arp, ping, udp

import pydrv

INSIDE, OUTSIDE, GATEWAY = "10.0.1.1", "10.0.2.1", pydrv.address("10.0.2.2")
FIRST_PORT = 1024
ECHO_REQUEST, ECHO_REPLY = 8, 0


def translatable(batch, echo):
    """Fragments are not, since only the first has a port."""
    has_port = batch.has("l4") | batch.has("icmp") & (batch["icmp.type"] == echo)
    discard(batch.split(~has_port | batch.has("fragment")), "no_port")
    discard(batch.split(batch["ipv4.ttl"] <= 1), "expired")
    batch["ipv4.ttl"] = batch["ipv4.ttl"] - 1
    return batch


def go_out(batch, mappings, outside):
    port = batch["l4.sport"] | batch["icmp.id"]  # A ping's identifier serves as its port.
    slots = mappings.find(batch["ipv4.src"].astype(np.uint64) << 16 | port, add=True)
    batch["ipv4.src"] = outside.address
    batch["l4.sport"] = batch["icmp.id"] = (slots + FIRST_PORT).astype(np.uint16)
    outside.send(batch, np.full(len(batch), GATEWAY, np.uint32))


def come_in(batch, mappings, inside, address):
    slots = (batch["l4.dport"] | batch["icmp.id"]).astype(np.intp) - FIRST_PORT
    owners = mappings.keys.take(slots, mode="clip")  # Low ports land on slot 0, which is empty.
    known = (owners != NO_KEY) & (batch["ipv4.dst"] == address)
    discard(batch.split(~known), "no_mapping")
    owners = owners[known]
    batch["ipv4.dst"] = hosts = (owners >> 16).astype(np.uint32)
    batch["l4.dport"] = batch["icmp.id"] = owners.astype(np.uint16)
    inside.send(batch, hosts)


def main(ports, running):
    umem = pydrv.Umem()
    inside = Interface(ports[0].socket(umem), INSIDE)
    outside = Interface(ports[1].socket(umem), OUTSIDE)
    mappings = Table((1 << 16) - FIRST_PORT)
    while running():
        for socket in pydrv.poll([inside.socket, outside.socket], timeout=0.1):
            if socket is inside.socket:
                go_out(translatable(inside.receive(), ECHO_REQUEST), mappings, outside)
            else:
                batch = translatable(outside.receive(), ECHO_REPLY)
                come_in(batch, mappings, inside, outside.address)


if __name__ == "__main__":
    a, b, server = "10.0.1.2", "10.0.1.3", "203.0.113.5"
    demo = [
        (0, udp(a, 5000, server, 53)),
        (1, arp("10.0.2.2", OUTSIDE, reply=True)),
        (0, udp(b, 5000, server, 53)),
        (0, ping(b, server)),
        (0, arp(a, INSIDE)),
        (1, udp(server, 53, OUTSIDE, 1025)),
        (1, udp(server, 53, OUTSIDE, 4444)),
    ]
    launch(main, demo)
