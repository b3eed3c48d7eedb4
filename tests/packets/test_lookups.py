"""Tables in handlers give what they give to columns, and rehearsals leave no trace."""

import ipaddress
import random
import re
import threading

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP

import pydrv
from pydrv import sim
from pydrv.packets.numba import linking
from tests.packets.frames import ETHER, awkward_frames, batch_of, sound_frames
from tests.packets.handling import forward, from_source, run_until_received, sockets
from tests.traffic import eventually

pytestmark = pytest.mark.slow

TRIAL = 60  # In so many batches the loop tries each number of stages.
FRAMES = [frame.ljust(60, b"\0") for frame in (*sound_frames(), *awkward_frames())]


def udp(src, dst="10.0.0.2"):
    return bytes(ETHER / IP(src=src, dst=dst) / UDP(sport=1, dport=2)).ljust(60, b"\0")


def answers(expression, table, frames, batch=256):
    source = (
        f"def f(packet, table, found):\n    found[found[-1]] = {expression}\n    found[-1] += 1"
    )
    found = np.zeros(len(frames) + 1, int)
    assert forward(pydrv.handler(table, found)(from_source(source)), frames, batch) == (frames, {})
    return found[:-1].tolist()


def prefixes(batch, rng):
    """Of any length, around addresses that the batch has."""
    for flow in batch.flows[batch.flows["version"] > 0]:
        number = int(flow["dst"][0]) << 64 | int(flow["dst"][1])
        kind = ipaddress.IPv4Network if flow["version"] == 4 else ipaddress.IPv6Network
        yield kind((number, rng.randint(4, 32 if flow["version"] == 4 else 128)), strict=False)


@pytest.mark.parametrize("size", [1, 13, 256])
@pytest.mark.parametrize("name", ["ipv4.dst", "ipv6.dst"])
def test_routes(name, size):
    table, batch = pydrv.Lpm(), batch_of(FRAMES)
    for value, prefix in enumerate(list(prefixes(batch, random.Random(1)))[::2], 1):
        table.add(prefix, value)
    expected = table.lookup(batch[name]).tolist()
    assert len(set(expected)) > 10
    assert answers(f"table.lookup(packet['{name}'])", table, FRAMES, size) == expected


@pytest.mark.parametrize("key", ["packet", "packet.flow"])
def test_rules(key):
    batch = batch_of(FRAMES)
    rules = [pydrv.Rule(dst=prefix) for prefix in prefixes(batch, random.Random(2))][::3]
    table = pydrv.Acl([*rules, pydrv.Rule(protocol=6, dport=(50000, 55000))])
    expected = table.match(batch).tolist()
    assert {0, 1, len(rules) + 1} <= set(expected)
    assert answers(f"table.match({key})", table, FRAMES) == expected


@pytest.mark.parametrize("name", ["flow", "eth.src", "ipv4.src", "ipv6.src"])
def test_keys_are_the_same_in_handlers_and_columns(name):
    table, batch = pydrv.FlowTable(1000, idle=3600), batch_of(FRAMES * 2)
    key = "packet.flow" if name == "flow" else f"packet['{name}']"
    keys = batch.flows if name == "flow" else batch[name]
    assert set(answers(f"table.find({key})", table, FRAMES)) == {0}
    news = answers(f"table.add({key})[1]", table, FRAMES * 2)
    slots = table.find(keys).tolist()
    assert news == [slots.index(slot) == row for row, slot in enumerate(slots)]
    assert answers(f"table.find({key})", table, FRAMES * 2) == slots
    assert 0 not in slots
    assert answers(f"table.remove({key})", table, FRAMES * 2) == news
    assert len(table) == 0


def test_a_full_table_loses_only_the_packets_that_have_no_slot():
    @pydrv.handler(pydrv.FlowTable(3))
    def admit(packet, flows):
        slot, _ = flows.add(packet.flow)
        return True if slot else packet.drop("table_full")

    frames = [udp(f"10.0.1.{n % 5}") for n in range(100)]
    kept = [frame for n, frame in enumerate(frames) if n % 5 < 3]
    assert forward(admit, frames) == (kept, {"table_full": 40})


def test_a_meter_gives_each_slot_its_burst():
    @pydrv.handler(pydrv.Meter(2, rate=1 / 60, burst=120))
    def limit(packet, meter):
        if packet["ipv4.dst"] == pydrv.address("10.0.0.9"):
            meter.reset(1)
        return meter.allow(packet["ipv4.src"] & 3, len(packet)) or packet.drop("too_fast")

    frames = [udp(f"10.0.0.{n}") for n in (1, 2, 1, 1, 2, 2, 3)] + [udp("10.0.0.1", "10.0.0.9")]
    kept = [frames[n] for n in (0, 1, 2, 4, 7)]
    assert forward(limit, frames) == (kept, {"too_fast": 2, "handler_fault": 1})
    assert "no such slot" in limit.last_fault.cause


EFFECTS = [
    "counts[0] += 1",
    "counts[:1] += 1",
    "counts[:1].fill(counts[0] + 1)",
    "bump(counts)",
    "while counts[1] < 3:\n        counts[1] += 1\n    counts[0], counts[1] = counts[0] + 1, 0",
    "try:\n        counts[:1] += 1\n    except Exception:\n        counts[2] = 1",
    "print('seen')\n    counts[0] += 1",
]


@pytest.mark.parametrize("effect", EFFECTS)
def test_each_effect_happens_once_for_each_packet(effect, capfd):
    source = f"""def f(packet, counts, flows):
    flows.add(packet.flow)
    packet["ipv4.ttl"] -= 1
    packet[59] += 1
    packet.push(4, at=12)
    packet.pop(3, at=12)
    packet.pop(1, at=12)
    {effect}
    return len(packet) + 1"""
    counts, bump = np.zeros(3, int), from_source("def f(counts):\n    counts[0] += 1")
    handler = pydrv.handler(counts, pydrv.FlowTable(10))(from_source(source, bump=bump))
    after = bytes(ETHER / IP(src="10.0.0.1", dst="10.0.0.2", ttl=63) / UDP(sport=1, dport=2))
    sent = [after.ljust(59, b"\0") + b"\1\0"] * (count := TRIAL * 32)
    assert forward(handler, [udp("10.0.0.1")] * count, batch=32) == (sent, {})
    assert counts.tolist() == [count, 0, 0]
    assert capfd.readouterr().out.count("seen") == count * ("print" in effect)


@pytest.mark.parametrize("size", [9, 100])
def test_a_rehearsal_that_goes_another_way_misleads_no_lookup(size):
    """Which table is asked for which key depends on writes that a rehearsal leaves out."""
    rng, count = random.Random(size), TRIAL * size
    numbers = [rng.randrange(48) for _ in range(count)]

    def shuffle(key, tables, turn):
        table = tables[turn[0] % 6]
        turn[0] += key
        found = table.find(key + turn[0] % 3)
        if turn[0] % 5 == 0:
            table.remove(key)
        return found * 100 + table.add(key + 1)[0]

    found, tables = np.zeros(count + 1, int), [pydrv.FlowTable(40) for _ in range(6)]

    @pydrv.handler(*tables, np.zeros(1, int), found)
    def look(packet, a, b, c, d, e, f, turn, found):
        key = packet["ipv4.src"] & 255
        early = a.find(key) + f.find(key + turn[0] % 2)
        found[found[-1]] = (
            early * 100 + 10_000 * shuffle(key, (a, b, c, d, e, f), turn) + b.find(key)
        )
        found[-1] += 1

    frames = [udp(f"10.0.0.{n}") for n in range(48)]
    assert forward(look, [frames[n] for n in numbers], size)[1] == {}
    tables, turn, expected = [pydrv.FlowTable(40) for _ in range(6)], [0], []
    for key in numbers:
        early = tables[0].find(key) + tables[5].find(key + turn[0] % 2)
        expected.append(early * 100 + 10_000 * shuffle(key, tables, turn) + tables[1].find(key))
    assert found[:-1].tolist() == expected


@pytest.mark.parametrize(
    ("address", "wide", "narrow"),
    [
        ("10.1.2.3", "10.1.2.0/28", "10.1.2.3/32"),
        ("2001:db8::3", "2001:db8::/32", "2001:db8::2/127"),
    ],
)
def test_no_answer_is_recalled_after_a_change_or_for_another_table(address, wide, narrow):
    one, other, seen = pydrv.Lpm(), pydrv.Lpm(), np.zeros(3, int)
    source = f"""def f(packet, one, other, seen):
    seen[0] = one.lookup("{address}")
    seen[1] = other.lookup("{address}")
    seen[2] = one.lookup("{address}")"""
    one.add(wide, 1)
    other.add(wide, 7)  # So both have the same version.
    with sockets(1) as [socket]:
        loop = pydrv.Forwarder([socket], pydrv.handler(one, other, seen)(from_source(source)))
        for change, answer in (
            (lambda: None, 1),
            (lambda: one.add(narrow, 2), 2),
            (lambda: one.add(narrow, 3), 3),
            (lambda: one.remove(narrow), 1),
            (lambda: one.remove(wide), 0),
        ):
            change()
            seen[:] = -1
            sim.inject(socket.port, [udp("10.0.0.1")])  # Too few to be rehearsed.
            eventually(lambda: loop.run(0.002) or seen[2] >= 0)
            assert seen.tolist() == [answer, 7, answer]


def test_a_lookup_that_races_with_a_change_leaves_no_old_answer_behind():
    table, (latest, stale, seen) = pydrv.Lpm(), np.zeros((3, 1), int)

    @pydrv.handler(table, latest, stale, seen)
    def look(packet, table, latest, stale, seen):
        for _ in range(100):
            done = latest[0]
            stale[0] += table.lookup("2001:db8::1") < done
        seen[0] += 1
        return False

    with sockets(1) as [socket]:
        sim.repeat(socket.port, [bytes(60)])
        loop = pydrv.Forwarder([socket], look, batch=4)
        (thread := threading.Thread(target=loop.run)).start()
        try:
            eventually(seen.any)
            for value in range(1, 50_000):
                table.add("2001:db8::/32", value)
                latest[0] = value
        finally:
            loop.stop()
            thread.join()
    assert not stale[0]


def test_more_addresses_than_can_be_recalled_each_get_their_own_answer():
    table, count = pydrv.Lpm(), 20_000
    rng = np.random.default_rng(1)
    addresses = rng.choice(rng.integers(0, 1 << 64, 200, np.uint64), (count, 2))
    table.load(addresses[::2], 128, np.arange(1, count // 2 + 1))
    found = np.zeros(count, int)

    @pydrv.handler(table, addresses, found)
    def look(packet, table, addresses, found):
        for row in range(count):
            found[row] = table.lookup(addresses[row])

    forward(look, [udp("10.0.0.1")] * 2)
    assert found.tolist() == table.lookup(addresses).tolist()


def test_routes_change_while_two_queues_forward():
    fib, seen = pydrv.Lpm(), np.zeros((2, 2, 8), int)
    fib.add("10.0.0.0/8", 1)
    fib.add("2001:db8::/32", 1)

    @pydrv.handler(fib, seen)
    def look(packet, fib, seen):
        seen[packet[0], 0, fib.lookup("10.1.2.3")] += 1
        seen[packet[0], 1, fib.lookup("2001:db8:1::1")] += 1
        return False

    with sockets(1) as [one], sockets(1) as [other]:
        loops = [pydrv.Forwarder([socket], look) for socket in (one, other)]
        threads = [threading.Thread(target=loop.run) for loop in loops]
        for n, (socket, thread) in enumerate(zip((one, other), threads, strict=True)):
            sim.repeat(socket.port, [bytes([n]) + bytes(59)])
            thread.start()
        try:
            rounds = 0
            while rounds < 2000 or not seen[:, :, 1:3].all():
                assert all(thread.is_alive() for thread in threads)
                rounds += 1
                for near, beside in (
                    ("10.1.2.0/28", "10.1.3.0/28"),
                    ("2001:db8:1::/64", "2001:db8:2::/64"),
                ):
                    fib.add(near, 2)
                    fib.add(beside, 3)
                    fib.remove(near)
                    fib.remove(beside)
        finally:
            for loop, thread in zip(loops, threads, strict=True):
                loop.stop()
                thread.join()
    assert seen[:, :, 1:3].sum() == seen.sum()


FIB = pydrv.Lpm()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("FIB.lookup(1)", r"write @pydrv.handler\(FIB=FIB\)"),
        ("fib.add('10.0.0.0/8', 1)", r"an Lpm has no .add: it has lookup\(\)"),
        ("fib.lookup(packet)", "takes an address"),
        ("fib[1]", r"no items: it has lookup\(\)"),
        ("return 1 in fib", "does not search a table"),
        ("fib.lookup(1.5)", "takes an address"),
    ],
)
def test_a_mistake_with_a_table(line, message):
    with pytest.raises(pydrv.UsageError, match=message):
        pydrv.handler(FIB)(from_source(f"def f(packet, fib):\n    {line}", FIB=FIB))


def test_a_number_that_is_no_ipv4_address_is_a_fault():
    handler = pydrv.handler(FIB)(lambda packet, fib: fib.lookup(packet["eth.src"]) == 0)
    with sockets(1) as one:
        sim.inject(one[0].port, [udp("10.0.0.1")])
        run_until_received(one, handler, 1)
    assert handler.last_fault.cause == "that is no IPv4 address"


def test_the_packet_stays_in_registers(monkeypatch, tmp_path):
    """If one use of its struct keeps that in memory, every handler is half as fast."""
    modules, optimise = [], linking._optimise
    monkeypatch.setattr(linking, "_optimise", lambda m: (optimise(m), modules.append(str(m))))
    monkeypatch.setenv("PYDRV_HANDLER_CACHE", str(tmp_path))

    @pydrv.handler(FIB, pydrv.FlowTable(10), pydrv.Acl([]))
    def everything(packet, fib, flows, acl):
        hop = fib.lookup(packet["ipv4.dst"]) + fib.lookup(packet["inner.ipv6.dst"])
        packet["eth.dst"] = flows.add(packet.flow)[0] + acl.match(packet)
        packet.push(20, at=14)
        packet["eth.src"], packet["ipv4.length"], packet["inner.ipv4.src"] = 1, 66, packet[9]
        packet.update_checksums()
        return packet.send(hop)

    in_memory = re.findall(r"alloca (.*),", modules[-1])
    assert in_memory
    assert [kind for kind in in_memory if "Packet" in kind] == []
