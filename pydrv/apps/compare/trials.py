"""One measurement: put the ports on the right drivers, run the traffic, and take it all down."""

import socket
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pydrv import ports
from pydrv.apps.compare import attachments, sockets
from pydrv.apps.compare.plan import TESTPMD_DRIVERS, Case, Result
from pydrv.apps.compare.sampling import Application, Rates, counted_result, sample, timed_result
from pydrv.apps.compare.testpmd import MODES, Testpmd
from pydrv.errors import Error, SetupError
from pydrv.host import binding, namespaces
from pydrv.host.pci import PciDevice
from pydrv.kernel import ethtool
from pydrv.kernel import settings as kernel_settings
from pydrv.kernel.interface import Interface
from pydrv.kernel.preparation import DEFERRED_INTERRUPTS
from pydrv.xsk.port import Port

KERNEL_MODES = {"kernel-zc": "zero-copy", "kernel-copy": "copy,native", "kernel-skb": "generic"}
IN_KERNEL = (*KERNEL_MODES, "testpmd-kernel")
RING_SLOTS = 1024  # as pydrv and testpmd have, where the NIC allows
# Left to itself igb spaces interrupts further for large packets, and the wait would count as work.
COUNTED_INTERRUPT_MICROSECONDS = 50


@dataclass(frozen=True)
class Bench:
    """`a` is under test. `b` is its peer, on pydrv's driver wherever that is possible."""

    a: PciDevice
    b: PciDevice
    cpus: Sequence[int]  # for a's application and for b's
    icount: bool
    repeats: int
    duration: float

    def take_from_kernel(self) -> None:
        """Which also makes the kernel's driver forget how it was tuned."""
        binding.bind([self.a, self.b], force=True)

    def check_cable(self) -> int:
        """Returns the link's speed in Mbit/s."""
        self.take_from_kernel()
        with ExitStack() as stack:
            pair = [self._open(stack, device, "pydrv", 1500) for device in (self.a, self.b)]
            sockets.wait_for_links(pair)
            sockets.check_cable(*pair)
            return pair[0].link.speed

    def measure(self, driver: str, case: Case, link_mbit: int) -> Result:
        """For the kernel, the better of busy polling and interrupts."""
        if driver in TESTPMD_DRIVERS and driver not in IN_KERNEL and self._one_group:
            raise SetupError(
                "the two ports are in one IOMMU group, which two processes cannot share"
            )
        results, errors = [], []
        # With one CPU igb gives Tx an interrupt of its own, and testpmd's busy polls never run it.
        can_busy_poll = driver in (KERNEL_MODES if self.icount else IN_KERNEL)
        for options in [f"busy-poll={case.batch}", ""] if can_busy_poll else [""]:
            try:
                if self.icount:
                    results.append(self._count(driver, options, case))
                else:
                    results.append(self._time(driver, options, case, link_mbit))
            except Error as error:
                errors.append(error)
        if not results:
            raise errors[-1]
        return max(results, key=lambda result: result.mpps)

    def _time(self, driver: str, options: str, case: Case, link_mbit: int) -> Result:
        with ExitStack() as stack:
            far = self._arrange(stack, driver, case)
            subject: Application
            if driver in TESTPMD_DRIVERS:
                mode = MODES[case.workload]
                subject, settings = self._testpmd(stack, driver, case, mode, far, bool(options))
                address = subject.addresses[0]
            else:
                near = self._open(stack, self.a, driver, case.mtu, options)
                subject, address = sockets.alone(near, case, far.mac), near.mac
                settings = _settings(near, driver, options)
                sockets.wait_for_links([near])
            repeats = self._sample(subject, sockets.peer(far, case, address))
        return timed_result(driver, case, settings, repeats, link_mbit)

    def _count(self, driver: str, options: str, case: Case) -> Result:
        """With one CPU there is no peer, since the time that it waited would be counted."""
        if driver in TESTPMD_DRIVERS:
            return self._count_testpmd(driver, case)
        sending_cost = 0.0
        if case.workload == "rxdrop":
            sending_cost = 1e-6 / self._count("pydrv", "", case._replace(workload="txonly")).mpps
        with ExitStack() as stack:
            if case.workload == "l2fwd":
                self._bind({self.a: driver, self.b: driver})
                far = self._open(stack, self.b, driver, case.mtu, options)
            else:
                far = self._arrange(stack, driver, case)
            near = self._open(stack, self.a, driver, case.mtu, options)
            if case.workload == "l2fwd":
                subject = sockets.closed_loop([near, far], case)
            elif case.workload == "rxdrop":
                subject = sockets.send_and_receive(far, near, case, near.mac)
            else:
                subject = sockets.alone(near, case, far.mac)
            settings = _settings(near, driver, options)
            sockets.wait_for_links([near, far])
            return counted_result(driver, case, settings, self._sample(subject), sending_cost)

    def _count_testpmd(self, driver: str, case: Case) -> Result:
        # Of testpmd's modes, only flowgen both sends and drops what it receives.
        mode = "flowgen" if case.workload == "rxdrop" else MODES[case.workload]
        # Printing a count takes it half a million instructions, which a longer reading dilutes.
        seconds = 5 * self.duration
        sending_cost = 0.0
        if case.workload != "l2fwd":
            with ExitStack() as stack:
                far = self._arrange(stack, driver, case)
                subject, settings = self._testpmd(stack, driver, case, mode, far)
                repeats = sample(subject, None, self.cpus, self.repeats, seconds)
            sending_cost = 1 / max(1.0, statistics.median(rates.sent for rates in repeats))
        if case.workload != "txonly":
            self._bind({self.a: driver, self.b: driver})
            with ExitStack() as stack:
                subject, settings = self._testpmd(stack, driver, case, mode, None)
                repeats = sample(subject, None, self.cpus, self.repeats, seconds)
        return counted_result(driver, case, settings, repeats, sending_cost)

    def _sample(self, subject: Application, peer: Application | None = None) -> list[Rates]:
        return sample(subject, peer, self.cpus, self.repeats, self.duration)

    @property
    def _one_group(self) -> bool:
        return self.a.group == self.b.group

    def _arrange(self, stack: ExitStack, driver: str, case: Case) -> Port:
        """Give `a` to the driver, and open the peer."""
        # An IOMMU group cannot be split between the kernel and VFIO.
        peer_driver = driver if self._one_group else "pydrv"
        if peer_driver == "testpmd-kernel":
            peer_driver = "kernel-zc"
        self._bind({self.a: driver, self.b: peer_driver})
        return self._open(stack, self.b, peer_driver, case.mtu)

    def _bind(self, drivers: dict[PciDevice, str]) -> None:
        # Whether the ports were in use was asked before the first change.
        for_kernel = [device for device, driver in drivers.items() if driver in IN_KERNEL]
        binding.unbind(for_kernel)
        binding.bind([device for device in drivers if device not in for_kernel], force=True)

    def _open(
        self, stack: ExitStack, device: PciDevice, driver: str, mtu: int, options: str = ""
    ) -> Port:
        spec = device.address
        if driver in KERNEL_MODES:
            self._tune(device, {})
            spec = f"xdp:{device.interfaces[0]},{KERNEL_MODES[driver]},{options}".rstrip(",")
            spec += ",force"  # A network manager may have given the new interface an address.
        return stack.enter_context(ports.open(spec, mtu=mtu, link_timeout=0))

    def _testpmd(
        self,
        stack: ExitStack,
        driver: str,
        case: Case,
        mode: str,
        far: Port | None,
        busy_poll: bool = False,
    ) -> tuple[Testpmd, str]:
        """Start it on `a` and, if there is no peer at the far end, on `b` too."""
        devices = [self.a] if far else [self.a, self.b]
        if driver == "testpmd-kernel":
            for device in devices:
                self._tune(device, _for_one_socket(case.mtu, busy_poll))
            attachment = attachments.on_kernel(devices, case.batch if busy_poll else 0)
        elif driver == "testpmd-pydrv":
            attachment = attachments.on_pydrv(devices, case.mtu)
        else:
            attachment = attachments.own_driver(devices)
        seeded = not far and case.workload == "l2fwd"
        testpmd = stack.enter_context(Testpmd(attachment, case, mode, self.cpus, seeded))
        sockets.wait_for_links([far] if far else [])
        testpmd.start([far.mac] if far else testpmd.addresses[::-1])
        return testpmd, testpmd.settings

    def _tune(self, device: PciDevice, more: kernel_settings.Settings) -> None:
        if not device.interfaces:
            raise SetupError(f"the kernel has no driver for {device}: load its module")
        limits = ethtool.read_block(device.interfaces[0], ethtool.BLOCKS["ring limits"])
        wanted = {"rings": {ring: min(most, RING_SLOTS) for ring, most in limits.items()}}
        if self.icount and device.driver == "igb":
            pace = COUNTED_INTERRUPT_MICROSECONDS
            wanted["coalescing"] = {"rx_usecs": pace, "tx_usecs": pace}
        with ExitStack() as resources:
            name = device.interfaces[0]
            handle = Interface(namespaces.own(resources), socket.if_nametoindex(name))
            for group, values in (more | wanted).items():
                if reason := kernel_settings.change(handle, group, values):
                    raise SetupError(f"the {group} of {name} could not be set: {reason}")


def _for_one_socket(mtu: int, busy_poll: bool) -> kernel_settings.Settings:
    """What an `xdp:` port would see to by itself, and testpmd does not."""
    return {
        "channels": {"combined": 1},
        "sysctl": {"ipv6.disable_ipv6": "1"},  # or Linux would send packets of its own
        "sysfs": DEFERRED_INTERRUPTS if busy_poll else dict.fromkeys(DEFERRED_INTERRUPTS, "0"),
        "link": {"mtu": mtu, "up": 1},
    }


def _settings(port: Port, driver: str, options: str) -> str:
    """Describes an open socket, whose mode is what the kernel says and not what was asked for."""
    if driver not in KERNEL_MODES:
        return "polling"
    if port.zero_copy != (driver == "kernel-zc"):
        raise SetupError(f"{port.name} came up with zero_copy={port.zero_copy}")
    return "busy polling" if options else "interrupts"
