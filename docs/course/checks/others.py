"""Checks of the exercises beside the driver."""

import os
import random
import select
import sys

import kit
import numpy as np
import regs
from lesson6 import put
from lesson7 import route_interrupts
from solutions.driver import Driver as Finished

import pydrv
from checks import exercise, expect, expect_packets, packets, started
from pydrv import sim


@exercise(1)
def pci(answer):
    with kit.open_82599() as device:
        found = answer.capabilities(device)
    expect(
        found == {0x01: 0x40, 0x11: 0x70, 0x10: 0xA0},
        f"an 82599 has three capabilities, the first at 0x40 with id 1; you found {found}",
    )


@exercise(6)
def mirror(answer):
    with pydrv.open("sim:82599") as port:
        umem = pydrv.Umem(frames=16)
        socket = port.socket(umem)
        put(socket.fill, np.arange(umem.frames) * umem.frame_size)
        traffic = [kit.udp(number, size=60 + number % 5 * 20) for number in range(500)]
        sim.inject(port, traffic)
        for _ in range(len(traffic) + 10):
            answer.step(socket)
        owners = {owner: count for owner, count in umem.audit().items() if count}
        expect(
            not port.device.waiting,
            f"it stopped receiving after {len(traffic) - port.device.waiting} packets. "
            f"The frames are with: {owners}",
        )
        short = [packet for packet in traffic if len(packet) <= answer.LONGEST]
        expect_packets(sim.drain(port), short, "of the packets sent back")
        expect("application" not in owners, f"frames were lost or doubled: {owners}")


@exercise(6)
def twins(answer):
    with started(answer.Driver) as (driver, device):
        for first in range(0, 300, 10):
            queued = driver.send(packets(first, 10))
            device.sleep(0.001)
            expect(queued == 10, f"after {first} packets, the pool is nearly empty")
            expect_packets(sim.drain(device), packets(first, 10), f"of those sent from {first} on")
            driver.clean()
        for _ in range(10):
            driver.clean()
        expect(sorted(driver.pool) == list(range(32)), f"at the end, the pool is {driver.pool}")


@exercise(7)
def sleepy(answer):
    # The packet arrives just before the first thing that the function does, or the second, ...
    for moment in range(8):
        with started(Finished) as (driver, device):
            received, slept = packet_arrives_at(moment, answer.next_packets, driver, device)
            expect_packets(received, packets(0, 1), "of the packets returned")
    expect(slept, "it spins: with nothing to receive, it must call sleep()")


def packet_arrives_at(moment, next_packets, driver, device):
    eventfd, calls = route_interrupts(driver), []

    def arrive():
        if "the packet" not in calls:
            calls.append("the packet")
            sim.offer(device, packets(0, 1))

    def watched(method, describe):
        def call(*arguments):
            if len(calls) == moment:
                arrive()
            calls.append(describe(*arguments))
            return method(*arguments)

        return call

    def sleep():
        arrive()
        calls.append("sleep")
        expect(
            select.select([eventfd], [], [], 0)[0],
            f"it sleeps for ever, with a packet in the ring, after: {', '.join(calls)}",
        )
        os.eventfd_read(eventfd)

    names = {getattr(regs, name): name for name in ("EICR", "EIMS", "EIMC", "RDT")}
    driver.receive = watched(driver.receive, lambda: "receive")
    driver.write = watched(driver.write, lambda at, _: f"write {names.get(at, hex(at))}")
    return next_packets(driver, sleep), "sleep" in calls


@exercise(7)
def toeplitz(answer):
    key = random.Random(7).randbytes(40)
    first = answer.toeplitz(key, b"\x80")
    expect(first == int.from_bytes(key[:4]), "the hash of b'\\x80' is the key's first 32 bits")
    with pydrv.open("sim:82599", rss_key=key) as port:
        socket = port.socket(pydrv.Umem(frames=256))
        sim.inject(port, [kit.udp(sport=997 * flow) for flow in range(50)])
        batch = socket.receive()
        expect(len(batch) == 50, "the packets did not arrive")
        for row, theirs in enumerate(batch["rss.hash"].tolist()):
            flow = bytes(batch.packet(row)[26:38])  # two addresses and two ports
            ours = answer.toeplitz(key, flow)
            expect(ours == theirs, f"for {flow.hex()} the NIC has {theirs:#x}, and you {ours:#x}")


@exercise(8)
def columns(answer):
    kinds = [kit.udp(dport=53), kit.udp(dport=54), kit.udp(dport=53, ttl=1), bytes(60)]
    umem, lines = pydrv.Umem(frames=512), {}
    for repeats in 1, 1, 64:  # The first call may have things to import.
        verdicts, lines[repeats] = count_lines(answer.allowed, umem.batch(kinds * repeats))
        expect(list(verdicts) == [True, False, False, False] * repeats, "some answers are wrong")
    expect(
        lines[64] <= lines[1],
        f"it runs {lines[1]} lines of Python for 4 packets, and {lines[64]:,} for 256",
    )


def count_lines(function, argument):
    events, previous = [], sys.gettrace()

    def tracer(frame, event, _):
        events.append(event)
        return tracer

    sys.settrace(tracer)
    try:
        return function(argument), events.count("line")
    finally:
        sys.settrace(previous)
