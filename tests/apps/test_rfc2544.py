"""RFC 2544's procedure, against a device that is only arithmetic."""

import json
from dataclasses import dataclass, replace
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest

import pydrv
from pydrv import sim
from pydrv.apps import charts
from pydrv.apps import generate as generator
from pydrv.apps.generate import Arrivals, Generated
from pydrv.apps.rfc2544 import Plan, benchmark
from pydrv.apps.searching import Trial
from pydrv.cli import rfc2544_report
from pydrv.errors import DeviceError, UsageError
from pydrv.units import parse_sizes

ENDS = [SimpleNamespace(name=f"sim:{chip}", simulated=True) for chip in ("82599", "x540")]


@dataclass
class Device:
    """It forwards `capacity` packets a second, and queues `buffer` more."""

    capacity: float = 100e3
    buffer: int = 0
    generator: float = 100e6  # the most that can be offered
    link_speed: int = 10_000
    sizes: range = range(64, 9019)
    longest: int = 9018
    mishap: object = lambda trial: trial

    def mean_size(self, size):
        return fmean(parse_sizes(size))

    def check_path(self):
        pass

    def carries(self, size):
        return size <= self.longest

    def trial(self, size, pps, seconds, count):
        offered = min(pps or self.generator, self.generator)
        sent = count or max(int(offered * seconds), 1)
        lost = max(sent - int(self.capacity * sent / offered + self.buffer), 0)
        latency = dict.fromkeys(("min", "mean", "p99", "max"), offered / fmean(parse_sizes(size)))
        return self.mishap(Trial(size, pps, offered, sent, lost, 0, latency))


def measure(device, tests="throughput", sizes=64, **options):
    report = benchmark(device, Plan(sizes, tests, **options))
    return report.rows[0], report


@pytest.mark.parametrize("capacity", [900, 20e3, 3.3e6, 14.8e6])
def test_throughput_is_found_in_few_trials(capacity):
    row, report = measure(Device(capacity))
    assert 0.99 * capacity - 1 <= row.throughput_pps <= capacity + 1
    assert row.limit == "device" and len(report.trials) <= 5
    assert row.latency_us["mean"] == row.throughput_pps / 64


@pytest.mark.parametrize("share", [0.001, 0.3, 1.7, 40])
def test_throughput_is_found_when_overload_misleads(share):
    """Under overload, one device collapses and another loses just a little."""

    def mishap(trial):
        delivered = min(share * 500e3, trial.sent - 1)
        return replace(trial, lost=trial.sent - int(delivered)) if trial.lost else trial

    row, _ = measure(Device(mishap=mishap))
    assert 99e3 <= row.throughput_pps <= 100e3 + 1


def test_the_default_trials_are_long_enough_to_see_through_a_buffer():
    assert measure(Device(20e3, buffer=1000))[0].throughput_pps == pytest.approx(20e3, rel=0.011)


def test_a_tolerance_lets_some_loss_pass():
    assert measure(Device(), tolerance=20)[0].throughput_pps == pytest.approx(125e3, rel=0.01)
    leaky = Device(mishap=lambda trial: replace(trial, lost=trial.lost + 1))
    assert measure(leaky)[0].throughput_pps == 0
    assert measure(leaky, tolerance=0.01)[0].throughput_pps == pytest.approx(100e3, rel=0.01)


@pytest.mark.parametrize(
    ("device", "rate", "pps", "limit"),
    [
        (Device(20e6), None, 14_880_952, "link"),
        (Device(20e6), "40Gbit", 14_880_952, "link"),
        (Device(20e6), "10%", 1_488_095, "rate"),
        (Device(20e6, generator=2e6), None, 2e6, "generator"),
        (Device(20e6, generator=2e6, link_speed=0), None, 2e6, "generator"),
        (Device(mishap=lambda trial: replace(trial, doubtful=trial.lost)), None, 1e5, "generator"),
    ],
)
def test_the_limit_is_named(device, rate, pps, limit):
    row, _ = measure(device, rate=rate)
    assert (row.throughput_pps, row.limit) == (pytest.approx(pps, rel=0.01), limit)


def test_a_trial_that_the_generator_spoilt_is_repeated():
    seen = set()

    def first_time_held_up(trial):
        if trial.lost:  # Overload gives no hint of the answer.
            return replace(trial, lost=trial.sent - 1000)
        if trial.pps in seen:
            return trial
        seen.add(trial.pps)
        return replace(trial, lost=500, doubtful=600)

    row, _ = measure(Device(mishap=first_time_held_up))
    assert (row.throughput_pps, row.limit) == (pytest.approx(100e3, rel=0.01), "device")


def test_jitter_at_the_device_s_limit_is_not_blamed_on_the_generator():
    row, report = measure(Device(mishap=lambda trial: replace(trial, doubtful=20_000)))
    assert (row.throughput_pps, row.limit) == (pytest.approx(100e3, rel=0.01), "device")
    assert len(report.trials) <= 5


def test_the_loss_curve_goes_down_in_tenths_until_two_trials_lose_nothing():
    row, _ = measure(Device(600e3, generator=1e6), "loss")
    assert [trial.pps / 1e5 for trial in row.loss] == [10, 9, 8, 7, 6, 5]
    assert [round(trial.loss_percent) for trial in row.loss] == [40, 33, 25, 14, 0, 0]
    assert len(measure(Device(10), "loss")[0].loss) == 10


@pytest.mark.parametrize("buffer", [0, 1, 37, 5000])
def test_the_longest_burst_is_found(buffer):
    row, _ = measure(Device(1000, buffer), "back-to-back", repeats=2)
    assert row.bursts == pytest.approx([buffer] * 2, rel=0.01)
    assert (row.burst_limit, round(row.burst_pps)) == ("device", 14_880_952)


def test_a_device_that_keeps_up_has_no_longest_burst():
    row, report = measure(Device(20e6), "back-to-back", duration=2)
    assert (row.bursts, row.burst_limit, len(report.trials)) == ([29_761_904], "duration", 1)


@pytest.mark.parametrize(
    ("device", "sizes", "notes"),
    [
        (Device(), "64 128 256 512 1024 1280 1518", 0),
        (Device(sizes=range(82, 1519), longest=1468), "82 128 256 512 1024 1280 1468", 2),
        (Device(sizes=range(64, 1019)), "64 128 256 512 1018", 1),
        (Device(longest=64), "64", 1),
    ],
)
def test_the_standard_sizes_are_adapted_to_the_path(device, sizes, notes):
    _, report = measure(device, sizes=None)
    assert ([row.size for row in report.rows], len(report.notes)) == (sizes.split(), notes)


def test_chosen_sizes_are_never_adapted():
    _, report = measure(Device(longest=1518), " Throughput ", ["IMIX, 2000", np.int64(64), 64])
    assert [(row.size, round(row.mean_size)) for row in report.rows] == [("imix", 362), ("64", 64)]
    [error] = report.errors
    assert error.startswith("packets of 2000 bytes do not arrive whole")


@pytest.mark.parametrize("ending", [KeyboardInterrupt(), DeviceError("the NIC is gone")])
def test_an_early_end_keeps_what_was_measured(ending, capsys):
    passed = []

    def mishap(trial):
        if passed:
            raise ending
        if trial.size == "128" and not trial.lost:
            passed.append(trial)
        return trial

    report = benchmark(Device(mishap=mishap), Plan())
    assert [(row.size, row.limit) for row in report.rows] == [("64", "device"), ("128", None)]
    assert report.rows[1].throughput_pps == passed[0].pps
    assert report.errors == list(ending.args) and report.interrupted == (not ending.args)
    rfc2544_report.print_tables(report, ENDS, False)
    assert "unfinished" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options",
    [
        {"sizes": [63]},
        {"sizes": []},
        {"tests": "speed"},
        {"tolerance": 100},
        {"tolerance": float("nan")},
        {"repeats": 0},
        {"duration": -1},
        {"rate": "fast"},
    ],
)
def test_a_bad_plan_is_refused(options):
    with pytest.raises(UsageError):
        Plan(**options)


@pytest.fixture
def report():
    return benchmark(Device(900e3, 500, generator=1e6), Plan([64, 1518], rate="2Mpps"))


def test_the_tables_and_json_say_what_the_figures_are_worth(report, capsys):
    report.rows[0].limit = "generator"
    rfc2544_report.print_tables(report, ENDS, False)
    text = " ".join(capsys.readouterr().out.split())
    assert "sim:82599 (simulated) to sim:x540 (simulated)" in text
    assert "1518 812.74 kpps 10.00 Gbit/s 100% link" in text
    assert "64 1.00 Mpps 9.9 0 0" in text
    assert "The generator was the limit at size 64" in text
    assert "Bursts were sent below the link's rate" in text
    assert "throughput trials of 5 s, not 60" in text
    document = json.loads(json.dumps(rfc2544_report.as_json(report, ENDS, False)))
    assert document["simulated"] and document["trial_seconds"]["loss"] == 1
    assert document["results"][0]["back_to_back"] == pytest.approx(5000, rel=0.01)


@pytest.mark.slow
def test_the_chart_has_a_panel_for_each_test(report, tmp_path):
    from pydrv.apps.rfc2544.chart import draw

    with charts.prepare(tmp_path / "chart.svg") as output:
        draw(report, "a title", output)
    text = (tmp_path / "chart.svg").read_text()
    assert all(word in text for word in ("Throughput", "Latency", "Packet loss", "Back-to-back"))


SIMULATED = "gen", "sim:82599", "--rx", "sim:82576"


def test_the_command_runs_on_software_nics(command):
    options = "--src-ip", "2001:2::1", "--both", "--tests", "latency", "-r", "1kpps", "-d", "10ms"
    outcome = command(*SIMULATED, "--rfc2544", "--json", *options)
    rows = outcome.json["results"]
    assert [row["size"] for row in rows] == ["84", "128", "256", "512", "1024", "1280", "1518"]
    for latency in (row["latency_us"] for row in rows):
        assert 0 < latency["min"] <= latency["mean"] * 1.001 <= latency["max"] * 1.002
    assert outcome.json["simulated"] and outcome.err.count(", 0 lost") == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rfc2544 --count 5", "leave out --count"),
        ("--rfc2544 --search", "leave out --search"),
        ("--rfc2544 --size 128,64 --src-ip 2001:2::1", "84 or more"),
        ("--rfc2544 --chart chart.txt", "end its name"),
        ("--tests loss", "option of --rfc2544"),
        ("--tolerance 1%", "add --search"),
        ("--search --tolerance 100", "out of range"),
        ("--gateway router", "no host's IP address"),
        ("--gateway 10.0.0.1 --dst-mac 02:00:00:00:00:09", "only one"),
        ("--gateway 10.0.0.1 --rx-ip 10.0.0.1", "both ours and a gateway"),
        ("--gateway 10.0.0.1 --both", "name the return gateway"),
        ("--return-gateway 10.0.0.1", "both directions"),
    ],
)
def test_mistakes_are_refused_before_any_trial(command, options, message):
    outcome = command(*SIMULATED, *options.split())
    assert message in outcome.status and "lost" not in outcome.err


def test_a_trial_in_both_directions_is_as_bad_as_the_worse():
    def way(received, latency, **more):
        arrivals = Arrivals(received, 100 - received, 0, 0, 0, {"max": latency}, latency)
        return Generated(100, 100, 2.0, False, arrivals, **more)

    trial = way(100, 9, reverse=way(70, 4)).as_trial()
    assert (trial.pps, trial.lost, trial.latency_us) == (50, 30, {"max": 9, "mean": 9})


def test_what_the_receiving_port_drops_is_the_generator_s_doing(port, monkeypatch):
    monkeypatch.setattr(generator, "ARRIVAL_PATIENCE", 0.01)
    settle = generator.settle
    with pydrv.open("sim:82599") as far:

        def flood(*arguments):
            sim.offer(far, sim.drain(port))
            settle(*arguments)

        monkeypatch.setattr(generator, "settle", flood)
        trial = generator.generate(port, receiver=far, count=10_000).as_trial()
    assert trial.doubtful == far.counters().dropped > 0
