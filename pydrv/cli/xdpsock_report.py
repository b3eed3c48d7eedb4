"""xdpsock's report, column for column, so that what parses the original parses this."""

from pathlib import Path

from pydrv.apps.xdpsock import Benchmark, Sample, SocketSample
from pydrv.errors import UsageError

STATISTICS = {
    "rx dropped": "rx_dropped",
    "rx invalid": "rx_invalid_descs",
    "tx invalid": "tx_invalid_descs",
    "rx queue full": "rx_ring_full",
    "fill ring empty": "rx_fill_ring_empty_descs",
    "tx ring empty": "tx_ring_empty_descs",
}
SHORTEST_INTERVAL = 0.1  # As a share of the usual one.


class Interrupt:
    """The first line of /proc/interrupts that contains some text."""

    def __init__(self, text: str) -> None:
        lines = Path("/proc/interrupts").read_text().splitlines()
        numbers = [line.partition(":")[0].strip() for line in lines if text in line]
        number = next(filter(str.isdecimal, numbers), None)
        if number is None:
            raise UsageError(f"no interrupt is called {text!r}: choose one from /proc/interrupts")
        self._counts = Path(f"/sys/kernel/irq/{number}/per_cpu_count")
        self._before = self._read()

    def _read(self) -> int:
        return sum(map(int, self._counts.read_text().split(",")))

    def count(self) -> int:
        return self._read() - self._before


class Report:
    """Prints each sample with its rates since the one before. Digits group as the locale says."""

    def __init__(
        self,
        interface: str,
        benchmark: Benchmark,
        *,
        mode: str,
        frags: bool,
        extra: bool,
        app: bool,
        interrupt: Interrupt | None,
    ) -> None:
        self._interface, self._benchmark, self._mode = interface, benchmark, mode
        self._frags, self._extra, self._app, self._interrupt = frags, extra, app, interrupt
        self._history: list[tuple[float, dict[object, int]]] = [(0.0, {})]

    def print(self, sample: Sample) -> None:
        # The last sample may follow hard on the one before, too soon to give a rate.
        since, self._before = self._history[-1]
        if sample.seconds - since < SHORTEST_INTERVAL * self._benchmark.interval:
            since, self._before = self._history[0]
        self._seconds, self._counts = sample.seconds - since, dict[object, int]()
        self._history = [self._history[-1], (sample.seconds, self._counts)]

        lines = []
        for number, socket in enumerate(sample.sockets):
            lines += self._socket_block(number, socket)
        if self._app:
            for socket in sample.sockets:
                lines += self._calls_block(socket)
            lines += self._cycle_block(sample.lateness)
        if self._interrupt:
            lines += ["", _row("", "intrs/s", "count")]
            lines.append(_row("irqs", *self._cells("irqs", self._interrupt.count())))
        print("\n".join(lines), flush=True)

    def _cells(self, key: object, count: int) -> tuple[str, str]:
        self._counts[key] = count
        return f"{round((count - self._before.get(key, 0)) / self._seconds):n}", f"{count:n}"

    def _socket_block(self, number: int, socket: SocketSample) -> list[str]:
        title = f" sock{number}@{self._interface}:{socket.queue} {self._benchmark.workload} "
        title += f"{self._mode} {'poll() ' * self._benchmark.poll}"
        columns = ["pps", "pkts", *["fps", "frags"] * self._frags, f"{self._seconds:.2f}"]
        lines = ["", title, _row("", *columns)]
        for way, packets, frags in (
            ("rx", socket.rx_packets, socket.rx_frags),
            ("tx", socket.tx_packets, socket.tx_frags),
        ):
            more = self._cells((number, way, "frags"), frags) if self._frags else ()
            lines.append(_row(way, *self._cells((number, way), packets), *more))
        for label, name in STATISTICS.items() if self._extra else ():
            lines.append(
                _row(label, *self._cells((number, name), getattr(socket.statistics, name)))
            )
        return lines

    def _calls_block(self, socket: SocketSample) -> list[str]:
        if not socket.calls:
            return []
        calls = {
            "rx empty polls": socket.calls["rx_wakeups"],
            "fill fail polls": 0,  # The fill ring is only ever given what it has room for.
            "copy tx sendtos": 0,  # The original's second place to wake Tx from; here there is one.
            "tx wakeup sendtos": socket.calls["tx_wakeups"],
            "opt polls": socket.calls["sleeps"],
        }
        rows = [_row(name, *self._cells((socket.queue, name), n)) for name, n in calls.items()]
        return ["", _row("", "calls/s", "count"), *rows]

    def _cycle_block(self, lateness: dict[str, float]) -> list[str]:
        if not self._benchmark.cycle or not (cycles := int(lateness["count"])):
            return []
        seconds = lateness["least"], lateness["total"] / cycles, lateness["most"]
        nanoseconds = [round(time * 1e9) for time in (self._benchmark.cycle, *seconds)]
        return [
            "",
            _row("", "period", "min", "ave", "max", "cycle", width=10),
            _row("Cyclic TX", *nanoseconds, cycles, width=10),
        ]


def _row(label: str, *cells: object, width: int = 14) -> str:
    return " ".join([f"{label:<18}", *(f"{cell!s:<{width}}" for cell in cells)])
