"""Try a NIC and pydrv's driver for it, with no cable, and say what was found."""

import platform
import select
import struct
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Literal, NamedTuple

from pydrv import ports
from pydrv._fast.batch.socket import Socket
from pydrv._fast.batch.umem import Umem
from pydrv._fast.batch.waiting import poll
from pydrv.errors import DeviceError, UsageError
from pydrv.lifetime import Deadline
from pydrv.nic.port import NicPort
from pydrv.units import parse_mac

SIZES = (60, 61, 64, 127, 128, 511, 1024, 1513, 1514)
BURST = 256  # flows; enough to hit each of 16 queues
BURSTS = 5  # enough to go round a descriptor ring
PATIENCE = 5.0
MAC_ADDRESSES = bytes.fromhex("020000000002 020000000001")


class Skipped(Exception):
    """The port cannot take a check, for the reason given."""


class Check(NamedTuple):
    name: str
    result: Literal["pass", "fail", "skipped", "not run"]
    detail: str = ""


@dataclass
class Report:
    facts: dict[str, str]
    checks: list[Check] = field(default_factory=list)
    registers: dict[str, str] = field(default_factory=dict)  # as they were at a failure

    @property
    def passed(self) -> bool:
        return all(check.result in ("pass", "skipped") for check in self.checks)


def selftest(spec: str) -> Report:
    """Run the checks in order, up to the first that fails. The port's link drops meanwhile."""
    if spec.strip().lower().startswith(("xdp:", "tap:")):
        raise UsageError(
            f"the kernel drives {spec}: test it with `ethtool -t`, or give its PCI address after "
            "`pydrv bind`"
        )
    with ExitStack() as cleanup:
        bench = Bench(spec, cleanup)
        bench.run("bring-up", bench.bring_up)
        bench.run("loopback", bench.loopback)
        if hasattr(bench, "port") and not bench.port.nic.phy.has_loopback:
            bench.run("transmit", bench.transmit)
            bench.run("interrupts", bench.interrupts_on_demand)
        else:
            bench.run("counters", bench.counters)
            bench.run("interrupts", bench.interrupts)
        bench.run("shutdown", bench.shutdown)
    return bench.report


class Bench:
    """One run. Each check returns what it saw, or raises DeviceError."""

    port: NicPort

    def __init__(self, spec: str, cleanup: ExitStack) -> None:
        self.spec = spec
        self.cleanup = cleanup
        self.sent: list[bytes] = []
        self.sockets: list[Socket] = []
        self.report = Report(
            {
                "port": spec,
                "pydrv": version("pydrv"),
                "python": platform.python_version(),
                "kernel": f"{platform.release()} {platform.machine()}",
            }
        )

    def run(self, name: str, check: Callable[[], str]) -> None:
        if not self.report.passed:
            self.report.checks.append(Check(name, "not run"))
            return
        try:
            self.report.checks.append(Check(name, "pass", check()))
        except Skipped as why:
            self.report.checks.append(Check(name, "skipped", str(why)))
        except DeviceError as error:
            self.report.checks.append(Check(name, "fail", str(error)))
            if hasattr(self, "port"):
                self.report.registers = _first_of_each_register(self.port)

    def bring_up(self) -> str:
        with self._open(queues=1) as first:
            chip, device = first.chip, first.device
        kind = ", simulated" if device.simulated else ""
        self.report.facts["chip"] = (
            f"{chip.name} ({device.vendor_id:04x}:{device.device_id:04x}{kind})"
        )
        self.port = self.cleanup.enter_context(self._open(queues=chip.queues))
        self.port.watchdog.stop()  # A reset of its own would end the loopback.
        self.port.regs.until(lambda: self.port.link, 1.0)
        self.report.facts["link after 1 s"] = str(self.port.link)
        return f"opened, closed, and opened again with {chip.queues} queues"

    def _open(self, queues: int) -> NicPort:
        port = ports.open(self.spec, queues=queues, link_timeout=0)
        assert isinstance(port, NicPort)
        return port

    def _need_loopback(self) -> None:
        if why := self.port.nic.phy.loopback_refusal():
            raise Skipped(why)

    def _open_sockets(self) -> None:
        port = self.port
        self.umem = Umem(frames=8192, frame_size=2048, node=port.numa_node)
        self.sockets = [port.socket(self.umem, queue, fill=BURST) for queue in range(port.queues)]

    def loopback(self) -> str:
        port = self.port
        self._need_loopback()
        self.cleanup.enter_context(port.nic.phy.loopback())
        self._open_sockets()
        if poll(self.sockets, 0.05):  # what the cable brought before the loop was closed
            self._receive()
        self.before = port.counters()
        for burst in range(max(BURSTS, port.queues)):
            self._expect(self._send(queue=burst % port.queues))
        return f"{len(self.sent)} packets of {SIZES[0]} to {SIZES[-1]} bytes came back intact"

    def counters(self) -> str:
        self._need_loopback()
        before, after = self.before, self.port.counters()
        packets, size = len(self.sent), sum(map(len, self.sent))
        expected = {
            "rx_packets": packets,
            "tx_packets": packets,
            "rx_bytes": size,
            "tx_bytes": size,
            "dropped": 0,
        }
        for name, value in expected.items():
            if (counted := getattr(after, name) - getattr(before, name)) != value:
                raise DeviceError(f"{name} is {counted}, not {value}; drops: {after.drops}")
        if idle := [index for index, queue in after.queues.items() if not queue.rx_packets]:
            raise DeviceError(f"RSS sent nothing to queues {idle}")
        return f"{packets} packets and {size} bytes each way, over all queues"

    def interrupts(self) -> str:
        self._need_loopback()
        eventfds = [socket.backend.prepare_to_sleep() for socket in self.sockets]
        if early := [queue for queue, fd in enumerate(eventfds) if _fires(fd, 0)]:
            raise DeviceError(f"queues {early} interrupted with nothing received")
        packets = self._send(queue=0)
        for queue, fd in enumerate(eventfds):
            if not _fires(fd, PATIENCE):
                raise DeviceError(f"queue {queue} raised no interrupt")
        self._expect(packets)
        return f"each of {len(eventfds)} MSI-X vectors fired, and only when it should"

    def transmit(self) -> str:
        """Without a loopback, to the port's own address, which a switch passes on to nobody."""
        port = self.port
        if not (link := port.link):
            raise Skipped(f"the link is {link}")
        self._open_sockets()
        for burst in range(max(BURSTS, port.queues)):
            self._send(burst % port.queues, addresses=2 * parse_mac(port.mac))
        # A virtual port's host may have a smaller MTU.
        too_long = sum(socket.totals().drops.get("tx_too_long", 0) for socket in self.sockets)
        if (counted := port.counters().tx_packets) != len(self.sent) - too_long:
            raise DeviceError(f"tx_packets is {counted}, not {len(self.sent) - too_long}")
        return f"the device took {counted} packets, of all sizes that its MTU allows"

    def interrupts_on_demand(self) -> str:
        if not self.sockets:
            raise Skipped("it needs a link")
        for queue, socket in enumerate(self.sockets):
            eventfd = socket.backend.prepare_to_sleep()
            if not self.port.nic.raise_interrupt(queue):
                raise Skipped("the device interrupts only when it receives")
            if not _fires(eventfd, PATIENCE):
                raise DeviceError(f"queue {queue} raised no interrupt")
        return f"each of {len(self.sockets)} MSI-X vectors fired when it was asked to"

    def shutdown(self) -> str:
        needs_no_reset = all(queue.stops_alone for queue in self.port.open_queues)
        for socket in self.sockets:
            socket.close()
        if self.port.resets and needs_no_reset:
            raise DeviceError("a queue stopped only after a reset")
        self.cleanup.close()
        return "every queue stopped"

    def _send(self, queue: int, addresses: bytes = MAC_ADDRESSES) -> list[bytes]:
        packets = [_udp_packet(len(self.sent) + row, addresses) for row in range(BURST)]
        self.sent += packets
        sender = self.sockets[queue]
        sender.send(self.umem.batch(packets))
        if not sender.flush(PATIENCE):
            raise DeviceError(f"Tx queue {queue} left {sender.in_flight} of {BURST} packets unsent")
        return packets

    def _receive(self) -> list[bytes]:
        batches = [socket.receive() for socket in self.sockets]
        return [bytes(batch.packet(row)) for batch in batches for row in range(len(batch))]

    def _expect(self, packets: list[bytes]) -> None:
        received: list[bytes] = []
        deadline = Deadline(PATIENCE)
        while len(received) < len(packets):
            if not poll(self.sockets, deadline.remaining):
                break
            received += self._receive()
        if sorted(received) != sorted(packets):
            intact = len(set(received) & set(packets))
            raise DeviceError(
                f"of {len(packets)} packets, {len(received)} came back, {intact} of them intact; "
                f"drops: {self.port.counters().drops}"
            )


def _udp_packet(number: int, mac_addresses: bytes) -> bytes:
    """A packet unlike any other, in a flow of its own. Checksums do not matter here."""
    size = SIZES[number % len(SIZES)]
    ethernet = mac_addresses + bytes.fromhex("0800")
    addresses = bytes([198, 18, 0, 1, 198, 19, 0, 1])  # kept for benchmarks
    ip = struct.pack("!BBHIBBH", 0x45, 0, size - 14, 0, 64, 17, 0) + addresses
    udp = struct.pack("!HHHH", 1024 + number, 9, size - 34, 0)
    return (ethernet + ip + udp + number.to_bytes(3) * size)[:size]


def _fires(eventfd: int, timeout: float) -> bool:
    interrupt = select.poll()
    interrupt.register(eventfd, select.POLLIN)
    return bool(interrupt.poll(1000 * timeout))


def _first_of_each_register(port: NicPort) -> dict[str, str]:
    if port.regs.error:
        return {}
    return {
        register.name: f"{register.read():#010x}"
        for register in port.regs
        if not register.read_changes and register.name.partition("[")[2] in ("", "0]")
    }
