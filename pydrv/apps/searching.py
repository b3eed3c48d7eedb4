"""The search for the highest load that a device carries: a rate, or the length of a burst."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real

from pydrv.errors import UsageError

PRECISION = 0.01
MAX_TRIALS = 32
MAX_REPEATS = 2  # of a trial whose loss may be the generator's own doing
SHORTFALL = 0.98  # A generator that offers less of a load than this has not kept up.


@dataclass(frozen=True)
class Trial:
    """What came of offering one load."""

    size: str  # the packets' size, as in the plan
    asked_pps: float | None  # the rate that was asked for; None is top speed
    pps: float  # the rate that was really offered
    sent: int  # the packets that were sent
    lost: int  # those of them that did not arrive
    doubtful: int = 0
    """How many of the lost packets the generator itself may have lost.

    Its own ports dropped them, or it was held up and then sent them in a burst.
    """
    latency_us: dict[str, float] = field(default_factory=dict)  # as in `Arrivals`

    @property
    def loss_percent(self) -> float:
        """The share of `sent` that was lost, or 100 if nothing was sent."""
        return 100 * self.lost / self.sent if self.sent else 100.0

    @property
    def fell_short(self) -> bool:
        return self.asked_pps is None or self.pps < SHORTFALL * self.asked_pps


def check_tolerance(percent: object) -> None:
    if not (isinstance(percent, Real) and 0 <= float(percent) < 100):
        raise UsageError(
            f"a tolerance of {percent!r} is out of range: give a percentage from 0 to under 100"
        )


class Search:
    """Closes in on the highest load that loses at most `tolerance` percent.

    Halving alone would take a dozen trials. But what a device delivers under overload is nearly
    always close to the answer. So the search starts there, and takes growing steps until it has
    the answer between two trials. Only then does it halve.
    """

    def __init__(self, tolerance: float = 0.0, *, bursts: bool = False) -> None:
        check_tolerance(tolerance)
        self.tolerance, self.bursts = tolerance, bursts
        self.best: Trial | None = None  # so far
        self.failures: list[Trial] = []  # from the highest load down

    def run(self, offer: Callable[[float | None], Trial], most: float | None) -> Trial | None:
        """`offer` makes a trial at a load: first `most`, which may be None for top speed."""
        trial = self._try(offer, most)
        if self.best or trial.lost == trial.sent:
            return self.best  # If nothing arrives, no load will do.
        low, step = 0.0, PRECISION / 2
        load = high = self._load_of(trial)
        for _ in range(MAX_TRIALS):
            # The bounds move to the load asked for, which a busy sender may have fallen short of.
            if self._excess(trial) <= 0:
                low = load
                load = min(low * (1 + step), (low + high) / 2)
            else:
                high = load
                load = min(high / (1 + step), self._estimate(trial) or high / 2)
                load = max(load, (low + high) / 2) if low else load
            if low >= high * (1 - PRECISION) or high - low <= 1:
                break
            if self.bursts:
                load = max(math.floor(load), low + 1)
            trial, step = self._try(offer, load), min(2 * step, 1)
        return self.best

    @property
    def blames_generator(self) -> bool:
        """Whether the device may carry more than was found, because the generator was the limit."""
        if not self.failures:
            return bool(self.best and self.best.fell_short)
        starved = self.best and self.best.fell_short and not self.bursts
        return self._is_doubtful(self.failures[-1]) or bool(starved)

    def _try(self, offer: Callable[[float | None], Trial], load: float | None) -> Trial:
        for _ in range(1 + MAX_REPEATS):
            trial = offer(load)
            if not self._is_doubtful(trial) or trial.fell_short:
                break
        if self._excess(trial) > 0 or not trial.sent:
            self.failures.append(trial)
        elif self.best is None or self._load_of(trial) > self._load_of(self.best):
            self.best = trial
        return trial

    def _load_of(self, trial: Trial) -> float:
        return trial.sent if self.bursts else trial.pps

    def _excess(self, trial: Trial) -> int:
        """The packets that it lost beyond the tolerance."""
        return trial.lost - math.floor(round(trial.sent * self.tolerance / 100, 6))

    def _estimate(self, failure: Trial) -> float:
        """The load that would just pass, if the device always delivers as much as it did here."""
        return self._load_of(failure) * (100 - failure.loss_percent) / (100 - self.tolerance)

    def _is_doubtful(self, trial: Trial) -> bool:
        """Whether it may have failed only through the generator's fault."""
        if not 0 < self._excess(trial) <= trial.doubtful or trial.lost == trial.sent:
            return False
        if self._excess(trial) > 2 * PRECISION * trial.sent:
            return True
        # Close to a limit that a plain overload has shown, a little loss needs no other cause.
        limits = [self._estimate(each) for each in self.failures if each.lost > each.doubtful]
        load = self._load_of(trial)
        return not any(math.isclose(load, limit, rel_tol=2 * PRECISION) for limit in limits)
