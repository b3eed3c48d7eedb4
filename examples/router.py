"""An IPv4 router between 10.0.1.1 and 10.0.2.1, with longest-prefix lookup."""

from ipaddress import ip_network

import numpy as np
from interface import Interface
from launch import discard, launch
from traffic import arp, udp

import pydrv

ADDRESSES = ["10.0.1.1", "10.0.2.1"]
DIRECT = "0.0.0.0"
ROUTES = [  # prefix, port, gateway
    ("10.0.1.0/24", 0, DIRECT),
    ("10.0.2.0/24", 1, DIRECT),
    ("172.16.0.0/12", 1, "10.0.2.2"),
    ("172.16.5.0/24", 0, "10.0.1.2"),
]


def flatten(routes):
    """Cut the address space into ranges with one route each, so that lookup is a binary search."""
    networks = [(ip_network(prefix), port, gateway) for prefix, port, gateway in routes]
    edges = {int(n[0]) + size for n, _, _ in networks for size in (0, n.num_addresses)}
    starts = np.array(sorted((edges | {0}) - {1 << 32}), np.uint32)
    ports, gateways = np.full(len(starts), -1, np.int8), np.zeros_like(starts)
    for network, port, gateway in sorted(networks, key=lambda route: route[0].prefixlen):
        inside = (starts >= int(network[0])) & (starts <= int(network[-1]))
        ports[inside], gateways[inside] = port, pydrv.address(gateway)  # Longer ones overwrite.
    return starts, ports, gateways


def main(ports, running):
    umem = pydrv.Umem()
    links = [Interface(port.socket(umem), ip) for port, ip in zip(ports, ADDRESSES, strict=True)]
    by_socket = {link.socket: link for link in links}
    starts, exit_of, gateway_of = flatten(ROUTES)
    while running():
        for socket in pydrv.poll(by_socket, timeout=0.1):
            batch = by_socket[socket].receive()
            ttl, destination = batch["ipv4.ttl"], batch["ipv4.dst"]
            batch["ipv4.ttl"] = ttl - 1
            route = starts.searchsorted(destination, "right") - 1
            exits, gateways = exit_of.take(route), gateway_of.take(route)
            next_hops = np.where(gateways, gateways, destination)
            exits[ttl <= 1] = -1
            for number, link in enumerate(links):
                leaving = (exits == number) & (next_hops != link.address)
                if part := batch.split(leaving):
                    link.send(part, next_hops[leaving])
                    exits, next_hops = exits[~leaving], next_hops[~leaving]
            discard(batch, "no_route_or_expired")


if __name__ == "__main__":
    a, b = "10.0.1.2", "10.0.2.2"
    demo = [
        (0, arp(a, "10.0.1.1")),
        (0, udp(a, 5000, "172.16.9.9", 53)),
        (1, arp(b, "10.0.2.1", reply=True)),
        (1, udp(b, 5000, "172.16.5.5", 53)),
        (0, udp(a, 5000, b, 53, {"ipv4.ttl": 1})),
        (0, udp(a, 5000, "192.0.2.1", 53)),
    ]
    launch(main, demo)
