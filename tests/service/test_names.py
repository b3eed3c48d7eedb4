"""Names, `pydrv stat` and the metrics."""

import ctypes
import http.client
import importlib.metadata
import os
import signal
import socket
import stat
import threading
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import pydrv
from pydrv import sim
from pydrv.apps import observe
from pydrv.service import listener, names
from tests.service.running import PATIENCE, cross, forwarding, reserved_port, started
from tests.traffic import eventually, numbered

NOBODY = 65534
PR_SET_DUMPABLE = 4
CAUSE = '[red]"a"\\n{é}'
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def busy(pair):
    """A forwarder with tables, which has sent 3 packets and dropped 2."""
    left, right = pair
    fib, flows = pydrv.Lpm(), pydrv.FlowTable(100)
    fib.add("10.0.0.0/8", 1)

    @pydrv.handler(fib, flows=flows, array=np.zeros(1))
    def judge(packet, fib, flows, array):
        flows.add(len(packet))
        return packet.send(1) if len(packet) == 60 else packet.drop(CAUSE)

    forwarder = pydrv.Forwarder({left: right}, judge)
    sim.inject(left.port, numbered(3) + numbered(2, 70))
    forwarder.drain(PATIENCE)
    return forwarder


def test_stat_shows_totals_drops_and_tables_as_text(busy, command):
    with pydrv.Service(name=" edge ") as service:
        service.follow([busy], tables={"odd\x1b[2J\n": [1, 2, 3]})
        assert command("stat").out == f"edge: process {os.getpid()}\n"
        assert command("stat", "--json").json == [{"name": "edge", "process": os.getpid()}]
        report = command("stat", "edge", "--json", "--interval", "1ms").json
        lines = command("stat", "edge", "--interval", "1ms").out.splitlines()
    left, right = report["ports"]
    assert (left["rx_packets"], left["drops"], right["tx_packets"]) == (5, {CAUSE: 2}, 3)
    assert lines[1].startswith("port 0, sim:82599 (simulated): link up")
    assert lines[5].startswith(f"    {CAUSE}: 2 (0")
    assert lines[-3:] == [
        "table fib: Lpm, entries 1",
        "table flows: FlowTable, entries 2, capacity 100",
        "table odd\\x1b[2J\\n: list, entries 3",
    ]
    assert "No named forwarder" in command("stat").out
    assert "has no forwarder named edge" in command("stat", "edge").status


def test_rates_are_those_between_two_looks(pair, monkeypatch):
    left, right = pair
    forwarder = pydrv.Forwarder({left: right}, pydrv.drop)

    def meanwhile(seconds):
        sim.inject(left.port, numbered(10))
        forwarder.drain(PATIENCE)

    meanwhile(0)
    with pydrv.Service([forwarder], name="edge"):
        monkeypatch.setattr(observe, "sleep", meanwhile)
        port = observe.stat("edge")["ports"][0]
    assert port["rx_packets"] == 20 and port["rx_pps"] > 0 == port["tx_pps"]
    assert port["drop_pps"] == {"handler_dropped": port["rx_pps"]}
    assert port["rx_bps"] == pytest.approx(port["rx_pps"] * 84 * 8)


def test_a_run_has_its_name_while_it_runs(pair, folder):
    left, right = pair
    seen = []

    def look():
        eventually(names.running)
        seen.append(observe.stat("edge", 0)["queues"])
        seen.append(stat.S_IMODE((folder / "edge.sock").stat().st_mode))
        left.close()

    threading.Thread(target=look).start()
    with pytest.raises(pydrv.ClosedError):
        pydrv.run({left: right}, duration=PATIENCE, name="edge")
    assert seen == [1, 0o600] and not os.listdir(folder)


@pytest.mark.parametrize("name", ["", "../x", "a/b", "a b", ".x", "x" * 65, "é", "a\0", 5])
def test_a_wrong_name_is_refused(pair, name):
    with pytest.raises(pydrv.UsageError, match="cannot name a forwarder"):
        pydrv.Forwarder(list(pair), name=name)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_name_has_one_holder_and_a_forked_child_does_not_end_it():
    with pydrv.Service(name="x" * 64) as service:
        with pytest.raises(pydrv.UsageError, match=r"is taken .* one pydrv\.Service"):
            pydrv.Service(name="x" * 64)
        if not (child := os.fork()):
            service.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert observe.stat("x" * 64, 0)["ports"] == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_in_the_way_of_a_restart(folder, command, ending):
    with reserved_port() as port:
        arguments = ["fwd", "sim:82599", "--name", "edge", "--metrics", f"127.0.0.1:{port}"]
        with started(*arguments) as process:
            process.stdout.readline()  # its first rates
            assert f"taken by process {process.pid}" in command(*arguments).status
            assert scrape(port)
            process.send_signal(ending)
            process.communicate(timeout=PATIENCE)
        assert os.listdir(folder) == ["edge.sock"] * (ending == signal.SIGKILL)
        assert names.running() == {}
        assert command(*arguments, "-d", "1ms").status == 0
    assert not os.listdir(folder)


def test_a_name_is_taken_over_from_a_process_that_is_dying(folder):
    with socket.socket(socket.AF_UNIX) as dying:
        dying.bind(str(folder / "edge.sock"))
        dying.listen()
        threading.Thread(target=lambda: dying.accept()[0].close()).start()
        with pydrv.Service(name="edge"):
            assert observe.stat("edge", 0)["process"] == os.getpid()


def test_a_file_of_the_users_and_an_open_folder_are_refused(folder):
    (folder / "edge.sock").write_text("mine")
    with pytest.raises(pydrv.SetupError, match="PYDRV_RUN_DIR"):
        pydrv.Service(name="edge")
    assert (folder / "edge.sock").read_text() == "mine"
    folder.chmod(0o777)
    with pytest.raises(pydrv.SetupError, match="open to other users"):
        pydrv.Service(name="other")


@contextmanager
def as_nobody():
    """In this thread alone, which the system call does and the C library does not."""
    setresuid = {"x86_64": 117, "aarch64": 147}[os.uname().machine]
    assert ctypes.CDLL(None).syscall(setresuid, -1, NOBODY, -1) == 0
    try:
        yield
    finally:
        ctypes.CDLL(None).syscall(setresuid, -1, 0, -1)
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1)  # Linux has cleared it.


@as_root
def test_another_user_gets_no_answer_even_if_the_permissions_are_lost(folder):
    with pydrv.Service(name="edge"), socket.socket(socket.AF_UNIX) as client:
        path = folder / "edge.sock"
        folder.chmod(0o755)
        with as_nobody(), pytest.raises(PermissionError):
            client.connect(str(path))
        path.chmod(0o666)
        with as_nobody():
            client.connect(str(path))
        with pytest.raises(pydrv.UsageError, match="before it answered"):
            names.ask(client, "edge", {"verb": "stat"})


@as_root
def test_root_talks_to_another_users_forwarder_only_when_it_says_so(folder):
    os.chown(folder, NOBODY, -1)
    with as_nobody():
        service = pydrv.Service(name="edge")
    with service:
        theirs = f"{names.user_name(NOBODY)}/edge"
        with pytest.raises(pydrv.UsageError, match=f"use one of {theirs}"):
            observe.stat("edge", 0)
        assert observe.stat(theirs, 0)["name"] == "edge"
        with pytest.raises(pydrv.SetupError, match="open to other users"):
            pydrv.Service(name="other")


def test_stuck_and_confused_clients_hold_up_nobody(pair):
    left, right = pair
    forwarder = pydrv.Forwarder({left: right})
    with reserved_port() as port, ExitStack() as stack:
        stack.enter_context(pydrv.Service([forwarder], name="edge", metrics=f"localhost:{port}"))
        stack.enter_context(forwarding(forwarder))
        for _ in range(listener.MOST_CLIENTS + 5):
            stack.enter_context(names.connect("edge")).send(b"{")
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET")
        dump = {"verb": "dump", "count": 1, "snap_length": 100}
        for request in 5, {}, dump | {"filter": [1]}, dump | {"filter": [[5, 0, 0, 99]]}:
            with (
                names.connect("edge") as client,
                pytest.raises(pydrv.UsageError, match="could not"),
            ):
                names.ask(client, "edge", request)
        assert cross(left, right, numbered(5)) == numbered(5)
        assert observe.stat("edge", 0)["ports"][0]["rx_packets"] == 5
        assert scrape(port)
    eventually(lambda: not any("_attend" in thread.name for thread in threading.enumerate()))


def scrape(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return [sample for family in families for sample in family.samples]


def test_prometheus_gets_the_same_figures_on_that_address_only(busy):
    with reserved_port() as port, pydrv.Service([busy], metrics=f"127.0.0.1:{port}"):
        samples = [(each.name, each.labels, each.value) for each in scrape(port)]
        with open("/proc/net/tcp") as table:
            rows = [row.split() for row in table]
        listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
        assert listening == [f"0100007F:{port:04X}"]
        with pytest.raises(pydrv.SetupError, match="already in use"):
            pydrv.Service(name="edge", metrics=f"127.0.0.1:{port}")
        assert names.running() == {}
    left = {"number": "0", "port": "sim:82599", "simulated": "true"}
    assert ("pydrv_rx_packets_total", left, 5) in samples
    assert ("pydrv_tx_packets_total", left | {"number": "1"}, 3) in samples
    assert ("pydrv_dropped_packets_total", left | {"cause": CAUSE}, 2) in samples
    assert ("pydrv_link_up", left, 1) in samples
    assert ("pydrv_table_entries", {"table": "flows", "kind": "FlowTable"}, 2) in samples


@pytest.mark.parametrize("text", [9100, ":9100", "", "127.0.0.1", "127.0.0.1:0", "[::1]:70000"])
def test_metrics_need_an_address_and_a_port(text):
    with pytest.raises(pydrv.UsageError, match=r"127\.0\.0\.1:9100"):
        pydrv.Service(metrics=text)


def test_nothing_listens_by_default(pair, folder):
    before = set(os.listdir("/proc/self/fd"))
    with pydrv.Service([pydrv.Forwarder(list(pair))]):
        assert len(os.listdir("/proc/self/fd")) <= len(before) and not os.listdir(folder)


def test_the_version(command):
    assert command("--version").out == f"pydrv {importlib.metadata.version('pydrv')}\n"
