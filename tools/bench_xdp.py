"""What an `xdp:` port costs beside a C program that makes the same system calls.

Packets circle on a veth pair in a network namespace of its own, on one core, so the time of the
kernel is included. Needs root and a C compiler.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pydrv

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.network import Namespace
from tools.script import run_script

SECONDS = 0.1


def time_c(program: Path, packets: int, size: int) -> float:
    arguments = [program, "reflect", "near", "far", packets, packets, size, SECONDS]
    return float(subprocess.check_output([str(word) for word in arguments]))


def time_pydrv(loop: str, packets: int, size: int) -> float:
    with pydrv.open("xdp:near") as one, pydrv.open("xdp:far") as other:
        umem = pydrv.Umem()
        near, far = one.socket(umem), other.socket(umem)
        near.send(umem.batch([b"\2" * size] * packets))
        start = time.perf_counter()
        if loop == "run":
            pydrv.run({near: near, far: far}, duration=SECONDS, busy=True)
        while time.perf_counter() - start < SECONDS:
            for _ in range(32):
                near.send(near.receive())
                far.send(far.receive())
        elapsed = time.perf_counter() - start
        return elapsed * 1e9 / (near.totals().received + far.totals().received)


def main(repeats: int = 9, size: int = 60, batches: list[int] = [1, 16, 64, 256]) -> None:  # noqa: B006
    """Print nanoseconds per packet, and the median of each loop's excess over C in its turn."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder, Namespace() as namespace, namespace.entered():
        program = Path(folder, "xdp_reference")
        source = Path(__file__).with_name("xdp_reference.c")
        subprocess.run(["cc", "-O2", "-o", program, source], check=True)
        namespace.veth("near", "far")
        for packets in batches:
            times = defaultdict(list)
            for _ in range(repeats):
                times["C"].append(time_c(program, packets, size))
                for loop in ("run", "receive/send"):
                    times[loop].append(time_pydrv(loop, packets, size))
            reference = times.pop("C")
            line = f"batch {packets:3}: C {statistics.median(reference):5.0f} ns"
            for loop, own in times.items():
                excess = statistics.median(a / b - 1 for a, b in zip(own, reference, strict=True))
                line += f"   {loop} {statistics.median(own):5.0f} ns ({excess:+.1%})"
            print(line)


if __name__ == "__main__":
    run_script(main)
