"""A stateless firewall in a wire: anything may go out from port 0, and little may come in.

A rule is an expression over columns, and a list of ports is an array that a column indexes.
"""

from ipaddress import ip_network

import numpy as np
from launch import launch
from traffic import ping, tcp, udp

import pydrv

BLOCKED = [(int(n[0]), int(n.netmask)) for n in map(ip_network, ["192.0.2.0/24", "198.18.0.0/15"])]
OPEN_TCP = np.isin(np.arange(1 << 16), [22, 80, 443])
OPEN_UDP = np.isin(np.arange(1 << 16), [53, 123])
SYN, RST, ACK = 0x02, 0x04, 0x10


def welcome(batch):
    """A mask of the packets that may come in. A column is 0 where its header is absent."""
    allowed = OPEN_TCP.take(batch["tcp.dport"]) | OPEN_UDP.take(batch["udp.dport"])
    allowed |= batch["tcp.flags"] & (ACK | RST) != 0  # It opens no connection.
    allowed |= batch.has("arp") | batch.has("icmp") | batch.has("icmpv6")
    allowed &= ~batch.has("fragment")  # A later fragment could overwrite what was checked.
    source = batch["ipv4.src"]
    for network, mask in BLOCKED:
        allowed &= source & mask != network
    return allowed


def main(ports, running):
    umem = pydrv.Umem()
    inside, outside = (port.socket(umem) for port in ports)
    while running():
        for socket in pydrv.poll([inside, outside], timeout=0.1):
            batch = socket.receive()
            if socket is inside:
                outside.send(batch)
            else:
                inside.send(batch, where=welcome(batch))


if __name__ == "__main__":
    ours, theirs = "10.0.1.2", "203.0.113.5"
    demo = [
        (0, tcp(ours, 5000, theirs, 25, SYN)),
        (1, tcp(theirs, 25, ours, 5000, SYN | ACK)),
        (1, tcp(theirs, 6000, ours, 443, SYN)),
        (1, tcp(theirs, 6000, ours, 23, SYN)),
        (1, udp(theirs, 6000, ours, 443)),
        (1, ping("192.0.2.7", ours)),
    ]
    launch(main, demo)
