"""The reporter's three faces, and the threads under it."""

import json
import os
import re
import signal
import sys
import threading
from functools import partial

import pytest

import pydrv
from pydrv import sim
from pydrv.apps.workers import supervise, unwatched
from pydrv.cli import display
from pydrv.cli.display import Reporter


@pytest.fixture
def report(port, monkeypatch, capsys):
    """Echoes 90 of 100 packets while reports are made, and returns the output."""
    monkeypatch.delenv("PYDRV_LAB", raising=False)

    def supervise_for_one_report(workers, stop, report, **limits):
        results = supervise(workers, stop)
        report()
        return results

    monkeypatch.setattr(display, "supervise", supervise_for_one_report)

    def run(**options):
        socket = port.socket(pydrv.Umem())
        sim.inject(port, [bytes(3000)] + [bytes(60)] * 90 + [bytes(61)] * 9)

        def echo():
            batch = socket.receive()
            socket.send(batch, where=batch.lengths == 60)

        reporter = Reporter([port], **options)
        reporter.watch([echo], lambda: None)
        port.close()
        reporter.summarize()
        return capsys.readouterr()

    return run


def test_in_a_pipe_there_are_plain_lines_and_totals_that_add_up(report):
    rates, *totals, mean = report().out.splitlines()
    assert re.match(r"\d+ s  sim:82599 \(simulated\): rx .*pps .*bit/s, tx .* filtered ", rates)
    assert totals == [
        "sim:82599 (simulated): 99 received, 90 sent, 10 dropped",
        "  filtered: 9",
        "  rx_too_long: 1",
        "total: 100 arrived = 90 sent + 10 dropped",
    ]
    assert "(simulated)" in mean


def test_json_is_one_document_with_the_seconds_on_stderr(report):
    out, err = report(json=True)
    assert json.loads(out)["ports"][0]["drops"] == {"filtered": 9, "rx_too_long": 1}
    assert json.loads(err)["ports"][0]["rx_pps"] > 0


def test_a_terminal_gets_a_table_in_which_names_stay_text(report, port, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    port.name = "[/red]"
    text = re.sub(r"\x1b\[[?\d;]*\w", "", report().out)
    for row in r"\[/red\] \(simulated\)", "link +up", "filtered .* 9", r"fill ring +\d+/2048":
        assert re.search(row, text)


def test_a_workers_error_stops_the_others_and_is_raised():
    stopped = threading.Event()
    with pytest.raises(ZeroDivisionError):
        supervise([stopped.wait, lambda: 1 / 0], stopped.set)


def test_ctrl_c_ends_a_command_quietly_but_reaches_a_python_caller():
    interrupt = partial(os.kill, os.getpid(), signal.SIGINT)
    stopped = threading.Event()
    assert supervise([stopped.wait], stopped.set, until=interrupt) == [True]
    stopped.clear()
    with pytest.raises(KeyboardInterrupt):
        unwatched([stopped.wait], stopped.set, until=interrupt)
    assert stopped.is_set()


@pytest.mark.parametrize("name", ["gen", "capture", "replay", "xdpsock"])
def test_help_has_an_example(command, name):
    assert f"Example: pydrv {name} " in re.sub(r"\x1b\[[\d;]*m", "", command(name, "--help").out)


def test_the_shell_completes_ports(command, monkeypatch):
    monkeypatch.setenv("_PYDRV_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "pydrv gen si")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert {"sim:82599", "sim:i350"} <= set(command().out.split())
