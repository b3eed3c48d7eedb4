"""What a comparison is asked to measure, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydrv.errors import UsageError
from pydrv.units import CRC, ETHERNET_HEADER, MAX_SIZE, MIN_SIZE

TESTPMD_DRIVERS = ("dpdk", "testpmd-pydrv", "testpmd-kernel")  # the last two through AF_XDP
DRIVERS = ("pydrv", "kernel-zc", "kernel-copy", "kernel-skb", *TESTPMD_DRIVERS)
WORKLOADS = ("rxdrop", "txonly", "l2fwd")
MOST_SIZES = 32
LARGEST_BATCH = 512  # testpmd's
MOST_FLOWS = 1 << 16


class Case(NamedTuple):
    workload: str
    size: int  # with the CRC
    batch: int
    flows: int

    @property
    def mtu(self) -> int:
        return max(1500, self.size - ETHERNET_HEADER - CRC)

    @property
    def circulating_batches(self) -> int:
        """How many batches each port puts into a closed loop, so that neither runs dry."""
        return max(1, 256 // self.batch)


@dataclass(frozen=True)
class Plan:
    """What `compare` measures: each driver, on each workload, at each packet size."""

    drivers: Sequence[str] = DRIVERS  # as docs/compare.md names them
    workloads: Sequence[str] = WORKLOADS  # likewise
    sizes: Sequence[int] = (64, 1500)  # of packets, with the CRC
    flows: int = 1  # how many flows the packets belong to
    batch: int = 64  # the most packets to move at once
    repeats: int = 3  # how often each case is measured
    duration: float | None = None  # the time of one repeat; with None, `compare` chooses it

    def __post_init__(self) -> None:
        for names, known in (self.drivers, DRIVERS), (self.workloads, WORKLOADS):
            for name in names or [""]:
                if name not in known:
                    raise UsageError(f"cannot compare {name!r}: choose from {', '.join(known)}")
        if not 1 <= len(self.sizes) <= MOST_SIZES:
            raise UsageError(
                f"cannot measure {len(self.sizes)} sizes: list up to {MOST_SIZES}, as in 64,1500"
            )
        for name, value, least, most in (
            *(("size", size, MIN_SIZE, MAX_SIZE) for size in self.sizes),
            ("flows", self.flows, 1, MOST_FLOWS),
            ("batch", self.batch, 1, LARGEST_BATCH),
            ("repeats", self.repeats, 1, 1000),
        ):
            if not least <= value <= most:
                raise UsageError(f"{name} cannot be {value}: use {least} to {most}")
        if self.duration is not None and not self.duration > 0:
            raise UsageError(f"duration cannot be {self.duration}: give seconds above 0")

    @property
    def cases(self) -> list[Case]:
        return [
            Case(workload, size, self.batch, self.flows)
            for workload in self.workloads
            for size in self.sizes
        ]


@dataclass(frozen=True)
class Result:
    """What `compare` measured for one driver, workload and packet size."""

    driver: str  # as in the plan
    workload: str  # as in the plan
    size: int  # the packets' size, with the CRC
    settings: str  # how the driver was run
    mpps: float  # the median of `repeats`
    repeats: list[float]  # each reading, in Mpps
    spread: float  # their range, as a share of the median
    loss: float | None  # the share of what was sent that did not arrive
    cores: float | None  # CPU time over elapsed time, the kernel's included
    cpu_ns_per_packet: float | None  # that CPU time for each packet, in nanoseconds
    instructions_per_packet: float | None  # known only under the lab's `--icount`
    above_link_rate: bool  # whether the rate is more than the link can carry


class Missing(NamedTuple):
    """A case that `compare` could not measure."""

    driver: str  # as in the plan
    workload: str  # as in the plan
    size: int  # the packets' size, with the CRC
    reason: str  # why there is no figure


@dataclass
class Report:
    """The result of `compare`."""

    conditions: dict[str, object]  # the machine, the ports and the versions
    results: list[Result] = field(default_factory=list)  # one for each driver and case
    missing: list[Missing] = field(default_factory=list)  # what could not be measured, and why
    errors: list[str] = field(default_factory=list)  # why the figures are not to be trusted
    interrupted: bool = False  # whether Ctrl-C ended it
