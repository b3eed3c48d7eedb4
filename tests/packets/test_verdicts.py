"""Handlers that choose ports and name their drops, and what they say when they go wrong."""

import enum
import inspect
import json
import operator  # noqa: F401  for a handler's source
import random
import subprocess
import sys
import time  # noqa: F401  for a handler's source

import numpy as np
import pytest

import pydrv
from pydrv import sim
from pydrv.captures import Block, Reader, Writer
from tests.packets.handling import drops, forward, from_source, run_until_received, sockets

pytestmark = pytest.mark.slow

Mode = enum.StrEnum("Mode", "STRICT LOOSE")
Level = enum.IntEnum("Level", "LOW HIGH")
MODE, ZONE, MAGIC = Mode.STRICT, "inside", b"ab"


def maybe(number):
    return number == 1 if number else None


def frame(*head):
    return bytes(head).ljust(60, b"\0")


def choose(packet):
    """The first byte says what to do, and the last is told where the packet came from."""
    packet[-1] = packet.port
    if packet[0] == 100:
        return True
    if packet[0] == 101:
        return packet.drop("unwanted")
    if packet[0] == 102:
        return False
    if packet[0] == 103:
        return 61
    return packet.send(np.int8(packet[0]))


@pytest.fixture(scope="module", params=["itself", "through a helper"])
def chooser(request):
    return pydrv.handler(choose if request.param == "itself" else lambda packet: choose(packet))


@pytest.mark.parametrize("batch", [1, 7, 256])
def test_packets_go_to_their_ports_in_order(chooser, batch):
    rng = random.Random(batch)
    orders = [
        [rng.choice([0, 1, 2, 3, 4, 255, *range(100, 104)]) for _ in range(200)] for _ in "abcd"
    ]
    with sockets(4) as four:
        for socket, each in zip(four, orders, strict=True):
            sim.inject(socket.port, [frame(order, n) for n, order in enumerate(each)])
        run_until_received(four, chooser, 800, batch=batch)
        for port, socket in enumerate(four):
            sent = sim.drain(socket.port)
            for source, each in enumerate(orders):
                wanted = {port, 100, 103} if port == source else {port}
                assert [(f[1], len(f)) for f in sent if f[59] == source] == [
                    (n, 60 + (order == 103)) for n, order in enumerate(each) if order in wanted
                ]
            assert socket.totals().drops == {
                "unwanted": orders[port].count(101),
                "handler_dropped": orders[port].count(102),
                "no_such_port": orders[port].count(4) + orders[port].count(255),
            }


def test_a_dict_numbers_its_keys_and_then_its_other_values(chooser):
    with sockets(4) as (a, b, c, d):
        sim.inject(b.port, [frame(order) for order in (0, 1, 2, 3, 100)])
        run_until_received({a: d, b: c}, chooser, 5)
        assert [[f[0] for f in sim.drain(s.port)] for s in (a, b, d, c)] == [
            [0],
            [1],
            [2],
            [3, 100],
        ]


def test_a_port_that_cannot_have_the_packet_is_no_port(chooser):
    with sockets(1) as [out], sockets(1) as [stranger], pydrv.open("sim:82599") as port:
        deaf = port.socket(out.umem, tx=0)
        sim.inject(port, [frame(0), frame(1), frame(2)])
        run_until_received({deaf: out, stranger: stranger}, chooser, 3)
        assert (drops([deaf]), len(sim.drain(out.port))) == ({"no_such_port": 2}, 1)


def test_a_full_port_holds_up_no_other(chooser):
    with sockets(3) as (source, open_way, stalled):
        stalled.port.device.faults.tx_frozen = True
        frames = [frame(1 + n % 2, *n.to_bytes(2)).ljust(1400, b"\0") for n in range(6000)]
        sim.inject(source.port, frames)
        run_until_received([source, open_way, stalled], chooser, len(frames))
        assert sim.drain(open_way.port) == frames[::2]
        totals = stalled.totals()
        assert 0 < totals.drops["tx_ring_full"] == 3000 - totals.sent
        assert drops([source, open_way]) == {}
        stalled.port.device.faults.tx_frozen = False
        assert stalled.flush(60)
        assert len(sim.drain(stalled.port)) == totals.sent


def test_a_packet_that_outgrows_the_mtu_is_counted():
    grow = pydrv.handler(lambda packet: packet.push(20))
    assert forward(grow, [bytes(1514), bytes(60)]) == ([bytes(80)], {"tx_too_long": 1})


def test_a_list_without_a_handler_sends_packets_back():
    with sockets(2) as both:
        sim.inject(both[1].port, [frame(9)])
        run_until_received(both, None, 1)
        assert [sim.drain(socket.port) for socket in both] == [[], [frame(9)]]


def test_a_list_that_cannot_be_right():
    with sockets(1) as [one], sockets(1) as [other]:
        for routes, message in ([one, one], "twice"), ([one, other], "one Umem"), ([], "a list"):
            with pytest.raises(pydrv.UsageError, match=message):
                pydrv.run(routes, duration=0)


def test_fwd_takes_three_ports_and_reports_a_fault(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pydrv\n@pydrv.handler\ndef f(p):\n    return p.send(p[p[1]]) if p[0] else True"
    )
    frames = [frame(n % 3, 0, *n.to_bytes(2)) for n in range(30_000)]
    with Writer(tmp_path / "in.pcap") as file:
        file.write(Block.of([*frames, frame(1, 99)]))
    ports = ["sim:82599,rx=in.pcap", "sim:82599,tx=1.pcap", "sim:82576,tx=2.pcap"]
    command = [sys.executable, "-m", "pydrv", "fwd", *ports, "--handler", "mine.py:f", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "mine.py, line 4: an index or a slice is out of range" in done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["dropped"] == 1
    for port in 1, 2:
        with Reader(tmp_path / f"{port}.pcap") as file:
            sent = [packet for block in file for packet in block.packets()]
        assert sent == [each for each in frames if (each[0] or 1) == port]


def deep(packet):
    return packet[packet[1]]  # way 0


def faulty(packet):
    way = packet[0]
    if way == 0:
        packet[2] = deep(packet)
    if way == 1:
        packet["eth.type"] = 70000  # way 1
    if way == 2:
        packet.pop(99)  # way 2
    if way == 3:
        raise ValueError("not now")  # way 3
    if way == 4:
        return 60 // packet[2]  # way 4
    if way == 5:
        try:
            packet[99] = 1
        except Exception:
            packet[2] = 0
        return 1  # way 5


def test_a_fault_tells_its_line_and_its_packet():
    handler = pydrv.handler(faulty)
    assert handler.last_fault is None
    causes = [
        "out of range",
        "does not fit",
        "too short",
        "ValueError('not now')",
        "zero",
        "length",
    ]
    lines = inspect.getsource(sys.modules[__name__]).splitlines()
    for way, cause in enumerate(causes):
        frames = [frame(9), frame(way, 99), frame(9)]
        assert forward(handler, frames) == (frames[::2], {"handler_fault": 1})
        fault = handler.last_fault
        assert (fault.file, fault.packet) == (__file__, frames[1])
        assert lines[fault.line - 1].endswith(f"way {way}")
        assert cause in fault.cause


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("packet['ipv4.tttl'] = 1", 'no column .*"ipv4.ttl"'),
        ("return packet['ip.src'] > 0", '"ipv4.src"'),
        ("return packet.has('ipv5')", "no header 'ipv5'"),
        ("return packet[('ipv4.src', 'ipv4.dst')[packet[0]]] > 0", "write it out"),
        ("return packet.drop(('a', 'b')[packet[0]])", "write it out"),
        ("return packet.drop('')", "cannot name a drop"),
        ("packet.drop('attack')", "write `return`"),
        ("packet.send(1)", "write `return`"),
        ("return packet.send()", r"write send\(port\)"),
        ("return packet.send(1.5)", "whole number"),
        ("packet.port = 1", r"packet.send\(port\)"),
        ("return packet.sned(1)", r"no .sned: it has .*send\(\)"),
        ("packet['ipv4.ttl'] /= 2", "whole number"),
        ("packet['ipv6.src'] = 1", "pair of uint64"),
        ("packet['ipv4.src'] = '10.0.0'", "no address for ipv4.src"),
        ("return packet['ipv4.src'] == '10.0.0.1'", r"pydrv.address\("),
        ("return packet['ipv4.src'] in ('10.0.0.1', '10.0.0.2')", r"pydrv.address\("),
        ("return packet['ipv4.src'] == pydrv.address('10.0.0')", "is no address"),
        ("return (packet['ipv4.src'], ZONE) == ('10.0.0.1', 'dmz')", r"pydrv.address\("),
        ("return (packet['ipv4.src'], ZONE) in (('10.0.0.1', 'dmz'),)", r"pydrv.address\("),
        ("return MODE == Mode.STRICT", "IntEnum"),
        ("return MODE is MODE", "write =="),
        ("return ZONE in (Mode.STRICT, Mode.LOOSE)", "IntEnum"),
        ("return maybe(packet[0]) is not False", "may be None"),
        ("return operator.is_(maybe(packet[0]), True)", "may be None"),
        ("return MODE == 'strict'", "IntEnum"),
        ("return operator.eq(Mode.STRICT, 'strict')", "IntEnum"),
        ("return ZONE is ZONE", "write =="),
        ("return operator.is_(ZONE, ZONE)", "write =="),
        ("return packet is packet", "only with None"),
        ("return (lambda a, b: a is b)(MAGIC, MAGIC)", "only with None"),
        ("return packet['rss.hash'] > 0", r"flow.hash\(\)"),
        ("return packet['ipv6.dst'] == 0", "equals only another"),
        ("return 60 if packet['ipv6.dst'] else 0", "always true"),
        ("return not packet['ipv6.dst']", "always true"),
        ("return packet[0] == (6, 17)", "write `in`"),
        ("return packet.flow == packet.flow", "flows cannot be compared"),
        ("return time.time() > 0", "packet.now"),
        ("packet['eth.dst'] = packet[6:12]", "use a slice"),
        (
            "packet['eth.dst'] = np.uint64(packet[0]) if packet[1] else packet['eth.src']\n"
            "    packet[12] = packet[13]",
            "np.int64",
        ),
        ("return packet[1] and not (v := packet.drop('x')) and v", "assign on a line"),
        ("packet.push('text')", "a count, bytes"),
    ],
)
@pytest.mark.parametrize("in_helper", [False, True])
def test_a_mistake_is_named_with_its_line(line, message, in_helper):
    function = from_source(
        f"def f(packet):\n    packet[0] = 1\n    {line}", **vars(sys.modules[__name__])
    )
    with pytest.raises(pydrv.UsageError, match=message) as error:
        pydrv.handler((lambda packet: function(packet)) if in_helper else function)
    assert "(<string>, line 3)" in str(error.value)
    assert "allocate" not in str(error.value)


@pytest.mark.parametrize("use", ["total & 63", "total >> 0", "~~total", "packet[total]", "total"])
def test_a_number_that_became_a_float_is_explained_and_the_remedy_works(use):
    source = "def f(packet):\n    total = {} if packet[0] else 0\n    return " + use
    with pytest.raises(pydrv.UsageError, match=r"line 3.*sum of bytes.*np\.int64\(\)"):
        pydrv.handler(from_source(source.format("packet[30] + packet[31]")))
    mended = pydrv.handler(from_source(source.format("np.int64(packet[30] + packet[31])"), np=np))
    packet = b"\1" + bytes(range(1, 100))
    assert forward(mended, [packet]) == ([packet[:61]], {})


def test_a_value_that_may_be_none_is_compared_as_the_remedy_says():
    @pydrv.handler
    def is_one(packet):
        answer = maybe(packet[0])
        return answer is not None and answer == True  # noqa: E712

    assert forward(is_one, [frame(0), frame(1), frame(2)]) == ([frame(1)], {"handler_dropped": 2})


def test_text_may_stand_beside_an_enum_of_numbers():
    @pydrv.handler
    def is_low(packet):
        return (ZONE, Level.LOW if packet[0] else Level.HIGH) == ("inside", Level.LOW)

    assert forward(is_low, [frame(0), frame(1)]) == ([frame(1)], {"handler_dropped": 1})


def test_fixed_text_is_compared_as_in_python():
    @pydrv.handler
    def in_zone(packet):
        is_listed = (packet[0], ZONE) in ((1, "inside"), (2, "dmz"))
        is_set = ZONE is not None and MODE is not None and ZONE != None  # noqa: E711
        return is_listed and is_set and ZONE != "outside" and ZONE in ("inside", "dmz")

    assert forward(in_zone, [frame(1), frame(2)]) == ([frame(1)], {"handler_dropped": 1})


@pytest.mark.parametrize(
    ("result", "lengths", "dropped"),
    [
        ("packet.drop('a' if packet[0] else 'b')", [], {"a": 2, "b": 1}),
        ("packet['eth.dst' if packet[0] else 'eth.src'] > 0", [60, 60], {"handler_dropped": 1}),
        ("same(True if packet[0] else 61)", [61, 60, 60], {}),
    ],
)
def test_a_choice_in_the_last_line_is_right_or_else_refused(result, lengths, dropped):
    """From 3.12 on, Python gives each branch its own copy of the rest of such a line."""
    function = from_source(f"def f(packet):\n    return {result}", same=lambda value: value)
    if sys.version_info < (3, 12):
        with pytest.raises(pydrv.UsageError, match=r"write it out|True or a length"):
            pydrv.handler(function)
    else:
        sent, counted = forward(pydrv.handler(function), [frame(0), frame(1), frame(1)])
        assert ([len(packet) for packet in sent], counted) == (lengths, dropped)


def test_a_verdict_is_true_unless_it_drops():
    def check(packet):
        return packet.drop("first") if packet[0] else True

    @pydrv.handler
    def both(packet):
        return check(packet) and (packet.drop("second") if packet[1] else packet.send(1))

    frames = [frame(1, 1), frame(0, 1), frame(0, 0)]
    assert forward(both, frames) == (frames[2:], {"first": 1, "second": 1})
