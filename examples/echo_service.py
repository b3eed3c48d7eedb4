"""A UDP echo service at 10.0.1.1, port 7, as one task among others in asyncio.

`async for` sleeps on the NIC's interrupt, so the other tasks run and an idle service costs nothing.
"""

import asyncio
from collections import Counter

from launch import launch
from responder import ADDRESS, answer_arp, send_back
from traffic import arp, udp

import pydrv

ECHO = 7


async def echo(socket, served):
    async for batch in socket:
        answer_arp(socket, batch, ADDRESS)
        for_us = (batch["udp.dport"] == ECHO) & (batch["ipv4.dst"] == ADDRESS)
        # Answering a low port could set two such services talking for ever.
        requests = batch.split(for_us & (batch["udp.sport"] >= 1024) & ~batch.has("fragment"))
        served["requests"] += len(requests)
        requests["udp.dport"], requests["udp.sport"] = requests["udp.sport"], ECHO
        send_back(socket, requests)
        batch.drop("not_for_us")


async def report(served):
    while True:
        await asyncio.sleep(1)
        if count := served.pop("requests", 0):
            print(f"{count} requests in the last second", flush=True)


async def service(socket, running):
    served = Counter()
    tasks = [asyncio.create_task(echo(socket, served)), asyncio.create_task(report(served))]
    while running():
        ended, _ = await asyncio.wait(tasks, timeout=0.1)
        for task in ended:
            return task.result()


def main(ports, running):
    asyncio.run(service(ports[0].socket(pydrv.Umem()), running))


if __name__ == "__main__":
    host, ours = "10.0.1.2", "10.0.1.1"
    packets = [arp(host, ours), udp(host, 5000, ours, ECHO), udp(host, 5000, ours, 8)]
    launch(main, [(0, packet) for packet in packets], ports=1)
