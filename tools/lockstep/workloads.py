"""What is timed: groups of programs that take turns on the same traffic."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from tools.lockstep import dpdk, l3fwd, tables, traffic
from tools.lockstep.contestant import Entry
from tools.lockstep.traffic import CARD, SENDER, TTL

SEED = 1
ROUTES = {4: 1_000_000, 6: 200_000}
FLOWS = 1_000_000
RULES = 1_000
FEWEST_FRAMES = 100_000  # Too long a sequence for a branch predictor to learn.
TABLE_WARM_UP = 200  # Rounds, in which a table that fits in the caches returns to them.

# The loops without tables, and what each changes in a frame.
SWAPPED = {"to": SENDER, "sender": CARD}
LOOPS = {
    "testpmd-macswap": SWAPPED,
    "testpmd-io": {},
    "run-macswap": SWAPPED,
    "run-io": {},
    "numba-macswap": SWAPPED,
    "rings-io": {},
    "columns-ttl": {"ttl": TTL - 1},
    "per-packet": {"to": CARD & ~0xFF | 0x42},
}


@dataclass(frozen=True)
class Inputs:
    sizes: tuple[int, ...] = (64,)
    tagged: bool = False
    mixed: bool = False
    batch: int = 256
    scale: float = 1

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    def at_most(self, count: int) -> int:
        """Traffic shrinks with the tables, but does not grow with them."""
        return min(self.scaled(count), count)


@dataclass(frozen=True)
class Workload:
    lookup: str  # l3fwd's name for it.
    programs: dict[str, str]  # pydrv's, by their names here and in forwarders.py.
    version: int = 4
    destinations: int = 0


WORKLOADS = {
    "ipv4-1k": Workload("lpm", {"ipv4-1k": "route"}, 4, 1_000),
    "ipv4-1m": Workload("lpm", {"ipv4-1m": "route", "ipv4-1m-columns": "columns"}, 4, 1_000_000),
    "ipv6-1k": Workload("lpm", {"ipv6-1k": "route"}, 6, 1_000),
    "ipv6-1m": Workload("lpm", {"ipv6-1m": "route"}, 6, 1_000_000),
    "flows": Workload("em", {"flows": "match_flows"}),
    "acl": Workload("acl", {"acl": "match_rules"}),
}
for key in "ipv4-1k", "ipv4-1m", "ipv6-1k", "ipv6-1m":
    WORKLOADS[key].programs[f"route-{key}"] = "linux_router"
NAMES = [*LOOPS, *(n for key, w in WORKLOADS.items() for n in (f"l3fwd-{key}", *w.programs))]


def groups(names: list[str], inputs: Inputs, files: Path) -> Iterator[list[Entry]]:
    """The named programs and their peers, a workload at a time. Tables are kept under `files`."""
    if loops := [name for name in names if name in LOOPS]:
        yield list(_loops(loops, inputs))
    for key, workload in WORKLOADS.items():
        if {f"l3fwd-{key}", *workload.programs} & set(names):
            yield list(_forwarders(key, names, inputs, files))


def _loops(names: list[str], inputs: Inputs) -> Iterator[Entry]:
    rng = np.random.default_rng(SEED)
    packets = tables.flows(rng, 5_000, 4)
    frames = partial(traffic.frames, packets, rng.choice(inputs.sizes, len(packets)), inputs.tagged)
    rivals = {name: "testpmd-macswap" if LOOPS[name] else "testpmd-io" for name in names}
    for name, changes in LOOPS.items():
        if name.startswith("testpmd") and name in (*names, *rivals.values()):
            command = partial(dpdk.testpmd, name.removeprefix("testpmd-"))
            yield Entry(name, command, frames(), frames(**changes))
        elif name in names:
            command = partial(_python, "loops", [name, inputs.batch])
            yield Entry(name, command, frames(), frames(**changes), rivals[name])


def _forwarders(key: str, names: list[str], inputs: Inputs, files: Path) -> Iterator[Entry]:
    workload, peer, rng = WORKLOADS[key], f"l3fwd-{key}", np.random.default_rng(SEED)
    table, packets, hops = _draw(rng, workload, inputs)
    order = rng.permutation(max(len(packets), inputs.at_most(FEWEST_FRAMES))) % len(packets)
    sizes = rng.choice(inputs.sizes, len(order))
    frames = partial(traffic.frames, packets[order], sizes, inputs.tagged)
    entry = partial(Entry, offered=(offered := frames()), warm_up=TABLE_WARM_UP)

    # l3fwd looks for IP straight after the MAC addresses. Given both versions of IP, its exact
    # match loads the flows of only one, and its ACL reorders the packets.
    if not inputs.tagged and (workload.lookup == "lpm" or not inputs.mixed):
        command = l3fwd.prepare(workload.lookup, table, files)
        yield entry(peer, command, expected=l3fwd.forwarded(offered))
    np.save(files / "table.npy", table)
    expected = frames(tables.FIRST_HOP + hops[order].astype(np.uint64), CARD, TTL - 1)
    for name, program in workload.programs.items():
        if name in names:
            command = partial(_python, "forwarders", [program, inputs.batch, files / "table.npy"])
            yield entry(name, command, expected=expected, rival=peer)


def _draw(rng: Generator, workload: Workload, inputs: Inputs) -> list[np.ndarray]:
    """A table, packets for it, and each packet's next hop."""
    versions = (4, 6) if inputs.mixed else (workload.version,)
    parts = []
    for version in versions:
        if workload.lookup == "lpm":
            table = tables.routes(rng, inputs.scaled(ROUTES[version]), version)
            count = inputs.at_most(workload.destinations) // len(versions)
            packets, hops = tables.routed_packets(rng, table, count)
        elif workload.lookup == "em":
            table = tables.flows(rng, inputs.scaled(FLOWS) // len(versions), version)
            packets = table[: FLOWS // len(versions)]
            hops = tables.hop_of_flow(packets)
        else:
            table = tables.rules(rng, inputs.scaled(RULES) // len(versions), version)
            packets, hops = tables.ruled_packets(rng, table, inputs.at_most(FEWEST_FRAMES))
            hops += sum(len(earlier) for earlier, _, _ in parts)
        parts.append((table, packets, hops))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _python(module: str, arguments: list, folder: Path, cpu: int) -> list[str]:
    return [sys.executable, "-m", f"tools.lockstep.{module}", *map(str, [folder, *arguments])]
