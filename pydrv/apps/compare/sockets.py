"""The workloads on sockets: one application for pydrv's drivers and for the kernel's."""

import time
from collections.abc import Sequence

from pydrv._fast.batch.socket import Socket
from pydrv._fast.batch.umem import Umem
from pydrv._fast.loops.sender import Sender
from pydrv.apps import workloads
from pydrv.apps.compare.plan import Case
from pydrv.apps.compare.sampling import Count
from pydrv.apps.frames import UdpFlow
from pydrv.captures import Block
from pydrv.errors import LinkError
from pydrv.packets.variations import count_sources
from pydrv.xsk.port import Port

LINK_TIMEOUT = 30.0  # Copper negotiates anew after each reset of either end.
PROBE_SECONDS = 5
QUIET_SECONDS = 0.002
MOST_STALE_BATCHES = 256


class SocketApplication:
    def __init__(self, loop: workloads.Loop, sockets: Sequence[Socket]) -> None:
        self._loop, self._sockets = loop, sockets

    def run(self) -> None:
        self._loop.run()

    def stop(self) -> None:
        self._loop.stop()

    def count(self) -> Count:
        totals = [socket.totals() for socket in self._sockets]
        return Count(sum(t.received for t in totals), sum(t.sent for t in totals), time.monotonic())


def alone(port: Port, case: Case, to: str) -> SocketApplication:
    """The workload on one port. `to` is the MAC address at the far end."""
    if case.workload == "txonly":
        socket = _open(port, rx=0)
        frame = _frame(case, port, to)
        sender = workloads.txonly([socket], frame, flows=case.flows, batch=case.batch)
        return SocketApplication(sender, [socket])
    socket = _open(port)
    workload = workloads.rxdrop if case.workload == "rxdrop" else workloads.l2fwd
    return SocketApplication(workload([socket], batch=case.batch), [socket])


def send_and_receive(source: Port, sink: Port, case: Case, to: str) -> SocketApplication:
    """txonly on `source` and rxdrop on `sink`, which may be the same port, in one thread."""
    sockets = [_open(source)] if source is sink else [_open(source, rx=0), _open(sink)]
    receiver = workloads.rxdrop(sockets[-1:], batch=case.batch)
    sender = Sender(sockets[:1], receiver=receiver, batch=case.batch, busy=True)
    packets = [_frame(case, source, to)]
    sender.load(Block.of(packets), variations=count_sources(packets, case.flows))
    return SocketApplication(sender, sockets)


def peer(port: Port, case: Case, to: str) -> SocketApplication:
    """The far end of the workload: it offers the load, counts what arrives, or both."""
    case = case._replace(batch=256)
    if case.workload == "l2fwd":
        return send_and_receive(port, port, case, to)
    opposite = "txonly" if case.workload == "rxdrop" else "rxdrop"
    return alone(port, case._replace(workload=opposite), to)


def closed_loop(ports: Sequence[Port], case: Case) -> SocketApplication:
    """l2fwd at both ends of the cable, with packets that go round for ever."""
    sockets = [_open(port) for port in ports]
    wait_for_links(ports)
    for socket, near, far in zip(sockets, ports, reversed(ports), strict=True):
        packets = [_frame(case, near, far.mac)] * case.batch * case.circulating_batches
        socket.send(socket.umem.batch(packets))
    return SocketApplication(workloads.l2fwd(sockets, batch=case.batch), sockets)


def wait_for_links(ports: Sequence[Port]) -> None:
    for port in ports:
        port.wait_for_link(LINK_TIMEOUT)


def check_cable(a: Port, b: Port) -> None:
    """Make sure with a few packets that a flood from `a` would reach `b`, and not a network."""
    probe = UdpFlow(a.mac, b.mac).frame()
    with _open(a) as source, _open(b) as sink:
        for _ in range(PROBE_SECONDS * 10):
            source.send(source.umem.batch([probe]))
            batch = sink.receive(timeout=0.1)
            if any(batch.packet(row) == probe for row in range(len(batch))):
                return
    raise LinkError(f"what {a.name} sends does not reach {b.name}: join the two with a cable")


def _open(port: Port, rx: int = 2048) -> Socket:
    port.wait_for_link(LINK_TIMEOUT)
    socket = port.socket(Umem(node=port.numa_node), rx=rx)
    # An emulated cable keeps what an earlier run sent and nobody received.
    # A timeout would arm an interrupt, which QEMU's igb then never masks again by itself.
    for _ in range(MOST_STALE_BATCHES if rx else 0):
        if not socket.receive():
            time.sleep(QUIET_SECONDS)
            if not socket.receive():
                break
    return socket


def _frame(case: Case, port: Port, to: str) -> bytes:
    """With the ports' true addresses, since a virtual function passes no others."""
    return UdpFlow(port.mac, to).frame(case.size)
