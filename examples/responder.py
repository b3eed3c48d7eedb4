"""Answers ARP and ping for 10.0.1.1, by turning each request into its reply where it lies."""

from launch import launch
from traffic import arp, ping

import pydrv

ADDRESS = pydrv.address("10.0.1.1")
ARP_REQUEST, ARP_REPLY = 1, 2
ECHO_REQUEST, ECHO_REPLY = 8, 0


def answer_arp(socket, batch, address):
    """Take the requests for this address out of the batch, and answer them."""
    asking = batch.split((batch["arp.op"] == ARP_REQUEST) & (batch["arp.tpa"] == address))
    if asking:
        asking["arp.op"] = ARP_REPLY
        asking["eth.dst"] = asking["arp.tha"] = asking["arp.sha"]
        asking["eth.src"] = asking["arp.sha"] = socket.port.mac
        asking["arp.tpa"], asking["arp.spa"] = asking["arp.spa"], address
        socket.send(asking)


def answer_pings(socket, batch, address):
    for_us = (batch["icmp.type"] == ECHO_REQUEST) & (batch["ipv4.dst"] == address)
    pings = batch.split(for_us & ~batch.has("fragment"))
    if pings:
        pings["icmp.type"] = ECHO_REPLY  # Each write patches the checksums that cover it.
        send_back(socket, pings)


def send_back(socket, batch):
    batch["eth.dst"], batch["eth.src"] = batch["eth.src"], socket.port.mac
    batch["ipv4.dst"], batch["ipv4.src"] = batch["ipv4.src"], batch["ipv4.dst"]
    batch["ipv4.ttl"] = 64
    socket.send(batch)


def main(ports, running):
    socket = ports[0].socket(pydrv.Umem())
    while running():
        batch = socket.receive(timeout=0.1)
        answer_arp(socket, batch, ADDRESS)
        answer_pings(socket, batch, ADDRESS)
        batch.drop("not_for_us")


if __name__ == "__main__":
    host = "10.0.1.2"
    packets = [arp(host, "10.0.1.1"), ping(host, "10.0.1.1"), ping(host, "10.0.1.9")]
    launch(main, [(0, packet) for packet in packets], ports=1)
