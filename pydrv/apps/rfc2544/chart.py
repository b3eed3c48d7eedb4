"""A report as a picture, with a panel for each test."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pydrv.apps.charts import save
from pydrv.apps.rfc2544.plan import Report, Row
from pydrv.host.files import Output

LINE_IN_VIEW = 10  # A line rate that is more times the throughput would flatten its bars.


def draw(report: Report, title: str, output: Output) -> None:
    painters = {"throughput": _throughput, "latency": _latency, "loss": _loss}
    painters["back-to-back"] = _back_to_back
    tests = [test for test in painters if test in report.plan.tests]
    shape = (2, 2) if len(tests) == 4 else (1, len(tests))
    figure = Figure(figsize=(max(8, 5.5 * shape[1]), 4 * shape[0]), layout="constrained")
    for test, panel in zip(tests, figure.subplots(*shape, squeeze=False).flat, strict=True):
        panel.yaxis.set_major_formatter(EngFormatter())
        painters[test](panel, report.rows)
        panel.spines[["top", "right"]].set_visible(False)
        if panel.get_legend_handles_labels()[0]:
            panel.legend(frameon=False, fontsize=8)
    figure.suptitle(title, wrap=True)
    save(figure, output)


def _by_size(panel: Axes, rows: list[Row], title: str, unit: str) -> None:
    panel.set_xticks(range(len(rows)), [row.size for row in rows])
    panel.set(title=title, xlabel="packet size, bytes", ylabel=unit, xlim=(-0.6, len(rows) - 0.4))


def _bars(panel: Axes, values: list[float | None], at_least: list[bool]) -> None:
    for is_bound, label, colour in (False, "measured", "C0"), (True, "at least", "C7"):
        bars = {n: v for n, v in enumerate(values) if v is not None and at_least[n] == is_bound}
        if bars:
            drawn = panel.bar(list(bars), list(bars.values()), color=colour, label=label)
            panel.bar_label(drawn, fmt=lambda value: f"{value:,.0f}", fontsize=8)


def _throughput(panel: Axes, rows: list[Row]) -> None:
    rates = [row.throughput_pps for row in rows]
    _bars(panel, rates, [row.limit not in ("device", "link") for row in rows])
    if lines := [row.line_pps for row in rows if row.line_pps]:
        panel.plot(lines, "k_", markersize=24, label="line rate")
        found = [rate for rate in rates if rate]
        if found and max(lines) > LINE_IN_VIEW * max(found):
            panel.set(yscale="log", ylim=(min(found) / 10, None))
    _by_size(panel, rows, "Throughput", "packets a second")


def _latency(panel: Axes, rows: list[Row]) -> None:
    timed = {n: row.latency_us for n, row in enumerate(rows) if row.latency_us}
    for name in ("max", "p99", "mean", "min") if timed else ():
        panel.plot(list(timed), [each[name] / 1e6 for each in timed.values()], "o-", label=name)
    panel.set_ylim(bottom=0)
    panel.yaxis.set_major_formatter(EngFormatter("s"))
    _by_size(panel, rows, "Latency at that rate", "")


def _loss(panel: Axes, rows: list[Row]) -> None:
    for row in rows:
        if row.loss and row.loss[0].pps:
            offered = [100 * trial.pps / row.loss[0].pps for trial in row.loss]
            label = f"{row.size}, of {row.loss[0].pps:,.0f} pps"
            panel.plot(
                offered, [t.loss_percent for t in row.loss], "o-", label=label, clip_on=False
            )
    panel.set(title="Packet loss", xlabel="% of the highest rate offered", ylabel="% lost")
    panel.set(xlim=(0, 105), ylim=(0, 100))


def _back_to_back(panel: Axes, rows: list[Row]) -> None:
    _bars(panel, [row.back_to_back for row in rows], [row.burst_limit != "device" for row in rows])
    _by_size(panel, rows, "Back-to-back", "packets in the longest burst")
