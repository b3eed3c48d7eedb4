"""What gen reports of one run, or of a search."""

from dataclasses import asdict
from typing import Any

from pydrv.apps.generate import Generated, generate, search
from pydrv.cli.display import Reporter
from pydrv.cli.rfc2544_report import outcome
from pydrv.errors import LinkError
from pydrv.xsk.port import Port


class Run:
    """Call generate() or search() while the ports are open, and summarize() afterwards."""

    def __init__(self, near: Port, far: Port | None, json: bool) -> None:
        self.near, self.far = near, far
        ports = [near] if far in (None, near) else [near, far]
        self.reporter = Reporter(ports, json=json, forwarding=False)
        self.trials: list[Generated] = []
        self.best: Generated | None = None
        self.tolerance: float | None = None  # of a search

    def generate(self, **options: Any) -> None:
        self.best = generate(self.near, receiver=self.far, watch=self.reporter.watch, **options)
        self.trials.append(self.best)

    def search(self, tolerance: float, **options: Any) -> None:
        def on_trial(trial: Generated) -> None:
            self.trials.append(trial)
            text = "interrupted" if trial.interrupted else outcome(trial.as_trial())
            self.reporter.say(f"trial {len(self.trials)}: {text}")

        assert self.far
        self.tolerance = options["tolerance"] = tolerance
        options |= {"on_trial": on_trial, "watch": self.reporter.watch}
        self.best = search(self.near, self.far, **options)

    def summarize(self) -> None:
        best, last = self.best, self.trials[-1]
        results, lines = self._results(best) if best else ({}, [])
        if self.tolerance is not None:
            results["lossless_mpps"] = best.pps / 1e6 if best else None
            results["trials"] = [asdict(each) | {"mpps": each.pps / 1e6} for each in self.trials]
            if best:
                loss = f"losing up to {self.tolerance:g}%" if self.tolerance else "without loss"
                limit = ", the most that was tried" * (best is self.trials[0])
                lines.insert(0, f"highest rate {loss}: {self.reporter.labelled(best.pps)}{limit}")
        # The ports' totals include every trial, learning packets and answers to neighbours.
        shown = best or last
        results["sent"], self.reporter.seconds = sum(way.sent for way in shown.ways), shown.seconds
        self.reporter.summarize(results, lines, [*last.warnings, *last.advice()])
        if not best and not last.interrupted:
            assert self.far
            path = f"from {self.near.name} to {self.far.name}"
            raise LinkError(f"every trial lost packets: check the path {path}")

    def _results(self, result: Generated) -> tuple[dict[str, Any], list[str]]:
        if not result.reverse:
            return asdict(result.arrivals) if result.arrivals else {}, _describe(result)
        assert self.far
        results, lines, names = {}, [], [self.near.name, self.far.name]
        for key, way in zip(("forward", "reverse"), result.ways, strict=True):
            assert way.arrivals
            results[key] = {"sent": way.sent, "mpps": way.pps / 1e6} | asdict(way.arrivals)
            lines += [f"{' to '.join(names)}: {self.reporter.labelled(way.pps)}"]
            lines += [f"  {line}" for line in _describe(way)]
            names.reverse()
        return results, lines


def _describe(result: Generated) -> list[str]:
    if not (arrivals := result.arrivals):
        return []
    share = arrivals.lost / result.sent if result.sent else 0
    counts = [f"{arrivals.lost:,} lost ({100 * share:.3g}%)", f"{arrivals.reordered:,} reordered"]
    counts += [f"{arrivals.duplicated:,} duplicated"] * bool(arrivals.duplicated)
    counts += [f"{arrivals.foreign:,} from elsewhere"] * bool(arrivals.foreign)
    latency = ", ".join(
        f"{name} {us:.{int(us < 100)}f}" for name, us in arrivals.latency_us.items()
    )
    return [f"of {result.sent:,}: {', '.join(counts)}", f"latency in µs: {latency or 'unknown'}"]
