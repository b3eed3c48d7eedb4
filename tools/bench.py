"""CPU cost per packet of pydrv and of DPDK's testpmd and l3fwd, on the same file-backed 82599.

Needs root, two cores, x86-64, and Debian's dpdk-dev and dpdk-doc. docs/performance.md explains the
method.
"""

import itertools
import json
import os
import platform
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
if platform.machine() != "x86_64":
    sys.exit("the card is written for x86-64")
from tools.lockstep import dpdk, l3fwd, traffic, workloads
from tools.lockstep.contestant import Contestant, Entry, core_distance
from tools.script import run_script

NAMES = ", ".join(workloads.NAMES)
STATES = ("near", "far", "cold")
FAR = 500  # Ticks for a cache line's round trip, above which two cores share no cache.
FULL = 768
ROUNDS = {FULL: 50, 32: 400, 8: 400}  # How many rounds of so many packets make a run.
IN_SMALL_ROUNDS = ("testpmd-macswap", "run-macswap", "numba-macswap")
HUGE_PAGES = 160
MORE_HUGE_PAGES = 4096  # For large tables. The kernel makes these only when they are asked for.
HUGE_POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")

Samples = dict[tuple[str, int, str], list[float]]  # By name, packets in a round, and state.


@contextmanager
def huge_pages() -> Iterator[None]:
    """Lend both drivers huge pages, and take them away again."""
    missing = max(HUGE_PAGES - int((HUGE_POOL / "free_hugepages").read_text()), 0)
    with ExitStack() as stack:
        for name, more in ("nr_hugepages", missing), ("nr_overcommit_hugepages", MORE_HUGE_PAGES):
            before = (HUGE_POOL / name).read_text()
            stack.callback((HUGE_POOL / name).write_text, before)
            (HUGE_POOL / name).write_text(str(int(before) + more))
        yield


def heats(field: list[Contestant]) -> Iterator[tuple[Contestant, int]]:
    """Each contestant and size of round."""
    for packets in ROUNDS:
        for contestant in field:
            if packets == FULL or contestant.entry.name in IN_SMALL_ROUNDS:
                yield contestant, packets


def measure(entries: list[Entry], cpu: int, launches: int, turns: int) -> tuple[Samples, int]:
    """Time the programs in turn on `cpu`. Returns their ticks, and how many frames were checked."""
    samples: Samples = defaultdict(list)
    verified = 0
    for _ in range(launches):  # Each launch gets other physical pages, and so other cache sets.
        with ExitStack() as stack:
            field = [stack.enter_context(Contestant(entry, cpu)) for entry in entries]
            for _ in range(turns):
                for contestant, packets in heats(field):
                    far = core_distance(cpu) > FAR
                    run = partial(contestant.time, ROUNDS[packets], packets)
                    ticks = {"far" if far else "near": run(cold=False)}
                    if not far:
                        ticks["cold"] = run(cold=True)
                    if far == (core_distance(cpu) > FAR):  # A hypervisor may move a core.
                        for state, value in ticks.items():
                            samples[contestant.entry.name, packets, state].append(value)
            verified += sum(contestant.card.verified for contestant in field)
    return samples, verified


def summarize(entries: list[Entry], samples: Samples) -> Iterator[dict]:
    """A row for each program and state. In rounds of 8, "run-macswap" is "run-macswap/8"."""
    for packets, entry, state in itertools.product(ROUNDS, entries, STATES):
        if ticks := samples.get((entry.name, packets, state)):
            peer = samples.get((entry.rival, packets, state))
            low, median, high = np.percentile(ticks, [25, 50, 75])
            yield {
                "loop": entry.name if packets == FULL else f"{entry.name}/{packets}",
                "state": state,
                "ticks": median,
                "quartiles": [low, high],
                "runs": len(ticks),
                "speed": np.median(peer) / median if peer else None,
            }


def show(results: list[dict], verified: int, batch: int) -> None:
    cells = {
        (row["loop"], row["state"]): f"{row['ticks']:.1f}"
        + (f" ({row['speed']:.2f}x)" if row["speed"] else "")
        for row in results
    }
    table = Table(
        "loop",
        *STATES,
        title="TSC ticks per packet, and speed as a multiple of DPDK's",
        caption=f"Simulated 82599, CPU cost only. {verified:,} packets verified. "
        f"DPDK's burst is {dpdk.BURST}, and pydrv's batch {batch}.",
    )
    for loop in dict.fromkeys(row["loop"] for row in results):
        table.add_row(loop, *(cells.get((loop, state), "not offered") for state in STATES))
    Console().print(table)


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Of {NAMES}.")] = None,
    launches: Annotated[int, typer.Option(min=1, help="Times that each driver is started.")] = 3,
    turns: Annotated[int, typer.Option(min=1, help="Runs of each driver per launch.")] = 15,
    size: Annotated[int, typer.Option(min=64, max=1518, help="Packet size with the CRC.")] = 64,
    imix: Annotated[bool, typer.Option("--imix", help="Sizes 64, 594 and 1518, as 7:4:1.")] = False,
    vlan: Annotated[bool, typer.Option("--vlan", help="Tag packets. l3fwd cannot run.")] = False,
    mixed: Annotated[
        bool, typer.Option("--mixed", help="Give tables IPv4 and IPv6. l3fwd can only route.")
    ] = False,
    batch: Annotated[int, typer.Option(min=1, max=512, help="pydrv's batch size.")] = 256,
    scale: Annotated[float, typer.Option(min=0.001, max=10, help="Multiplies table sizes.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time pydrv beside DPDK. Example: sudo .venv/bin/python tools/bench.py run-io ipv4-1m"""
    if unknown := set(names or ()) - set(workloads.NAMES):
        sys.exit(f"there is no loop {min(unknown)}: choose from {NAMES}")
    if os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        sys.exit("this needs root (for huge pages and their addresses) and two cores")
    if not l3fwd.is_installed():
        sys.exit("testpmd or the source of l3fwd is missing: apt-get install dpdk-dev dpdk-doc")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    inputs = workloads.Inputs(traffic.IMIX if imix else (size,), vlan, mixed, batch, scale)
    l3fwd.program()  # Built now, while it can have every core.
    card_cpu, driver_cpu = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {card_cpu})
    results, verified = [], 0
    with huge_pages(), tempfile.TemporaryDirectory() as files:
        for entries in workloads.groups(names or workloads.NAMES, inputs, Path(files)):
            samples, frames = measure(entries, driver_cpu, launches, turns)
            results += summarize(entries, samples)
            verified += frames
    if as_json:
        conditions = {"nic": "simulated 82599", **vars(inputs), "dpdk_burst": dpdk.BURST}
        conditions["frames_verified"] = verified
        print(json.dumps({"conditions": conditions, "results": results}, indent=1))
    else:
        show(results, verified, batch)


if __name__ == "__main__":
    run_script(main)
