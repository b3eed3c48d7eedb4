"""How each interface's cost per packet moves with batch, size, flows, family and UMEM.

It runs on the software NIC, and takes the time of the NIC's own ticks out again.
`--soak` forwards an hour's worth of 10G traffic instead, and watches memory.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import pydrv
from pydrv import sim
from pydrv.apps.frames import UdpFlow
from pydrv.captures import Block, Writer
from pydrv.units import parse_sizes

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tools.lockstep import loops
from tools.script import run_script

LOOPS = ("run-io", "run-macswap", "numba-macswap", "rings-io", "batches-io", "columns-ttl")
SECONDS = 0.05
REPEATS = 3
FILE_BYTES = 200 << 20
HOUR_OF_10G = 3600 * 14_880_952


@dataclass(frozen=True)
class Case:
    batch: int = 256
    size: str = "64"
    flows: int = 1
    chip: str = "82599"
    frames: int = 4096

    @property
    def mtu(self) -> int:
        return 9000 if max(parse_sizes(self.size)) > 1518 else 1500

    def packets(self) -> list[bytes]:
        sources = (str(IPv4Address("198.18.0.1") + flow) for flow in range(self.flows))
        return [UdpFlow(src_ip=ip).frame(size) for ip in sources for size in parse_sizes(self.size)]


CHANGES = [
    {},
    *({"batch": batch} for batch in (1, 8, 32, 512)),
    *({"size": size} for size in ("imix", "1518", "9000")),
    {"flows": 10_000},
    {"chip": "82576"},
    {"frames": 40_960},
]


def run_for(seconds: float, loop: str, socket: pydrv.Socket, batch: int) -> None:
    signal.signal(signal.SIGALRM, time_is_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with suppress(TimeoutError):
        loops.start(loop, socket, batch)


def time_is_up(*_: object) -> None:
    raise TimeoutError


def driver_cost(loop: str, case: Case) -> float:
    with pydrv.open(f"sim:{case.chip}", mtu=case.mtu) as port:
        socket = port.socket(pydrv.Umem(case.frames))
        sim.repeat(port, case.packets())
        sim.discard(port)
        port.device.timed = True
        start = time.perf_counter()
        run_for(SECONDS, loop, socket, case.batch)
        seconds = time.perf_counter() - start - port.device.tick_seconds
        return seconds / port.device.sent_frames * 1e9


def command_cost(case: Case) -> float:
    """`pydrv fwd` from a capture file, with the reading of the file and the NICs included."""
    packets = case.packets()
    block = Block.of(packets * -(-8192 // len(packets)))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        writer = Writer(f"{folder}/in.pcap")
        for _ in range(max(FILE_BYTES // block.data.nbytes, 1)):
            writer.write(block)
        writer.close()
        command = [sys.executable, "-m", "pydrv", "fwd", "--json", f"--batch={case.batch}"]
        ports = [f"sim:{case.chip},rx={folder}/in.pcap", f"sim:{case.chip},tx=/dev/null"]
        done = subprocess.run([*command, f"--mtu={case.mtu}", *ports], capture_output=True)
    return 1e3 / json.loads(done.stdout)["mpps"]


def sweep() -> None:
    loops.compiled_swap()
    table = Table("", *LOOPS, "fwd, all in", title="ns per packet, simulated NIC", box=None)
    for change in CHANGES:
        case = Case(**change)
        costs = [min(driver_cost(loop, case) for _ in range(REPEATS)) for loop in LOOPS]
        title = ", ".join(f"{name} {value}" for name, value in change.items()) or "defaults"
        table.add_row(title, *(f"{cost:.1f}" for cost in (*costs, command_cost(case))))
    Console(width=110).print(table)


def soak() -> None:
    with pydrv.open("sim:82599") as port:
        socket = port.socket(pydrv.Umem())
        sim.repeat(port, Case().packets())
        sim.discard(port)
        while (sent := port.counters().tx_packets) < HOUR_OF_10G:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4
            print(f"{sent:>14,} packets (simulated), {resident:,} KiB resident", flush=True)
            for loop in "run-io", "batches-io", "columns-ttl":
                run_for(20 if loop == "run-io" else 5, loop, socket, loops.DEFAULT_BATCH)


def main(hour: Annotated[bool, typer.Option("--soak", help="Watch memory.")] = False) -> None:
    """Sweep the inputs of each interface on the software NIC."""
    soak() if hour else sweep()


if __name__ == "__main__":
    run_script(main)
