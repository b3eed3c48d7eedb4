"""One driver process on a card of its own. It runs only while it is being timed."""

import mmap
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyximport

from pydrv.host import syscalls
from tools.lockstep import device, dpdk

ROOT = Path(__file__).resolve().parents[2]
pyximport.install(build_dir=str(ROOT / "build" / "lockstep"))
from tools.lockstep.card import Card, CardError, bounce  # noqa: E402

START_TIMEOUT = 120


@dataclass
class Entry:
    """A program, and what it is timed on."""

    name: str
    command: Callable[[Path, int], list[str]]  # Given the card's folder and a CPU.
    offered: np.ndarray
    expected: np.ndarray
    rival: str | None = None
    warm_up: int = 10  # Rounds, since other programs have had the caches.

    @property
    def is_dpdk(self) -> bool:
        return self.name.startswith(("testpmd", "l3fwd"))


class Contestant(ExitStack):
    def __init__(self, entry: Entry, cpu: int) -> None:
        super().__init__()
        self.entry, self.cpu = entry, cpu

    def __enter__(self) -> Self:
        # DPDK gives a reset ten microseconds, so it fails if this process is descheduled then.
        for _ in range(5 if self.entry.is_dpdk else 1):
            try:
                if self._start(Path(self.enter_context(tempfile.TemporaryDirectory()))):
                    return self
                log = self._log.read_text()
            except BaseException:
                self.close()
                raise
            self.close()
        raise SystemExit(f"{self.entry.name} did not start:\n{log}")

    def _start(self, folder: Path) -> bool:
        bar = syscalls.memfd_create("bar")
        self.callback(os.close, bar)
        os.ftruncate(bar, device.BAR_SIZE)
        (folder / "bar").symlink_to(f"/proc/{os.getpid()}/fd/{bar}")
        self.card = Card(mmap.mmap(bar, 0))

        command = self.entry.command(folder, self.cpu)
        if not self.entry.is_dpdk:
            os.mkfifo(folder / "interrupt")
            self.card.interrupt_fd = os.open(folder / "interrupt", os.O_RDWR | os.O_NONBLOCK)
            self.callback(os.close, self.card.interrupt_fd)
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                ["taskset", "-c", str(self.cpu), "stdbuf", "-oL", *command],
                stdin=subprocess.PIPE,  # testpmd ends when this closes.
                stdout=log,
                stderr=log,
                cwd=ROOT,
            )
        self.enter_context(self.process)
        self.callback(self.process.kill)

        deadline = time.monotonic() + START_TIMEOUT
        while not (self.card.answer(500_000_000) and self._is_forwarding()):
            failed = self.process.poll() is not None or "Fail to start" in self._log.read_text()
            if failed or time.monotonic() > deadline:
                return False
        side = dpdk if self.entry.is_dpdk else device
        for iova, memory in side.dma_memory(self.process.pid).items():
            self.card.map(iova, memory)
        self.time(1, 768, cold=False)
        return True

    def _is_forwarding(self) -> bool:
        return not self.entry.is_dpdk or dpdk.is_forwarding(self._log.read_text())

    def time(self, rounds: int, packets: int, cold: bool) -> float:
        """The median round's ticks per packet."""
        entry = self.entry
        self.process.send_signal(signal.SIGCONT)
        try:
            ticks = self.card.rounds(
                entry.warm_up + rounds, packets, entry.offered, entry.expected, cold
            )
        except CardError as error:
            raise CardError(f"{entry.name}: {error}\n{self._log.read_text()[-2000:]}") from None
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        return statistics.median(ticks[entry.warm_up :])


def core_distance(cpu: int) -> float:
    """Ticks for a cache line to travel from this thread's core to `cpu` and back."""
    shared, trips = mmap.mmap(-1, mmap.PAGESIZE), 500
    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {cpu})) as partner:
        partner.submit(bounce, shared, 1, trips)
        return statistics.median(bounce(shared, 0, trips))
