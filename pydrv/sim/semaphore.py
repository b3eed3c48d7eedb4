"""The two-level semaphore that a port shares with its firmware. No reset clears it."""

from pydrv.sim.core import Core

SMBI, SWESMBI = 1 << 0, 1 << 1  # in SWSM
REGSMP = 1 << 31  # in SW_FW_SYNC, from the X540 on
PHYS = (0x2, 0x4, 0x20, 0x40)  # by port
MAC_CSR = 0x8


class Semaphore:
    def __init__(
        self, core: Core, swsm: int, sync: int, *, firmware_shift: int, has_regsmp: bool = False
    ) -> None:
        self.core = core
        self.firmware_shift = firmware_shift
        self.has_regsmp = has_regsmp
        self.phy = PHYS[core.port]
        self.swsm = SMBI if core.strict else 0  # as a driver that was killed leaves it
        self.sync = 0
        core.hook(swsm, self._read_swsm, self._write_swsm)
        core.hook(sync, self._read_sync, self._write_sync)

    def require(self, resource: int, what: str) -> None:
        self.core.require(self.sync & resource, "semaphore", f"{what} without it")

    @property
    def _firmware_has(self) -> int:
        return self.phy | MAC_CSR if self.core.faults.firmware_holds_semaphore else 0

    def _read_swsm(self, _: int) -> int:
        value = self.swsm
        self.swsm |= SMBI  # The read that finds it clear takes it.
        return value

    def _write_swsm(self, _: int, value: int) -> None:
        self.swsm = value & (SMBI | SWESMBI)

    def _read_sync(self, _: int) -> int:
        value = self.sync | self._firmware_has << self.firmware_shift
        if self.has_regsmp:
            self.sync |= REGSMP
        return value

    def _write_sync(self, _: int, value: int) -> None:
        software = (1 << self.firmware_shift) - 1
        guarded = self.swsm & SMBI and (
            self.sync & REGSMP if self.has_regsmp else self.swsm & SWESMBI
        )
        changed = (value ^ self.sync) & software
        self.core.require(guarded or not changed, "semaphore", "SW_FW_SYNC changed outside SWSM")
        stolen = changed & value & self._firmware_has
        self.core.require(not stolen, "semaphore", "a resource claimed while firmware has it")
        self.sync = value & software | value & self.sync & REGSMP
