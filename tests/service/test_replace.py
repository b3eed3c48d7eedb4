"""Forwarder.replace(), and SIGHUP."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import pydrv
from pydrv import sim
from pydrv._fast.loops import forward
from pydrv.apps import observe
from pydrv.apps.forward import Bridge
from pydrv.apps.workers import in_thread
from pydrv.cli import reloading
from pydrv.packets.handlers import load_handler
from pydrv.service.names import running
from tests.packets.handling import build_library
from tests.service.running import PATIENCE, cross, forwarding, started
from tests.test_forwarding import HANDLER
from tests.traffic import eventually, is_taken, numbered


def stamping(mark):
    @pydrv.handler(mark=np.array([mark], np.uint8))
    def stamp(packet, mark):
        packet[59] = mark[0]
        return packet.send(packet.port ^ 1)

    return stamp


def test_twenty_swaps_lose_nothing_and_each_takes_effect_at_once(pair):
    left, right = pair
    forwarder, sent, arrived = pydrv.Forwarder({left: right}), [], []
    with forwarding(forwarder):
        for mark in range(1, 21):
            # Nothing else keeps the handler alive, and packets are waiting while it goes.
            sent.extend(numbered(5000, first=len(sent)))
            sim.inject(left.port, sent[-5000:-10])
            forwarder.replace(stamping(mark))
            sim.inject(left.port, sent[-10:])
            eventually(lambda: arrived.extend(sim.drain(right.port)) or len(arrived) == len(sent))
            assert {packet[59] for packet in arrived[-10:]} == {mark}
    assert [packet[:59] for packet in arrived] == [packet[:59] for packet in sent]


def test_drops_and_faults_keep_their_totals(pair):
    left, right = pair

    @pydrv.handler
    def first(packet):
        return packet.drop("one") if len(packet) == 60 else packet.drop("both")

    @pydrv.handler
    def second(packet):
        return packet.drop("both") if len(packet) == 60 else packet[100] == 1

    forwarder = pydrv.Forwarder({left: right})
    forwarder.replace(first)  # before the sockets have counters
    for handler in second, first, second, None:
        sim.inject(left.port, [bytes(60), bytes(61)])
        forwarder.drain(PATIENCE)
        forwarder.replace(handler)
    assert left.totals().drops == {"one": 2, "both": 4, "handler_fault": 2}
    with forwarding(forwarder):
        assert cross(left, right, numbered(3)) == numbered(3)


def test_a_sleeping_loop_is_woken_and_a_wrong_handler_changes_nothing(pair, no_naps):
    left, right = pair
    forwarder = pydrv.Forwarder({left: right})
    with forwarding(forwarder):
        eventually(lambda: is_taken(left.umem))
        forwarder.replace(pydrv.swap_macs)
        with pytest.raises(pydrv.UsageError, match="Python function"):
            forwarder.replace(lambda packet: True)
        [packet] = numbered(1)
        assert cross(left, right, [packet]) == [packet[6:12] + packet[:6] + packet[12:]]
    assert forwarder.handler is pydrv.swap_macs


def test_threads_may_replace_at_once_on_several_queues():
    flows = [bytes(12) + b"\x08\x00\x45" + bytes(11) + bytes([n]) * 34 for n in range(64)]
    with pydrv.open("sim:82599", queues=2) as port:
        bridge = Bridge([port])
        sim.discard(port)
        sim.repeat(port, flows)
        with forwarding(*bridge.forwarders), ThreadPoolExecutor(3) as pool:
            list(pool.map(bridge.replace, [None, pydrv.swap_macs, stamping(1)] * 7))
            bridge.replace(pydrv.drop)
            sent = [socket.totals().sent for socket in port.sockets]
            eventually(lambda: all("handler_dropped" in s.totals().drops for s in port.sockets))
            assert [socket.totals().sent for socket in port.sockets] == sent


def test_a_stuck_handler_is_reported_and_kept_alive(pair, monkeypatch):
    left, right = pair
    entered, released = threading.Event(), threading.Event()
    forwarder = pydrv.Forwarder({left: right})
    forwarder.replace(HANDLER(lambda data, length, *_: entered.set() or released.wait() * length))
    monkeypatch.setattr(forward, "CHANGE_TIMEOUT", 0)
    with forwarding(forwarder):
        try:
            sim.inject(left.port, numbered(2))
            assert entered.wait(PATIENCE)
            with pytest.raises(pydrv.Error, match="endless loop"):
                forwarder.replace(pydrv.drop)
        finally:
            released.set()
        eventually(lambda: right.totals().sent == 2)
        sim.inject(left.port, numbered(1))
        eventually(lambda: left.totals().drops == {"handler_dropped": 1})


def test_without_a_handler_it_runs_in_the_callers_thread(pair):
    """So a signal's handler finds the sockets free, and the thread's CPU time is the loop's."""
    left, right = pair
    forwarder, taken = pydrv.Forwarder({left: right}), []

    def signalled(*_):
        taken.append(is_taken(left.umem))
        forwarder.stop()

    def later():
        forwarder.replace(pydrv.swap_macs)
        cross(left, right, numbered(1))
        os.kill(os.getpid(), signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signalled)
    try:
        other = in_thread(later)
        forwarder.run(PATIENCE)
        other.result(PATIENCE)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert taken == [False]


@pytest.mark.parametrize("main", [True, False])
def test_a_handler_that_comes_later_and_never_returns_can_be_stopped(pair, main):
    left, right = pair
    forwarder = pydrv.Forwarder({left: right})
    entered, released = threading.Event(), threading.Event()

    def run():
        with pytest.raises(pydrv.Error, match="cannot be stopped"):
            forwarder.run(PATIENCE)

    def change():
        assert cross(left, right, numbered(1))
        forwarder.replace(HANDLER(lambda *_: entered.set() or released.wait(PATIENCE) * 0))
        sim.inject(left.port, numbered(1))
        assert entered.wait(PATIENCE)
        forwarder.stop()

    here, there = (run, change) if main else (change, run)
    try:
        other = in_thread(there)
        here()
        other.result(PATIENCE)
    finally:
        released.set()
    eventually(lambda: not is_taken(left.umem), PATIENCE)


@pytest.mark.parametrize("put_in_place", ["mv", "cp"])
def test_a_new_library_takes_over_only_when_it_is_loaded(pair, tmp_path, put_in_place):
    left, right = pair
    forwarder = pydrv.Forwarder({left: right})
    with forwarding(forwarder):
        for old, new in (100, 61), (61, 62), (62, 63):
            build_library(tmp_path / "new.so", f"unsigned cut(void) {{ return {new}; }}")
            subprocess.run([put_in_place, "new.so", "cut.so"], cwd=tmp_path, check=True)
            assert len(cross(left, right, numbered(1, 100))[0]) == old
            forwarder.replace(load_handler(f"{tmp_path}/cut.so:cut"))
            assert len(cross(left, right, numbered(1, 100))[0]) == new


FILE = """
import ctypes, pydrv, beside
judge = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32,
                                            ctypes.c_void_p])(lambda *_: beside.LENGTH)
keep = pydrv.Handler(ctypes.cast(judge, ctypes.c_void_p).value)  # Only the module keeps it alive.
"""
# The command line, with packets arriving for ever.
FLOOD = """
from pydrv import cli, ports, sim
ports.observers.append(lambda port: sim.repeat(port, [bytes(60)]))
cli.main()
"""
FLOODED = [sys.executable, "-c", FLOOD]


def test_sighup_reloads_the_file_and_its_neighbours_or_keeps_the_old(tmp_path):
    file, beside, log = tmp_path / "judge.py", tmp_path / "beside.py", tmp_path / "log"
    file.write_text(FILE)
    beside.write_text("LENGTH = 0   ")

    def grows(cause):
        def count():
            return sum(each["drops"].get(cause, 0) for each in observe.stat("edge", 0)["ports"])

        before = count()
        eventually(lambda: count() > before, PATIENCE)

    def reload():
        said = len(lines())
        process.send_signal(signal.SIGHUP)
        eventually(lambda: len(lines()) > said, PATIENCE)
        return lines()[-1]

    def lines():
        return [line for line in log.read_text().split("\n")[:-1] if line.startswith("pydrv:")]

    arguments = ["fwd", "sim:82599", "--handler", f"{file}:keep", "--name", "edge", "--json"]
    with log.open("w") as errors, started(*arguments, program=FLOODED, stderr=errors) as process:
        eventually(running, PATIENCE)
        grows("handler_dropped")
        beside.write_text("LENGTH = 9999")
        assert reload() == f"pydrv: reloaded {file}:keep"
        grows("handler_fault")
        for text in "def (", "import gc, beside; gc.collect(); exit(3)", "other = 1":
            file.write_text(text)
            assert "kept the old handler" in reload()
        grows("handler_fault")
        file.write_text("from pydrv import drop as keep")
        assert "reloaded" in reload()
        grows("handler_dropped")
        process.terminate()
        totals = json.loads(process.communicate(timeout=PATIENCE)[0])
    assert process.returncode == 0
    assert {"handler_dropped", "handler_fault"} <= totals["ports"][0]["drops"].keys()


@pytest.fixture
def hang_up():
    """SIGHUPs that get past a HandlerFile are counted here."""
    passed = []
    before = signal.signal(signal.SIGHUP, lambda *_: passed.append(1))
    yield passed
    signal.signal(signal.SIGHUP, before)


def test_a_reload_can_keep_a_table_and_frees_the_others(tmp_path, hang_up):
    (tmp_path / "h.py").write_text(
        "import numpy as np, pydrv\n"
        "kept, fresh = old_state.get('kept', pydrv.Lpm()), np.zeros(9)\n"
        "def judge(packet, kept, fresh): return True\n"
        "h = pydrv.handler(kept, fresh)(judge)"
    )
    with ExitStack() as resources:
        file, given = reloading.HandlerFile(f"{tmp_path}/h.py:h", resources), []
        kept, fresh = file.handler.state["kept"], weakref.ref(file.handler.state["fresh"])
        signal.raise_signal(signal.SIGHUP)
        file.reload_if_asked(given.append)
        assert given[0].state["kept"] is kept and fresh() is None and not hang_up


def test_long_after_the_terminal_has_gone_sighup_reloads(tmp_path, hang_up, monkeypatch):
    (tmp_path / "h.py").write_text("from pydrv import drop")
    monkeypatch.setattr(reloading, "_has_terminal", iter([True, False]).__next__)
    monkeypatch.setattr(reloading, "HANG_UP_SECONDS", 0)
    with ExitStack() as resources:
        file, given = reloading.HandlerFile(f"{tmp_path}/h.py:drop", resources), []
        file.reload_if_asked(given.append)
        signal.raise_signal(signal.SIGHUP)
        file.reload_if_asked(given.append)
    assert given == [pydrv.drop] and not hang_up


def test_a_lost_terminal_still_ends_the_run(tmp_path):
    (tmp_path / "h.py").write_text("from pydrv import drop")
    ours, theirs = pty.openpty()

    def log_in():
        fcntl.ioctl(0, termios.TIOCSCTTY)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    arguments = ["fwd", "sim:82599", "--handler", f"{tmp_path}/h.py:drop", "--name", "edge"]
    with started(*arguments, stdin=theirs, start_new_session=True, preexec_fn=log_in) as process:
        os.close(theirs)
        process.stdout.readline()  # its first rates
        os.close(ours)
        assert b"total:" in process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0
