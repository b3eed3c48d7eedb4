"""What bring-up does about a NIC that is unwell."""

import logging

from pydrv.errors import DeviceError
from pydrv.ixgbe.chips import IxgbeChip
from pydrv.ixgbe.registers import IxgbeRegisters
from pydrv.nic.observe import step

PCIE_DEVICE_STATUS = 0xAA  # in configuration space
TRANSACTIONS_PENDING = 1 << 5

log = logging.getLogger("pydrv")


@step
def flush_stuck_dma(regs: IxgbeRegisters) -> None:
    """Throw away the NIC's unfinished PCIe transactions (Linux: ixgbe_clear_tx_pending)."""

    def answered() -> bool:
        return not regs.device.read_config(PCIE_DEVICE_STATUS, 2) & TRANSACTIONS_PENDING

    mac_control = regs.HLREG0.read()
    regs.HLREG0.write(mac_control, LPBK=1)  # Nothing half fetched may reach the wire.
    regs.settle(0.003)
    regs.until(answered, 0.1)
    regs.GCR_EXT.update(BUFFERS_CLEAR=1)
    regs.settle(20e-6)
    regs.GCR_EXT.update(BUFFERS_CLEAR=0)
    regs.HLREG0.write(mac_control)


def check_firmware(regs: IxgbeRegisters, chip: IxgbeChip) -> None:
    """Report an error of the firmware; only recovery mode is fatal (ixgbe_check_fw_error)."""
    name, firmware = regs.device.name, regs.FWSM.decode(regs.FWSM.read())
    if firmware["ERROR"]:
        log.warning("%s: the NIC's firmware reports error %#x", name, firmware["ERROR"])
    if chip.has_recovery_mode and firmware["NVM_RECOVERY"]:
        raise DeviceError(f"{name}: the firmware is in recovery mode. Rewrite the NIC's NVM.")
