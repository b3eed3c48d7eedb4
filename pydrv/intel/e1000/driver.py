"""Bring-up of igb and igc, in the order in which the hardware needs it.

Names in brackets are the functions of Linux 6.12 or DPDK 24.11 that do the same.
"""

from typing import ClassVar

from pydrv.intel.e1000.chip import E1000Chip
from pydrv.intel.e1000.phy import CopperPhy
from pydrv.intel.e1000.registers import E1000Registers
from pydrv.intel.family import IntelNic
from pydrv.intel.interrupts import set_up_vectors
from pydrv.intel.rss import set_up_rss
from pydrv.nic.access import ALL_ONES
from pydrv.nic.chip import Settings
from pydrv.nic.observe import step
from pydrv.units import CRC

WHOLE_RX_BUFFER, WHOLE_TX_BUFFER = 0xA2, 0x0400_0014  # 34 and 20 KB


class E1000Nic(IntelNic):
    dma_patience: ClassVar[float]  # seconds for DMA to end before a reset
    report_every_packet = True
    # With WTHRESH above 1, the last descriptors of a burst would wait for a timer.
    rx_thresholds: ClassVar = {"PTHRESH": 8, "HTHRESH": 8, "WTHRESH": 1}
    tx_thresholds: ClassVar = {"PTHRESH": 8, "HTHRESH": 1, "WTHRESH": 1}
    rss_mode = 2
    good_count_includes_missed = False

    chip: E1000Chip
    regs: E1000Registers
    phy: CopperPhy

    def __init__(self, regs: E1000Registers, chip: E1000Chip, settings: Settings) -> None:
        super().__init__(regs, chip, settings)
        del regs.RAL[chip.addresses :], regs.RAH[chip.addresses :]

    def initialize(self) -> None:
        self.reset()
        self.take_over()
        self.phy.start()
        self.set_up_addresses()
        self.set_up_receive()
        self.set_up_transmit()
        set_up_rss(self.regs, self.settings.rss_key, self.rss_mode)
        self.set_up_interrupts()

    @step
    def stop(self) -> None:
        """Stop whatever the NIC was doing, since a reset in mid-DMA can hang the PCIe bus."""
        regs = self.regs
        regs.CTRL.update(GIO_DIS=1)
        # If it will not stop, a reset is still the best cure.
        regs.STATUS.poll(self.dma_patience, GIO_ACTIVE=0)
        self.mask_interrupts()
        regs.RCTL.write(EN=0)
        regs.TCTL.write(EN=0, PSP=1)
        regs.settle(0.01)

    @step
    def reset(self) -> None:
        """Return the NIC to its defaults (igb_reset_hw_82575, igc_reset_hw_base)."""
        regs = self.regs
        self.stop()
        regs.CTRL.update(RST=1)
        regs.sleep(0.003)  # The NIC must not be touched at first.
        regs.CTRL.wait("the reset to end", RST=0)
        regs.EECD.poll(0.02, AUTO_READ_DONE=1)  # A NIC without an NVM never says so.
        self.mask_interrupts()
        regs.ICR.read()

    def mask_interrupts(self) -> None:
        self.regs.IMC.write(ALL_ONES)
        self.regs.EIMC.write(ALL_ONES)

    @step
    def take_over(self) -> None:
        """Tell the firmware that a driver is here, and turn wake-on-LAN off."""
        self.regs.CTRL_EXT.update(DRV_LOAD=1)
        self.regs.WUC.write(0)
        if self.chip.has_qav:  # Packet buffers left split would hold no jumbo frame (igb_probe).
            self.regs.RXPBS.write(WHOLE_RX_BUFFER)
            self.regs.TXPBS.write(WHOLE_TX_BUFFER)

    @step
    def set_up_receive(self) -> None:
        """Say which packets to accept, and in what shape (igb_setup_rctl)."""
        regs = self.regs
        regs.RXDCTL[0].write(ENABLE=0)  # It may leave reset enabled, and with no ring.
        regs.CTRL.update(VME=0, RFCE=0, TFCE=0)  # Keep VLAN tags; no flow control.
        regs.RLPML.write(self.frame_limit + CRC)
        regs.RFCTL.update(IPV6_EX_DIS=1)  # An erratum (igb_rx_fifo_flush_82575).
        regs.RCTL.write(BAM=1, MPE=1, UPE=self.settings.promiscuous, LPE=1, DPF=1, SECRC=1)
        if self.chip.strips_per_queue:  # (DPDK: eth_igb_rx_init)
            for stripping in regs.DVMOLR[: self.settings.queues]:
                stripping.update(STRCRC=1, STRVLAN=0)

    @step
    def set_up_transmit(self) -> None:
        """Turn the transmitter on, and have it pad short packets (igb_setup_tctl)."""
        self.regs.TXDCTL[0].write(ENABLE=0)
        self.regs.TCTL.update(EN=1, PSP=1, RTLC=1, CT=15, COLD=63)

    @step
    def set_up_interrupts(self) -> None:
        """Give each Rx queue an MSI-X vector, masked for now (igb_configure_msix)."""
        regs, queues = self.regs, self.settings.queues
        regs.GPIE.write(MSIX=1, PBA=1, EIAME=1, NSICR=1)  # First, or IVAR does not stick.
        regs.EIAC.write((1 << queues) - 1)  # (igb_irq_enable)
        regs.EIAM.write((1 << queues) - 1)
        # An interval of 0 is not valid here (igb_write_itr).
        set_up_vectors(regs, queues, per_register=self.chip.queues_per_ivar, interval=1)

    @step
    def start_receiving(self) -> None:
        """Turn the receiver on."""
        self.regs.RCTL.update(EN=1)

    def shut_down(self) -> None:
        super().shut_down()
        self.phy.power_down()

    def take_queue_drops(self, queue: int) -> int:
        counter = self.regs.RQDPC[queue]
        drops = counter.read()
        if drops and not self.chip.drop_counters_clear:  # (igb_update_stats)
            counter.write(0)
        return drops
