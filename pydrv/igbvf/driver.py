"""Bring-up of a virtual function of the 82576 or the I350.

The function has a queue and its interrupts. For all else it asks the driver of its port, "the
host", which forgets what it granted whenever it resets the port or takes it down. So bring-up
works without the host too, and the watchdog has it repeated when the host is back.

Names in brackets are the functions of Linux 6.12 or DPDK 24.11 that do the same.
"""

import logging
import struct
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from pydrv._fast.xsk.ring import Rings
from pydrv._fast.xsk.umem import UmemArea
from pydrv.device import Device
from pydrv.errors import ClosedError, SetupError
from pydrv.host.functions import Function, Policy
from pydrv.igbvf.counters import FunctionCounters
from pydrv.igbvf.link import SharedLink
from pydrv.igbvf.mailbox import HostAway, Mailbox, Request
from pydrv.igbvf.queue import FunctionQueue, if_served
from pydrv.igbvf.registers import FunctionRegisters
from pydrv.intel.family import IntelNic
from pydrv.intel.interrupts import set_up_vectors
from pydrv.nic.chip import Chip, Settings
from pydrv.nic.driver import MacCounts, Queue
from pydrv.nic.observe import step
from pydrv.units import CRC, parse_mac

ALL_VECTORS = 0b111
ALL_MULTICAST = 2  # a detail of SET_PROMISCUOUS. Linux refuses 1, which is all unicast.
MOST_GROUPS = 30
SUBSYSTEM_VENDOR, QEMU = 0x2C, 0x1AF4  # in configuration space

log = logging.getLogger("pydrv")


class Igbvf(IntelNic):
    rx_error_mask = 0x9700_0000
    report_every_packet = True
    # With WTHRESH above 1, the 82576 may never write back (DPDK: eth_igbvf_rx_init).
    rx_thresholds: ClassVar = {"PTHRESH": 8, "HTHRESH": 8, "WTHRESH": 1}
    tx_thresholds: ClassVar = {"PTHRESH": 8, "HTHRESH": 1, "WTHRESH": 1}
    rss_entries = 0

    regs: FunctionRegisters
    phy: SharedLink

    def __init__(self, device: Device, chip: Chip, settings: Settings) -> None:
        super().__init__(FunctionRegisters(device), chip, settings)
        self.function = Function(device.name)
        self.mailbox = Mailbox(self.regs)
        self.phy = SharedLink(self.mailbox, self.function)
        self.counters = FunctionCounters(self.mailbox)
        self.policy = Policy()
        self.promiscuous = False
        self.all_multicast = True  # until the host says otherwise
        self.may_spoof = self.has_refused = False

    def initialize(self) -> None:
        self.reset()
        self.policy = self.function.policy()
        self.mac = self.mac or self.policy.mac or self.function.invent_address()
        with suppress(HostAway):
            self.join()
        self.keep_spoof_check_off()
        self.set_up_interrupts()

    @step
    def reset(self) -> None:
        """Stop the function. Its port and the other functions go on (igbvf_down)."""
        regs = self.regs
        self.phy.joined = False
        regs.EIMC.write(ALL_VECTORS)
        regs.RXDCTL[0].write(ENABLE=0)
        regs.TXDCTL[0].write(ENABLE=0)
        regs.settle(0.01)  # for its last DMA
        regs.CTRL.write(RST=1)
        regs.settle(0.01)  # The host is told, and withdraws all that it had granted.
        self.mailbox.start_afresh()

    @step
    def join(self) -> None:
        """Have the host let packets pass (e1000_reset_hw_vf).

        No VLAN is asked for, since the NIC would strip the tag into the descriptor (with its bytes
        swapped, from one function of an I350 to another). A VLAN that the host sets needs no tag.
        """
        if self.mailbox.port_is_down:
            return
        has_address, words = self.mailbox.ask(Request.RESET)
        self.set_up_address(struct.pack("<2I", *words)[:6] if has_address else bytes(6))
        self.set_up_frame_limit()
        self.set_up_multicast()
        self.phy.joined = True

    @step
    def set_up_address(self, given: bytes) -> None:
        """Take the MAC address that the host has set, or else ask for ours (e1000_rar_set_vf)."""
        if any(given):
            self.mac = given.hex(":")
            return
        words = struct.unpack("<2I", parse_mac(self.mac) + bytes(2))
        if not self.mailbox.ask(Request.SET_MAC_ADDRESS, *words).granted:
            raise SetupError(
                f"the host gives {self.function} no MAC address, and lets it choose none. "
                f"Set one on the host: {self.function.command(f'mac {self.mac}')}"
            )

    @step
    def set_up_frame_limit(self) -> None:
        """Say how long a packet may be, which keeps it inside its buffer (igbvf_set_rlpml)."""
        if not self.mailbox.ask(Request.SET_FRAME_LIMIT, self.frame_limit + CRC).granted:
            raise SetupError(
                f"the host refuses {self.function} an MTU of {self.settings.mtu}: "
                "raise its port's MTU, or open the function with a smaller one"
            )

    @step
    def set_up_multicast(self) -> None:
        """Ask for all multicast, since IPv6 needs groups that only the application knows."""
        ask = self.mailbox.ask
        # QEMU's igb ignores the bit with which Linux grants it.
        self.all_multicast = (
            self.regs.device.read_config(SUBSYSTEM_VENDOR, 2) != QEMU
            and ask(Request.SET_PROMISCUOUS, detail=ALL_MULTICAST).granted
        )
        if not self.all_multicast:
            # A group's hash is from its last two bytes (e1000_hash_mc_addr_vf). These are those
            # of our link-local address, of addresses from ::1 up, and of groups such as ff02::1.
            endings = [parse_mac(self.mac)[4:], *((0, low) for low in range(1, MOST_GROUPS))]
            hashes = struct.pack(f"<{MOST_GROUPS}H", *(b << 4 | a >> 4 for a, b in endings))
            ask(Request.SET_MULTICAST, *memoryview(hashes).cast("I"), detail=MOST_GROUPS)

    def keep_spoof_check_off(self) -> None:
        """Linux turns it on with each reset, and goes on showing it as off (igb_vmm_control)."""
        self.may_spoof = self.policy.spoof_check is False and self.function.turn_spoof_check_off()

    @step
    def set_up_interrupts(self) -> None:
        """Give the Rx queue an MSI-X vector, masked for now (igbvf_configure_msix)."""
        self.regs.EIAC.write(1)
        self.regs.EIAM.write(1)
        self.regs.IVAR[0].write(0)  # Linux's driver leaves the Tx queue on our vector.
        set_up_vectors(self.regs, 1, per_register=1, interval=1)

    def start_receiving(self) -> None:
        """The receiver is the host's, and is on."""

    def spread(self, rx_indices: Sequence[int]) -> None:
        """There is one queue."""

    def idle(self, rx_index: int) -> None:
        if_served(self.phy, partial(super().idle, rx_index))

    def make_queue(
        self, umem: UmemArea, rings: Rings, index: int, rx_index: int | None, eventfd: int
    ) -> Queue:
        return FunctionQueue(self, self.phy, self.counters, umem, rings, index, rx_index, eventfd)

    @step
    def shut_down(self) -> None:
        """Reset the function, after which the host sends it nothing."""
        self.reset()

    def diagnose(self, queues: Collection[Queue]) -> str:
        if self.regs.device.release_requested():
            raise ClosedError(
                f"{self.function} was asked for, so pydrv has let go of it. Either it was unbound, "
                "or it is gone with its port's driver or a change of sriov_numvfs: see `pydrv list`"
            )
        if self.phy.joined:
            if not self.phy.served:
                return "the host has reset its port or taken it down"
            if self.phy.link():
                self._count_refused(sum(q.audit() for q in queues if isinstance(q, FunctionQueue)))
        elif not self.mailbox.port_is_down:
            # Waiting for an answer would hold the sockets up. It will be there at the next look.
            if self.mailbox.receive():
                return "the host serves it again"
            self.mailbox.post(Request.RESET)
        return ""

    def _count_refused(self, packets: int) -> None:
        self.counters.refused += packets
        if packets and not self.has_refused:
            self.has_refused = True
            log.warning(
                "%s: its port has dropped what it sent (tx_refused). To send from other addresses "
                "than the one that the host has for it, or with VLAN tags, run on the host: %s",
                self.function,
                self.function.command("spoofchk off"),
            )

    @property
    def warnings(self) -> list[str]:
        if not self.settings.promiscuous:
            return []
        multicast = "multicast" if self.all_multicast else "common multicast groups"
        vlan = f", on VLAN {self.policy.vlan}" if self.policy.vlan else ", with no VLAN tag"
        text = (
            f"{self.function} is a virtual function, which cannot be promiscuous: it receives "
            f"what is sent to {self.mac}, broadcast and {multicast}{vlan}."
        )
        if not self.may_spoof:
            text += (
                " It sends only from that address, unless the host has run this since the port "
                f"last came up: {self.function.command('spoofchk off')}"
            )
        return [text]

    def raise_interrupt(self, rx_index: int) -> bool:
        self.regs.EICS.write(1 << rx_index)
        return True

    def take_mac_counts(self) -> MacCounts:
        return self.counters.take()

    def take_queue_drops(self, queue: int) -> int:
        return self.regs.RQDPC[queue].read()
