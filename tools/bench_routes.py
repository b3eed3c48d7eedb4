"""CPU time that `pydrv route` takes to mirror a million routes. Needs root.

The router runs on two software NICs in a network namespace of its own, and `ip -batch` changes the
routes. The time is the whole process's, the kernel's work on its behalf included.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated

import numpy as np
import typer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from pydrv.apps.workers import in_thread
from pydrv.host.namespaces import CLONE_NEWNET
from pydrv.host.syscalls import checked, libc
from pydrv.router.router import Router
from tools.lockstep import tables, traffic
from tools.script import run_script

SET_UP = """
    echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding > /dev/null
    ip address add 10.0.0.1/24 dev pd0
    ip address add fd00::1/64 dev pd0 nodad
"""
GATEWAYS = {4: "10.0.0.{}", 6: "fd00::{:x}"}

shell = partial(subprocess.run, shell=True, check=True)


def commands(ipv4: int, ipv6: int) -> str:
    rng = np.random.default_rng(1)
    table = np.concatenate([tables.routes(rng, ipv4, 4), tables.routes(rng, ipv6, 6)])
    return "".join(
        f"route add {traffic.as_prefix(address, length, version)} "
        f"via {GATEWAYS[version].format(2 + hop % 250)}\n"
        for version, length, hop, address in rng.permutation(table).tolist()
    )


def main(
    ipv4: Annotated[int, typer.Option(min=1, help="IPv4 routes.")] = 1_000_000,
    ipv6: Annotated[int, typer.Option(min=1, help="IPv6 routes.")] = 200_000,
) -> None:
    """Example: sudo .venv/bin/python tools/bench_routes.py"""
    checked(libc.unshare(CLONE_NEWNET))
    with tempfile.NamedTemporaryFile("w") as batch, Router(["sim:82599"] * 2, len) as router:
        batch.write(commands(ipv4, ipv6))
        batch.flush()
        add, fib = partial(shell, f"ip -batch {batch.name}"), router.state.fib
        awake, step = Event(), router.mirror.step
        router.mirror.step = lambda now: awake.wait() and step(now)  # so that it can be held up
        awake.set()
        workers = [in_thread(worker) for worker in router.workers]

        def timed(title: str, change: Callable[[], object], is_done: Callable[[], bool]) -> None:
            cpu, dumps = time.process_time(), router.mirror.dumps
            change()
            changed = time.monotonic()
            while not (is_done() and router.mirror.is_current):
                if any(worker.done() for worker in workers):
                    raise SystemExit([worker.exception() for worker in workers if worker.done()])
                time.sleep(0.05)
            print(
                f"{title}: {time.process_time() - cpu:.1f} s of CPU, {router.mirror.dumps - dumps} "
                f"dumps, {len(fib):,} routes {time.monotonic() - changed:.1f} s later"
            )

        def add_unseen() -> None:
            awake.clear()
            add()
            awake.set()

        is_full = lambda: len(fib) >= ipv4 + ipv6  # noqa: E731
        for title, change in ("as they come", add), ("after an overrun", add_unseen):
            shell(SET_UP)
            timed(title, change, is_full)
            timed("link down", partial(shell, "ip link set pd0 down"), lambda: not len(fib))
            shell("ip address flush pd0; ip link set pd0 up")
        router.stop()
        for worker in workers:
            worker.result()
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    run_script(main)
