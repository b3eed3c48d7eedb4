"""The vfio-user server, with these tests in QEMU's place."""

import errno
import json
import mmap
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from pydrv.host import syscalls
from pydrv.sim.device import build_mac
from pydrv.sim.vfio_user import Connection
from tests.sim.bare import CONTROL, DATA, DMATXCTL, ENABLE, EOP, IFCS, LENGTH, RS, TAIL, TX
from tests.traffic import numbered

VERSION, DMA_MAP, DMA_UNMAP, REGION_INFO, IRQ_INFO, SET_IRQS = 1, 2, 3, 5, 7, 8
READ, WRITE = 9, 10
BAR0, CONFIG = 0, 7
POSTED, FAILED = 0x10, 0x20
PAGE = mmap.PAGESIZE


class Client:
    def __init__(self, connected, pump=lambda: None):
        self.socket, self.pump = connected, pump
        self.socket.settimeout(60)
        self.fd = syscalls.memfd_create("ram")
        os.ftruncate(self.fd, 4 * PAGE)
        self.ram = mmap.mmap(self.fd, 0)

    def close(self):
        self.socket.close()
        os.close(self.fd)

    def post(self, command, body, fds=(), flags=POSTED):
        header = struct.pack("<HHIII", 7, command, 16 + len(body), flags, 0)
        socket.send_fds(self.socket, [header + body], fds)

    def ask(self, command, body, fds=()):
        """The reply, or None for an error."""
        self.post(command, body, fds, 0)
        self.pump()
        _, _, size, flags, self.errno = struct.unpack("<HHIII", self.socket.recv(16))
        return None if flags & FAILED else self.socket.recv(size - 16) if size > 16 else b""

    def read(self, offset, region=BAR0, size=4):
        reply = self.ask(READ, struct.pack("<QII", offset, region, size))
        return reply and int.from_bytes(reply[16:], "little")

    def write(self, offset, value, region=BAR0, size=4):
        self.post(WRITE, struct.pack("<QII", offset, region, size) + value.to_bytes(size, "little"))

    def map(self, iova, page, pages=1):
        return self.ask(
            DMA_MAP, struct.pack("<2I3Q", 32, 3, page * PAGE, iova, pages * PAGE), [self.fd]
        )

    def unmap(self, iova, size, flags=0):
        return self.ask(DMA_UNMAP, struct.pack("<2I2Q", 24, flags, iova, size))

    def start_tx(self):
        """With its ring in the first page."""
        self.map(0x10_0000, 0)
        self.write(4, 1 << 2, CONFIG, 2)
        self.write(DMATXCTL, 1)
        self.write(TX, 0x10_0000, size=8)
        self.write(TX + LENGTH, 1024)
        self.write(TX + CONTROL, ENABLE)

    def send(self, slot, iova, length):
        struct.pack_into(
            "<QII", self.ram, 16 * slot, iova, DATA | EOP | IFCS | RS | length, length << 14
        )
        self.write(TX + TAIL, slot + 1)
        self.read(TX + TAIL)


@pytest.fixture
def served():
    mac = build_mac("82599", "port 0", strict=False)
    mac.core.wire.record(None)
    ours, theirs = socket.socketpair()
    connection = Connection(theirs, mac)
    client = Client(ours, connection.serve)
    yield client, connection
    connection.close()
    client.close()


def test_it_is_an_82599_and_refuses_what_lies_outside_it(served):
    client, _ = served
    assert client.read(0, CONFIG) == 0x10FB_8086
    assert client.read(0x70, CONFIG, 1) == 0x11  # MSI-X, where Linux expects it
    assert struct.unpack("<4I2Q", client.ask(REGION_INFO, bytes(32)))[4] == 512 * 1024
    assert client.read(512 * 1024) is None
    assert client.read(0, region=3) is None
    assert client.map(0, page=3, pages=2) is None
    assert client.ask(SET_IRQS, struct.pack("<5I", 20, 0x24, 2, 63, 2)) is None
    assert client.ask(99, b"") is None
    assert client.ask(DMA_UNMAP, b"short") is None


def test_versions_and_capabilities_are_negotiated(served):
    client, connection = served

    def agreed(**proposed):
        proposal = json.dumps({"capabilities": proposed}).encode() + b"\0"
        reply = client.ask(VERSION, struct.pack("<HH", 0, 7) + proposal)
        assert reply[:4] == bytes(4)
        return json.loads(reply[4:-1])["capabilities"]

    assert agreed(max_msg_fds=8, write_multiple=True) == {"max_msg_fds": 16}
    assert agreed() == {}
    assert client.ask(VERSION, bytes(4)) and client.ask(VERSION, bytes(4) + b"{\0") is None
    client.post(VERSION, struct.pack("<HH", 1, 0))
    assert not connection.serve()


def test_a_message_may_carry_a_mebibyte(served):
    client, connection = served
    body = struct.pack("<QII", 0, BAR0, 1 << 20) + bytes(1 << 20)
    message = struct.pack("<HHIII", 7, WRITE, 16 + len(body), POSTED, 0) + body
    for start in range(0, len(message), 1 << 15):
        client.socket.sendall(message[start : start + (1 << 15)])
        assert connection.serve()
    assert client.read(0, CONFIG) == 0x10FB_8086


def test_only_the_interrupts_that_are_modelled_are_offered(served):
    replies = [served[0].ask(IRQ_INFO, struct.pack("<4I", 16, 0, kind, 0)) for kind in range(5)]
    assert [struct.unpack("<4I", reply)[3] for reply in replies] == [0, 0, 64, 0, 0]
    assert served[0].read(0x3C, CONFIG) >> 8 & 0xFF == 0  # the interrupt pin


def test_regions_neither_overlap_nor_split_and_their_file_is_let_go(served):
    client, _ = served

    def views():
        inode = f" {os.fstat(client.fd).st_ino} "
        lines = Path("/proc/self/maps").read_text().splitlines()
        return sum(inode in line and "memfd:ram" in line for line in lines)

    before = views()
    assert client.map(4 * PAGE, 0, pages=2) == client.map(6 * PAGE, 2) == b""
    for page in 3, 4, 5, 6:
        assert (client.map(page * PAGE, 0, pages=2), client.errno) == (None, errno.EEXIST)
    assert client.unmap(4 * PAGE, PAGE) is client.unmap(5 * PAGE, 2 * PAGE) is None
    assert client.unmap(4 * PAGE, 2 * PAGE) and views() == before + 1
    assert client.unmap(6 * PAGE, PAGE) and views() == before
    assert client.map(5 * PAGE, 0, pages=2) == b""
    assert client.unmap(0, 0, flags=2) and views() == before


def test_writable_memory_without_a_file_is_warned_of(served, caplog):
    for flags, iova in (1, 0), (3, PAGE):
        assert served[0].ask(DMA_MAP, struct.pack("<2I3Q", 32, flags, 0, iova, PAGE)) == b""
    [warning] = caplog.messages
    assert f"{PAGE:#x} came without a file" in warning


@pytest.mark.parametrize("trace", ["old", "new"])
def test_a_server_that_cannot_listen_leaves_its_trace_alone(tmp_path, trace):
    (tmp_path / "old").write_text("kept")
    command = [sys.executable, "-m", "pydrv.sim.serve", "--trace", trace, "no/folder"]
    done = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True)
    assert done.returncode == 1 and done.stderr.startswith(b"cannot listen")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}


def test_a_buffer_may_span_mappings_and_faults_once_one_is_gone(served):
    client, connection = served
    client.start_tx()
    client.map(0x20_0000, page=3)
    client.map(0x20_0000 + PAGE, page=1)
    frame = numbered(1)[0]
    client.ram[-20:], client.ram[PAGE : PAGE + 40] = frame[:20], frame[20:]
    client.send(0, 0x20_0000 + PAGE - 20, 60)
    assert frame in connection.mac.core.wire.take_sent()[0].tobytes()
    assert not connection.mac.core.violations
    client.ask(DMA_UNMAP, struct.pack("<2I2Q", 24, 0, 0x20_0000 + PAGE, 2**64 - 0x20_0000 - PAGE))
    client.send(1, 0x20_0000 + PAGE - 20, 60)
    assert [error.rule for error in connection.mac.core.violations] == ["dma-fault"]


def test_a_descriptor_goes_to_its_own_message_when_several_arrive_together(served):
    client, connection = served
    client.post(DMA_MAP, struct.pack("<2I3Q", 32, 1, PAGE, 0x20_0000, PAGE))  # a ROM
    client.start_tx()
    client.send(0, 0x20_0000, 60)
    (fault,) = connection.mac.core.violations
    assert "address 0x200000" in str(fault)


def test_the_program_traces_reports_faults_and_outlives_a_client(tmp_path):
    command = [sys.executable, "-m", "pydrv.sim.serve", "--trace", "trace", "a", "b"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as server:
        assert server.stdout.readline() == "ready\n"
        folder = os.open(tmp_path, os.O_PATH)  # Its own name may be too long for a socket's.
        for _ in range(2):
            client = Client(socket.socket(socket.AF_UNIX))
            client.socket.connect(f"/proc/self/fd/{folder}/b")
            assert client.read(DMATXCTL) == 0
            client.start_tx()
            client.send(0, 0xDEAD_0000, 60)
            client.close()
        os.close(folder)
        _, complaints = server.communicate(timeout=60)
    assert server.returncode == 1
    assert complaints.count("port 1: the driver broke the rule 'dma-fault'") == 2
    assert (tmp_path / "trace").read_text().splitlines()[1].endswith(" 1 w 0x04a80 0x00000001")
    assert [path.name for path in tmp_path.iterdir()] == ["trace"]
