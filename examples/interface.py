"""A port with an IPv4 address, which finds its neighbours by ARP: for the router and the NAT."""

import time
from collections import deque

import numpy as np
from launch import discard
from responder import answer_arp, answer_pings
from table import Table

import pydrv

# A broadcast that asks for an IPv4 address over Ethernet, with the addresses left out.
REQUEST = bytes.fromhex("ffffffffffff 000000000000 0806 0001 0800 0604 0001").ljust(60, b"\0")
PATIENCE = 3.0  # Seconds for which a packet waits for its neighbour.
MAX_WAITING = 4  # Batches. More would let a dead host tie up the pool.


class Interface:
    def __init__(self, socket, address):
        self.socket, self.address = socket, pydrv.address(address)
        self.mac = pydrv.address(socket.port.mac)
        self.neighbours, self.macs = Table(4096), np.zeros(4096, np.uint64)
        self.waiting = deque()

    def receive(self):
        """The IPv4 packets that were sent to this port. ARP and pings are dealt with here."""
        batch = self.socket.receive()
        if arps := batch.split(batch.has("arp")):
            self._learn(arps)
            answer_arp(self.socket, arps, self.address)
        foreign = (batch["ipv4.version"] != 4) | (batch["eth.dst"] != self.mac)
        discard(batch.split(foreign), "not_for_us")
        answer_pings(self.socket, batch, self.address)
        return batch

    def send(self, batch, next_hops):
        """Send each packet to its neighbour, or keep it and ask where that is."""
        strangers = self._deliver(batch, next_hops, time.monotonic() + PATIENCE)
        if len(strangers):
            wanted = np.unique(strangers)[:16]
            requests = self.socket.umem.batch([REQUEST] * len(wanted))
            requests["eth.src"] = requests["arp.sha"] = self.mac
            requests["arp.spa"], requests["arp.tpa"] = self.address, wanted
            self.socket.send(requests)

    def _deliver(self, batch, next_hops, deadline):
        slots = self.neighbours.find(next_hops)
        batch["eth.src"], batch["eth.dst"] = self.mac, self.macs.take(slots)
        unknown = slots == 0
        if held := batch.split(unknown):
            self.waiting.append((held, next_hops[unknown], deadline))
            if len(self.waiting) > MAX_WAITING:
                discard(self.waiting.popleft()[0], "no_neighbour")
        self.socket.send(batch)
        return next_hops[unknown]

    def _learn(self, arps):
        ours = arps["arp.tpa"] == self.address
        self.macs[self.neighbours.find(arps["arp.spa"][ours], add=True)] = arps["arp.sha"][ours]
        for _ in range(len(self.waiting)):
            batch, next_hops, deadline = self.waiting.popleft()
            if time.monotonic() < deadline:
                self._deliver(batch, next_hops, deadline)
            else:
                discard(batch, "no_neighbour")
