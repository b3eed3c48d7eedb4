"""Where a batch's rows go: drop() and send_to()."""

from contextlib import ExitStack

import numpy as np
import pytest

import pydrv
from pydrv import sim
from pydrv.packets import drops
from tests.packets.frames import batch_of, contents

FRAMES = [bytes([number]) * 60 for number in range(10)]


@pytest.fixture
def socket():
    with pydrv.open("sim:82599") as port:
        yield port.socket(pydrv.Umem(hugepages=False))


def received(socket):
    sim.inject(socket.port, FRAMES)
    return socket.receive(timeout=5)


def test_drops_are_counted_by_name_where_they_were_received(socket):
    batch = received(socket)
    gone, kept = batch.packet(0), batch.packet(9)
    batch.drop("low", where=np.arange(10) < 3)
    batch.drop("none", where=[False] * 7)
    batch.drop(np.str_("low"), [True] + [False] * 6)
    assert contents(batch) == FRAMES[4:] and kept[0] == 9
    with pytest.raises(ValueError, match="released"):
        gone[0]
    batch.drop()
    assert socket.totals().drops == {"low": 4, "dropped": 6}
    assert socket.umem.audit()["application"] == 0 and not socket.umem.drops


def test_the_umem_counts_what_no_socket_received():
    batch = batch_of(FRAMES)
    batch.drop("odd", where=np.arange(10) % 2 == 1)
    batch.drop()
    assert batch.umem.drops == {"odd": 5, "dropped": 5}


def test_counters_of_one_name_are_added_up(socket):
    socket.send(received(socket), where=np.arange(10) > 0)
    counters = socket.pump.counters_for(("a", "filtered"))
    assert counters.tolist() == [0, 0] and socket.pump.counters_for(("a", "filtered")) is counters
    counters += 2
    received(socket).drop("a")
    assert socket.totals().drops == {"a": 12, "filtered": 3}


@pytest.mark.parametrize("name", ["", " ", "x" * 65, "a\nb", None, b"x", np.ones(10, bool)])
def test_a_bad_name_drops_nothing(name):
    batch = batch_of(FRAMES)
    with pytest.raises(pydrv.UsageError, match="no_route"):
        batch.drop(name)
    assert len(batch) == 10


def test_names_cannot_grow_without_end(monkeypatch):
    monkeypatch.setattr(drops, "_names", set())
    batch = batch_of([])
    for number in range(1024):
        batch.drop(f"from_{number}")
    with pytest.raises(pydrv.UsageError, match="too many"):
        batch.drop("another")
    batch.drop("from_0")
    batch.drop()


@pytest.fixture
def sockets():
    umem = pydrv.Umem(frame_size=2048, hugepages=False)
    with ExitStack() as stack:
        ports = [stack.enter_context(pydrv.open("sim:82599", mtu=9000)) for _ in range(3)]
        yield [port.socket(umem) for port in ports]


def sent(sockets):
    assert all(socket.flush(5) for socket in sockets)
    return [sim.drain(socket.port) for socket in sockets]


@pytest.mark.parametrize("kind", [list, "i1", "u1", "u2", "u4", "u8", ">i4", ">u2"])
@pytest.mark.parametrize("step", [1, 2])
def test_each_row_leaves_through_its_socket_in_order(sockets, kind, step):
    numbers = [2, 0, 3, 0, -1, 2, 4, 1, 0, 2]  # 3 is the first socket again.
    batch = received(sockets[1])
    view = batch.packet(0)
    given = numbers if kind is list else np.array(numbers).astype(kind).repeat(step)[::step]
    assert batch.send_to([*sockets, sockets[0]], given) == 8
    assert len(batch) == 0 and batch.umem.audit()["application"] == 0
    with pytest.raises(ValueError, match="released"):
        view[0]
    rows = [[frame[0] for frame in frames] for frames in sent(sockets)]
    assert rows == [[1, 2, 3, 8], [7], [0, 5, 9]]
    assert [socket.totals().sent for socket in sockets] == [4, 1, 3]
    assert [socket.totals().drops for socket in sockets] == [{}, {"no_such_port": 2}, {}]


def test_one_number_serves_every_row_and_long_packets_stay_whole(sockets):
    umem, frames = sockets[0].umem, [*FRAMES, bytes(range(250)) * 20]
    for number in 1, np.uint8(2), -1, 1 << 70:
        umem.batch(frames).send_to(sockets, number)
    assert umem.batch(frames).send_to([], 0) == umem.batch([]).send_to(sockets, []) == 0
    assert sent(sockets) == [[], frames, frames]
    assert umem.drops == {"no_such_port": 33} and umem.audit()["application"] == 0


@pytest.mark.parametrize("tx", [64, 4096])
def test_a_stalled_port_holds_up_no_other(tx):
    umem = pydrv.Umem(1024, hugepages=False)
    with pydrv.open("sim:82599") as a, pydrv.open("sim:82599") as b:
        free, stalled = a.socket(umem), b.socket(umem, tx=tx)
        b.watchdog.stop()
        b.device.faults.tx_frozen = True
        for _ in range(300):  # More than the UMEM has frames for.
            assert received(free).send_to([stalled, free], np.arange(10) % 2) >= 5
            assert sent([free]) == [FRAMES[1::2]]
        totals = stalled.totals()
        assert totals.drops == {"tx_ring_full": 1500 - totals.sent} and totals.sent <= 256
        assert free.totals().drops == {} and umem.audit()["application"] == 0
        b.device.faults.tx_frozen = False


def test_a_mistake_in_send_to_sends_nothing(sockets, socket):
    batch = received(sockets[0])
    sockets[2].close()
    for arguments, message in [
        ((sockets[:2], [0, 1]), "one for each packet"),
        ((sockets[:2], np.zeros(10)), "whole numbers"),
        ((sockets[:2], None), "whole numbers"),
        ((sockets[0], 0), "list of sockets"),
        (([sockets[0], sockets[1].port], 0), "list of sockets"),
        (([sockets[0], socket], 0), "not from the socket's UMEM"),
        ((sockets, 0), "closed"),
    ]:
        with pytest.raises(pydrv.Error, match=message):
            batch.send_to(*arguments)
    assert contents(batch) == FRAMES and sent(sockets[:2]) == [[], []]
