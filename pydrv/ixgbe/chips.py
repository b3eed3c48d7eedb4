"""The members of the ixgbe family, and what tells them apart."""

from dataclasses import dataclass

from pydrv.nic.chip import Chip


@dataclass(frozen=True, kw_only=True)
class IxgbeChip(Chip):
    vendor_id = 0x8086
    family = "ixgbe"
    driver = "pydrv.ixgbe.driver:Ixgbe"
    max_mtu = 9702  # packets of 9728 bytes

    queues: int = 16  # as many as have a drop counter of their own
    copper: bool  # a 10GBASE-T PHY on the chip, rather than an SFP+ cage
    rx_buffer_kb: int
    rss_entries: int = 128
    has_recovery_mode: bool = False
    firmware_seconds: float = 1  # that it may keep a semaphore (DPDK: ixgbe_acquire_swfw_sync_X540)


CHIPS = (
    IxgbeChip(
        name="82599",
        device_ids=(0x10FB, 0x1507, 0x1529, 0x154A, 0x154D, 0x1557),
        speeds=(1000, 10000),
        copper=False,
        rx_buffer_kb=512,
    ),
    IxgbeChip(
        name="X540",
        device_ids=(0x1528, 0x1560),
        speeds=(100, 1000, 10000),
        copper=True,
        rx_buffer_kb=384,
    ),
    IxgbeChip(
        name="X550",
        device_ids=(0x1563, 0x15D1),
        speeds=(100, 1000, 2500, 5000, 10000),
        copper=True,
        rx_buffer_kb=384,
        rss_entries=512,
        has_recovery_mode=True,
        firmware_seconds=5,
    ),
)

# Relatives that need other link code or another driver altogether.
# fmt: off
UNSUPPORTED = {
    "an 82598": (0x10B6, 0x10C6, 0x10C7, 0x10C8, 0x10DB, 0x10DD, 0x10E1, 0x10EC, 0x10F1, 0x10F4,
                 0x1508, 0x150B),
    "an 82599 for a backplane": (0x10F7, 0x10F8, 0x10FC, 0x1514, 0x1517, 0x152A),
    "an 82599 without an SFP+ cage": (0x10F9, 0x151C, 0x154F, 0x1558),
    "an X552 or X553": (0x15AA, 0x15AB, 0x15AC, 0x15AD, 0x15AE, 0x15B0, 0x15C2, 0x15C3, 0x15C4,
                        0x15C6, 0x15C7, 0x15C8, 0x15CE, 0x15E4, 0x15E5),
    "a virtual function of an ixgbe NIC": (0x10ED, 0x1515, 0x1565, 0x15A8, 0x15C5),
}
# fmt: on
