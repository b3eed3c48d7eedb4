"""Bring-up of the 82599, X540 and X550, in the order in which the hardware needs it.

Names in brackets are the functions of Linux 6.12 or DPDK 24.11 that do the same.
"""

from contextlib import nullcontext
from typing import ClassVar

from pydrv.device import Device
from pydrv.intel.family import IntelNic
from pydrv.intel.interrupts import set_up_vectors
from pydrv.intel.rss import set_up_rss
from pydrv.ixgbe.chips import IxgbeChip
from pydrv.ixgbe.copper import Copper
from pydrv.ixgbe.faults import check_firmware, flush_stuck_dma
from pydrv.ixgbe.registers import IxgbeRegisters
from pydrv.ixgbe.sfp import Sfp
from pydrv.nic.access import ALL_ONES
from pydrv.nic.chip import Settings
from pydrv.nic.observe import step
from pydrv.units import CRC

TX_BUFFER_KB = 160
LONGEST_FRAME_KB = 10


class Ixgbe(IntelNic):
    rx_error_mask = 0x3B00_0000  # Not the checksum bits: the 82599 flags good UDP packets too.
    report_every_packet = False
    rx_thresholds: ClassVar = {}
    # With WTHRESH above 0 the NIC reports in batches, and would sit on the end of a burst.
    tx_thresholds: ClassVar = {"PTHRESH": 32, "HTHRESH": 1, "WTHRESH": 0}
    rss_mode = 1
    good_count_includes_missed = True

    chip: IxgbeChip
    regs: IxgbeRegisters
    phy: Copper | Sfp

    def __init__(self, device: Device, chip: IxgbeChip, settings: Settings) -> None:
        super().__init__(IxgbeRegisters(device), chip, settings)
        self.rss_entries = chip.rss_entries
        self.phy = (Copper if chip.copper else Sfp)(self.regs, chip, settings.speed)

    def initialize(self) -> None:
        self.reset()
        self.wait_until_ready()
        self.phy.start()
        self.set_up_addresses()
        self.set_up_receive()
        self.set_up_transmit()
        set_up_rss(self.regs, self.settings.rss_key, self.rss_mode)
        self.set_up_interrupts()

    @step
    def stop(self) -> bool:
        """Stop whatever the NIC was doing, since a reset in mid-DMA can hang the PCIe bus.

        Returns whether it did stop (ixgbe_stop_adapter_generic, ixgbe_disable_pcie_primary).
        """
        regs = self.regs
        regs.RXCTRL.update(RXEN=0)
        regs.EIMC.write(ALL_ONES)
        for control in regs.TXDCTL + regs.RXDCTL:
            control.write(ENABLE=0, SWFLSH=1)
        regs.settle(0.002)
        regs.CTRL.update(GIO_DIS=1)
        return regs.STATUS.poll(0.08, GIO_ACTIVE=0)

    @step
    def reset(self) -> None:
        """Return the NIC to its defaults (ixgbe_reset_hw_82599, ixgbe_reset_hw_X540)."""
        regs = self.regs
        if not self.stop():
            flush_stuck_dma(regs)
            self.pull_reset()  # One reset ends the requests; the next forgets their late answers.
        self.pull_reset()
        regs.EIMC.write(ALL_ONES)
        regs.EICR.read()

    def pull_reset(self) -> None:
        regs, copper = self.regs, self.chip.copper
        # A link that is up may be carrying a management controller's traffic: leave it alone.
        spare_link = copper or regs.LINKS.get("UP") or regs.MMNGC.get("VETO")
        with self.phy.hold() if copper else nullcontext():
            regs.CTRL.update(**{"RST" if spare_link else "LNK_RST": 1})
            regs.sleep(0.001)  # For this long the NIC must not be touched, not even read.
        regs.CTRL.wait("the reset to end", RST=0, LNK_RST=0)
        regs.sleep(0.1 if copper else 0.05)

    @step
    def wait_until_ready(self) -> None:
        """Let the NIC load its settings from the NVM, then tell its firmware that we are here."""
        regs = self.regs
        regs.EEC.wait("the NIC to read its NVM", PRESENT=1, AUTO_READ_DONE=1)
        regs.RDRXCTL.wait("the DMA engine to start", DMAIDONE=1)
        check_firmware(regs, self.chip)
        # NS_DIS: all DMA goes through the CPU's caches (ixgbe_start_hw_generic).
        regs.CTRL_EXT.update(DRV_LOAD=1, NS_DIS=1)

    @step
    def set_up_receive(self) -> None:
        """Say which packets to accept, and in what shape (ixgbe_configure_rx)."""
        regs, promiscuous = self.regs, self.settings.promiscuous
        # With no traffic classes, the first packet buffer gets all the memory on the chip.
        for index, size in enumerate(regs.RXPBSIZE):
            size.write(KB=0 if index else self.chip.rx_buffer_kb)
        regs.FCRTH[0].write((self.chip.rx_buffer_kb - 24) * 1024)
        # No flow control: one slow port must not stall another. DPF discards pause frames.
        regs.MFLCN.update(RFCE=0, RPFCE=0, DPF=1)
        regs.FCCFG.write(TFCE=0)

        # Two registers strip the CRC, and they must agree. The other bits of RDRXCTL are ones
        # that the hardware demands but does not default to (ixgbe_setup_rdrxctl).
        regs.HLREG0.update(RXCRCSTRP=1, JUMBOEN=1, LPBK=0)
        regs.RDRXCTL.update(CRCSTRIP=1, RSCFRSTSIZE=0, RSCACKC=1, FCOE_WRFIX=1)
        regs.MAXFRS.update(MFS=self.frame_limit + CRC)
        regs.RFCTL.update(RSC_DIS=1, NFSW_DIS=1, NFSR_DIS=1)  # Never merge or look into packets.
        regs.PSRTYPE.write(L2=1, IPV4=1, IPV6=1, TCP=1, UDP=1)  # (ixgbe_setup_psrtype)

        regs.FCTRL.write(BAM=1, MPE=1, UPE=promiscuous)  # Broadcast, multicast, others' unicast.
        regs.VLNCTRL.update(VFE=0)
        for attributes in regs.DCA_RXCTRL[: self.settings.queues]:
            # Data must land before its descriptor. NO_SNOOP, left on, corrupts it on some servers.
            attributes.update(RELAX_DATA=0, RELAX_HEADER=0, NO_SNOOP=0)
        for index, counters in enumerate(regs.RQSMR):
            counters.write(0x03020100 + 0x04040404 * index)  # Queue n counts in QPRDC[n].

    @step
    def set_up_transmit(self) -> None:
        """Turn the transmitter on, which must come before its queues (ixgbe_configure_tx)."""
        regs = self.regs
        regs.HLREG0.update(TXCRCEN=1, TXPADEN=1)
        regs.RTTDCS.update(ARBDIS=1)  # The layout may change only while the arbiter is off.
        for index in range(len(regs.TXPBSIZE)):
            regs.TXPBSIZE[index].write(KB=0 if index else TX_BUFFER_KB)
            regs.TXPBTHRESH[index].write(0 if index else TX_BUFFER_KB - LONGEST_FRAME_KB)
        regs.MTQC.write(0)  # 64 queues that share one packet buffer
        regs.DTXMXSZRQ.write(MAX_BYTES=0xFFF)
        regs.RTTDCS.update(ARBDIS=0)
        for queue in range(self.settings.queues):  # (DPDK: ixgbe_start_hw_gen2)
            regs.RTTDQSEL.write(queue)
            regs.RTTBCNRC.write(RS_ENA=0)
            regs.DCA_TXCTRL[queue].update(RELAXED_ORDER=0)
        regs.DMATXCTL.update(TE=1)

    @step
    def set_up_interrupts(self) -> None:
        """Give each Rx queue an MSI-X vector, masked for now (ixgbe_configure_msix)."""
        regs, queues = self.regs, self.settings.queues
        regs.GPIE.write(MSIX=1, PBA=1, OCD=1, EIAME=1)
        regs.EIAC.write((1 << queues) - 1)
        regs.EIAM_EX[0].write((1 << queues) - 1)
        set_up_vectors(regs, queues, per_register=2)

    @step
    def start_receiving(self) -> None:
        """Turn the receiver on, with the wire held back.

        A packet that arrives at that moment can hang the 82599's DMA (ixgbe_enable_rx_dma_82599).
        """
        regs = self.regs
        regs.SECRXCTRL.update(RX_DIS=1)
        regs.SECRXSTAT.poll(0.04, READY=1)  # Linux too goes on if it never is.
        regs.RXCTRL.update(RXEN=1)
        regs.SECRXCTRL.update(RX_DIS=0)

    def shut_down(self) -> None:
        super().shut_down()
        if not self.phy.is_shared():
            self.phy.power_down()

    def take_queue_drops(self, queue: int) -> int:
        return self.regs.QPRDC[queue].read()
