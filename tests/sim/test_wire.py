"""Cables, injected frames and capture files, through pydrv's own drivers."""

import gc
import os
import select
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from scapy.layers.inet import IP, UDP

import pydrv
from pydrv import sim
from pydrv.captures import Block, Writer
from pydrv.errors import ClosedError, UsageError
from tests.sim import bare as bare_driver
from tests.sim.test_silicon import ETHER, QPRDC
from tests.test_captures import read_with_dpkt, write_capture
from tests.traffic import numbered, packets

FAMILIES = pytest.mark.parametrize("spec", ["sim:82599", "sim:82576"])


def socket_on(port, frames=4096):
    return port.socket(pydrv.Umem(frames))


def send_all(socket, frames):
    for start in range(0, len(frames), 256):
        batch = socket.umem.batch(frames[start : start + 256])
        while batch:
            socket.send(batch)
        assert socket.flush(30)


def receive_all(socket, count=None, **options):
    frames = []
    while len(frames) != count and (batch := socket.receive(**options)):
        frames += packets(batch)
    return frames


@pytest.fixture
def cabled(open_port):
    def cabled(**options):
        a, b = open_port("sim:82576"), open_port("sim:82599")
        sim.cable(a, b, **options)
        return socket_on(a), socket_on(b)

    return cabled


@FAMILIES
def test_injected_frames_wait_for_a_socket_and_for_descriptors(open_port, spec):
    port = open_port(spec)
    sim.inject(port, numbered(5000))
    socket = socket_on(port, 64)
    held = socket.receive()
    for _ in range(200):
        socket.kick()
    assert port.counters().dropped == 0
    first = packets(held)
    held.drop()
    assert first + [frame for _ in range(400) for frame in packets(socket.receive())] == numbered(
        5000
    )


@FAMILIES
def test_short_frames_are_padded_with_zeros_both_ways(open_port, spec):
    port = open_port(spec)
    socket = socket_on(port, 64)
    frames = [b"\xaa" * size for size in (60, 1, 17, 31, 32, 59)]
    padded = [frame.ljust(60, b"\0") for frame in frames]
    sim.inject(port, frames)
    assert receive_all(socket) == padded
    send_all(socket, frames)
    assert sim.drain(port) == padded
    assert sim.drain(port) == []


def test_a_burst_larger_than_the_ring_crosses_a_cable_whole(cabled):
    sender, receiver = cabled()
    frames = numbered(4000, 1514)
    send_all(sender, frames)
    received = []
    while batch := receiver.receive(64):
        received += packets(batch)
        batch.drop()
        receiver.kick()
        assert not receiver.port.counters().drops
    assert received == frames
    assert sim.drain(sender.port) == []


def test_what_overflows_the_packet_buffer_is_missed(cabled):
    sender, receiver = cabled(flow_control=False)
    receiver.port.device.faults.packet_buffer = 100
    send_all(sender, numbered(300))
    assert receive_all(receiver) == numbered(100)
    assert receiver.port.counters().drops == {"rx_missed": 200}


def test_a_receiver_that_posts_nothing_drops_and_counts(cabled):
    sender, receiver = cabled()
    send_all(sender, numbered(10))
    for _ in range(100):
        receiver.kick()
    assert receiver.port.device.waiting == 0
    assert receiver.port.counters().drops == {"rx_no_buffer": 10}


def test_a_sender_pauses_for_a_receiver_in_another_thread_and_is_resumed_by_it(cabled):
    sender, receiver = cabled()
    receiver.port.device.faults.packet_buffer = 100
    receiver.port.device.faults.patience = 600
    sender.send(sender.umem.batch(numbered(250)))
    assert sender.port.device.sent_frames == 100
    with ThreadPoolExecutor(1) as other:
        assert other.submit(receive_all, receiver).result() == numbered(250)


def test_a_sender_gives_up_on_a_receiver_that_never_comes(cabled):
    sender, receiver = cabled()
    receiver.port.device.faults.packet_buffer = 100
    receiver.port.device.faults.patience = 0.01
    send_all(sender, numbered(250))
    assert receiver.port.counters().drops == {"rx_missed": 150}


def test_a_port_that_nobody_reads_does_not_hold_its_sender_up(open_port):
    a, b = open_port(), open_port()
    sim.cable(a, b)
    b.device.faults.packet_buffer, b.device.faults.patience = 100, 600
    send_all(socket_on(a), numbered(250))
    assert b.counters().drops == {"rx_no_socket": 250}


@pytest.mark.parametrize("before", ["nothing", "a receiver", "a reset"])
def test_a_port_that_only_sends_drops_what_comes_at_once(open_port, before):
    a, b = open_port(), open_port(queues=2)
    sim.cable(a, b)
    b.socket(pydrv.Umem(64), 1, rx=0)
    if before == "a receiver":
        b.socket(pydrv.Umem(64), 0).close()
    elif before == "a reset":
        b.restart()
    send_all(socket_on(a), numbered(10))
    assert (b.device.waiting, b.counters().drops) == (0, {"rx_no_socket": 10})


@pytest.mark.parametrize("slots", [64, 128])
@pytest.mark.parametrize("has_buffers", [False, True])
def test_frames_wait_for_a_driver_that_has_buffers_whatever_its_ring(
    open_port, monkeypatch, slots, has_buffers
):
    monkeypatch.setattr(bare_driver, "SLOTS", slots)
    nic, sender = bare_driver.Bare(), socket_on(open_port())
    with nic.device:
        if not has_buffers:
            nic.device.unmap(nic.buffers)
        nic.start(until="transmitter_on")
        sim.cable(sender.port, nic.device)
        send_all(sender, numbered(10))
        assert (nic.device.waiting, nic.read(QPRDC)) == ((10, 0) if has_buffers else (0, 10))


@pytest.mark.parametrize(
    ("spec", "bytes_missed"), [("sim:82599", 200 * 100), ("sim:x550", 200 * 100), ("sim:i350", 0)]
)
def test_only_ixgbe_counts_the_bytes_of_missed_frames(open_port, spec, bytes_missed):
    a, b = open_port(), open_port(spec)
    sim.cable(a, b, flow_control=False)
    receiver, b.device.faults.packet_buffer = socket_on(b), 100
    send_all(socket_on(a), numbered(300, 100))
    assert len(receive_all(receiver)) == 100
    counters = b.counters()
    assert (counters.drops, counters.rx_bytes) == ({"rx_missed": 200}, 100 * 100 + bytes_missed)


def test_drops_are_counted_once_the_receiving_thread_has_ended(cabled):
    sender, receiver = cabled()
    send_all(sender, numbered(10))
    with ThreadPoolExecutor(1) as other:
        other.submit(receiver.kick).result()
        assert not receiver.port.counters().drops  # It may yet post descriptors.
    seen = []
    onlooker = threading.Thread(target=lambda: seen.append(receiver.port.counters()), daemon=True)
    usual_size = threading.stack_size(1 << 20)  # so that it does not inherit the other's ident
    onlooker.start()
    threading.stack_size(usual_size)
    onlooker.join()
    assert not seen[0].drops
    assert receiver.port.counters().drops == {"rx_no_buffer": 10}


def test_two_threads_on_a_cable_lose_nothing(cabled):
    sender, receiver = cabled()
    receiver.port.device.faults.packet_buffer = 512
    receiver.port.device.faults.patience = 600
    frames = numbered(30_000)
    with ThreadPoolExecutor(1) as other:
        received = other.submit(receive_all, receiver, len(frames), timeout=30)
        send_all(sender, frames)
        assert received.result() == frames


@pytest.mark.parametrize("arrives", ["before", "after"])
@pytest.mark.parametrize("way", ["cable", "inject", "offer", "repeat"])
def test_a_frame_wakes_a_driver_that_does_not_tick(cabled, way, arrives):
    sender, receiver = cabled()
    deliver = {
        "cable": lambda: send_all(sender, numbered(1)),
        "inject": lambda: sim.inject(receiver.port, numbered(1)),
        "offer": lambda: sim.offer(receiver.port, numbered(1)),
        "repeat": lambda: sim.repeat(receiver.port, numbered(1), 1),
    }[way]
    assert not receiver.receive()
    if arrives == "before" and way != "offer":
        deliver()
        eventfd = receiver.backend.prepare_to_sleep()
    else:
        eventfd = receiver.backend.prepare_to_sleep()
        assert not select.select([eventfd], [], [], 0)[0]
        deliver()
    assert select.select([eventfd], [], [], 0)[0]
    assert receive_all(receiver) == numbered(1)


def test_unplugging_takes_both_ends_down_and_closing_frees_the_other(cabled, open_port):
    a, b = (socket.port for socket in cabled())
    sim.unplug(a)
    assert not a.link and not b.link
    sim.plug(b)
    assert a.link and b.link
    with pytest.raises(UsageError, match="already has a cable"):
        sim.cable(a, c := open_port())
    b.close()
    sim.cable(a, c)


def test_repeat_cycles_through_its_frames_and_the_sink_counts(open_port):
    port = open_port()
    socket = socket_on(port)
    frames = [*numbered(2), *numbered(1, 1000)]
    sim.repeat(port, frames, 3001)
    assert receive_all(socket) == frames * 1000 + frames[:1]
    sim.repeat(port, frames)
    sim.discard(port)
    port.device.timed = True
    for _ in range(30):
        socket.send(socket.receive(30))
    assert (port.device.sent_frames, port.device.sent_bytes) == (900, 300 * 1120)
    assert port.device.tick_seconds > 0
    assert sim.drain(port) == []
    sim.repeat(port, [])
    assert port.device.waiting == 0


def test_repeated_frames_are_steered_as_injected_ones_are(open_port):
    port = open_port(queues=4)
    sockets = [port.socket(pydrv.Umem(256), queue) for queue in range(4)]
    assert not any(socket.receive() for socket in sockets)
    frames = [
        bytes(ETHER / IP(src=f"10.0.0.{n}", dst="10.0.1.1") / UDP(sport=n) / bytes(18))
        for n in range(64)
    ]
    sim.inject(port, frames)
    expected = [receive_all(socket) for socket in sockets]
    assert all(expected)
    sim.repeat(port, frames, 64)
    assert [receive_all(socket) for socket in sockets] == expected


def test_flows_stay_in_order_when_queues_open_while_frames_wait(open_port):
    port = open_port(queues=4)
    headers = [bytes(ETHER / IP(src=f"10.0.0.{n}", dst="10.0.1.1") / UDP()) for n in range(32)]
    frames = [headers[n % 32] + n.to_bytes(18) for n in range(3200)]
    sockets = [port.socket(pydrv.Umem(64), queue) for queue in range(2)]
    sim.inject(port, frames[:1600])
    port.device.step()
    sockets += [port.socket(pydrv.Umem(64), queue) for queue in range(2, 4)]
    sim.inject(port, frames[1600:])
    received = [each for _ in range(300) for one in sockets for each in packets(one.receive())]
    assert sorted(received, key=lambda frame: frame[29]) == sorted(frames, key=lambda f: f[29])


def test_in_manual_mode_only_a_step_moves_packets(open_port):
    port = open_port()
    socket = socket_on(port, 64)
    port.device.manual, port.device.faults.tx_per_tick = True, 2
    socket.send(socket.umem.batch(numbered(3)))
    assert sim.drain(port) == []
    port.device.step()
    assert sim.drain(port) == numbered(2)
    port.device.manual = False


def test_what_nobody_drains_is_bounded_and_a_late_drain_says_so(open_port, monkeypatch):
    monkeypatch.setattr(sim.device, "SENT_LIMIT", 80 * 100)
    port = open_port()
    send_all(socket_on(port), numbered(150))
    with pytest.warns(RuntimeWarning, match="last 50 packets"):
        assert sim.drain(port) == numbered(100)
    assert port.device.sent_frames == 150


@pytest.mark.parametrize("wrong", [b"one frame", "text", [60], ["text"], None])
def test_what_is_not_a_list_of_frames_is_refused(bare, wrong):
    with pytest.raises(UsageError, match="list of packets"):
        sim.inject(bare.device, wrong)


def test_other_mistakes(bare):
    with pytest.raises(UsageError, match="not a software NIC"):
        sim.drain("sim:82599")
    with pytest.raises(UsageError, match="two ports"):
        sim.cable(bare.device, bare.device)
    with pytest.raises(UsageError, match="choose 82599"):
        sim.SoftwareNic("e1000")
    with pytest.raises(UsageError, match="choose passive"):
        sim.SoftwareNic("82599", module="qsfp")
    with pytest.raises(UsageError, match="no register"):
        bare.read(2)
    bare.device.close()
    with pytest.raises(ClosedError):
        sim.inject(bare.device, numbered(1))


def test_files_stream_in_and_out(open_port, tmp_path):
    source, sink = tmp_path / "in.pcap", tmp_path / "out.pcap"
    frames = numbered(6000, 1000)
    write_capture(source, frames)
    port = open_port(f"sim:82599,rx={source},tx={sink}")
    socket = socket_on(port, 512)
    while not port.device.rx_file_done:
        assert port.device.waiting < 1500
        socket.send(socket.receive())
    assert sink.stat().st_size > 4_000_000
    while batch := socket.receive():
        socket.send(batch)
    port.close()
    assert read_with_dpkt(sink)[1] == frames


def test_a_file_of_frames_that_are_all_refused_still_ends(open_port, tmp_path):
    write_capture(tmp_path / "in.pcap", numbered(1000, 2000) + numbered(1))
    port = open_port(f"sim:82599,rx={tmp_path}/in.pcap")
    assert packets(socket_on(port).receive()) == numbered(1)
    assert port.counters().drops == {"rx_too_long": 1000}


def test_a_bad_rx_file_is_refused_before_tx_is_touched(tmp_path):
    bad, kept = tmp_path / "bad", tmp_path / "kept.pcap"
    bad.write_text("This is no capture, although it is long enough for one.")
    write_capture(kept, numbered(1))
    (tmp_path / "link").symlink_to(kept)
    for rx, message in (
        (bad, "as a capture"),
        ("missing", "No such"),
        (tmp_path / "link", "read too"),
    ):
        with pytest.raises(UsageError, match=message):
            sim.SoftwareNic("82599", rx=rx, tx=kept)
    assert read_with_dpkt(kept)[1] == numbered(1)


def test_damage_deep_in_a_file_is_one_error_and_near_its_start_fails_the_open(open_port, tmp_path):
    for count in 3, 3000:
        write_capture(path := tmp_path / f"{count}.pcap", numbered(count, 1000))
        path.write_bytes(path.read_bytes() + b"\xff" * 100)
    with pytest.raises(UsageError, match="past packet 3"):
        sim.SoftwareNic("82599", rx=tmp_path / "3.pcap", tx=tmp_path / "out.pcap")
    assert not (tmp_path / "out.pcap").exists()
    port = open_port(f"sim:82599,rx={path}")
    with pytest.raises(UsageError, match="past packet 3,000"):
        receive_all(socket_on(port))
    port.close()


def test_snapped_packets_and_a_cut_file_are_named(open_port, tmp_path):
    path, block = tmp_path / "in.pcap", Block.of(numbered(3))
    with Writer(path) as writer:
        original = block.lengths.copy()
        original[1] += 9
        writer.write(Block(block.data, block.offsets, block.lengths, original, block.times))
    path.write_bytes(path.read_bytes()[:-1])
    port = open_port(f"sim:82576,rx={path}")
    assert receive_all(socket_on(port)) == numbered(1)
    cut, snapped = port.device.warnings
    assert "cut short" in cut and "snap length" in snapped


@pytest.mark.parametrize("chip", sim.CHIPS)
def test_a_closed_nic_is_freed_without_the_cyclic_collector(chip, tmp_path):
    write_capture(tmp_path / "in.pcap", numbered(3))
    gc.collect()
    gc.disable()
    try:
        descriptors = os.listdir("/proc/self/fd")
        device = sim.SoftwareNic(chip, rx=tmp_path / "in.pcap", tx=tmp_path / "out.pcap")
        other = sim.SoftwareNic(chip)
        sim.cable(device, other)
        device.enable_interrupts(2)
        nic = bare_driver.Bare(device)
        with suppress(sim.RuleError):
            nic.write(bare_driver.CTRL, bare_driver.RESET)
            nic.read(bare_driver.STATUS)
        assert device.violations
        parts = [weakref.ref(part) for part in (device, device.mac, device.core, other.core)]
        device.close()
        other.close()
        with pytest.raises(ClosedError):
            device.set_bus_master(True)
        del device, other, nic
        assert [part() for part in parts] == [None] * 4
        assert os.listdir("/proc/self/fd") == descriptors
    finally:
        gc.enable()


def test_the_model_imports_no_driver():
    code = "import sys, pydrv.sim.serve; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"pydrv.sim.ixgbe" in loaded
    assert not {b"pydrv.nic", b"pydrv.ixgbe", b"pydrv.igb", b"pydrv.igc"} & set(loaded.split())
