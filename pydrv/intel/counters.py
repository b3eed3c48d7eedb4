"""The MAC's counters, which clear when read.

Linux: ixgbe_update_stats, igb_update_stats. DPDK: ixgbe_read_stats_registers.
"""

from pydrv.intel.registers import IntelRegisters
from pydrv.nic.driver import MacCounts
from pydrv.units import CRC


def take_mac_counts(regs: IntelRegisters, good_count_includes_missed: bool) -> MacCounts:
    seen = regs.TPR.read()  # First, so that packets arriving now cannot look filtered.
    received, sent = regs.GPRC.read(), regs.GPTC.read()
    # The byte counters include the CRC of each packet that those two count.
    received_bytes = (regs.GORCL.read() | regs.GORCH.read() << 32) - CRC * received
    sent_bytes = (regs.GOTCL.read() | regs.GOTCH.read() << 32) - CRC * sent
    drops = {
        "rx_missed": regs.MPC[0].read(),
        "rx_crc_errors": regs.CRCERRS.read(),
        "rx_too_short": regs.RUC.read() + regs.RFC.read(),
        "rx_too_long": regs.ROC.read() + regs.RJC.read(),
    }
    if good_count_includes_missed:  # an erratum
        received -= drops["rx_missed"]
    return MacCounts(seen, received, sent, received_bytes, sent_bytes, drops)
