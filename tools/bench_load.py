"""The two ends of the range of load: what `fwd` costs when idle, and what overload costs.

The idle figure for `xdp:` needs root. Overload is measured on software NICs.
"""

import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pydrv
from pydrv import sim

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.network import Namespace

IDLE_SECONDS = 5
BATCH = 64
TURNS = 300
REPEATS = 15


def idle_share(*ports: str) -> float:
    """The share of a core that `pydrv fwd` uses, in all its threads, once it has started."""
    command = [sys.executable, "-u", "-m", "pydrv", "fwd", *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        while b"pps" not in (line := process.stdout.readline()):
            assert line, f"{command} ended"
        before = cpu_seconds(process.pid)
        time.sleep(IDLE_SECONDS)
        used = cpu_seconds(process.pid) - before
        process.send_signal(signal.SIGINT)
        process.communicate()
    return used / IDLE_SECONDS


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid(3) returns.


def slow_rate(chip: str, load: int) -> float:
    """Packets a second for an application that reads each in Python, offered `load` times as many.

    The time inside offer() is left out: that is the NIC's work, which costs a real host nothing.
    """
    offered = [bytes(60)] * (load * BATCH)
    with pydrv.open(chip) as port:
        socket = port.socket(pydrv.Umem())
        socket.receive()
        seconds, delivered = 0.0, 0
        for _ in range(TURNS):
            sim.offer(port, offered)
            start = time.perf_counter()
            batch = socket.receive(BATCH)
            for packet in batch:
                sum(packet)
            delivered += len(batch)
            batch.drop()
            seconds += time.perf_counter() - start
        late = 0
        while count := len(socket.receive()):
            late += count
        assert delivered + late + port.counters().dropped == TURNS * len(offered)
    return delivered / seconds


def main() -> None:
    print(f"idle fwd, software NICs: {idle_share('sim:82599', 'sim:82576'):.2%} of a core")
    if os.geteuid() == 0:
        with Namespace() as namespace, namespace.entered():
            namespace.veth("near", "far")
            print(f"idle fwd, xdp: on veth: {idle_share('xdp:near', 'xdp:far'):.2%} of a core")
    for chip in ("sim:82599", "sim:82576"):
        rates = [(slow_rate(chip, 1), slow_rate(chip, 10)) for _ in range(REPEATS)]
        peak = statistics.median(peak for peak, _ in rates)
        kept = statistics.median(overloaded / peak for peak, overloaded in rates)
        print(f"{chip}, offered ten times its {peak / 1e6:.2f} Mpps: keeps {kept:.1%} (simulated)")


if __name__ == "__main__":
    main()
