"""The link of the X540 and X550: a 10GBASE-T PHY, reached over MDIO (IEEE 802.3 clause 45)."""

from functools import cached_property

from pydrv.ixgbe.link import IxgbePhy
from pydrv.nic.observe import step

ADDRESS, WRITE, READ = 0, 1, 3  # MSCA.OP

# A PHY register is (device within the PHY, number).
PHY_ID = (1, 2)
POWER, LOW_POWER = (0x1E, 0), 1 << 11
AUTONEG, AUTONEG_ENABLE, AUTONEG_RESTART = (7, 0), 1 << 12, 1 << 9
# Where each speed is advertised (Linux: ixgbe_setup_phy_link_generic).
ADVERTISEMENTS = {
    100: ((7, 0x10), 1 << 8),
    1000: ((7, 0xC400), 1 << 15),
    2500: ((7, 0xC400), 1 << 10),
    5000: ((7, 0xC400), 1 << 11),
    10000: ((7, 0x20), 1 << 12),
}
USUAL_SPEEDS = (100, 1000, 10000)  # Some switches choke on an offer of 2.5 or 5 Gbit/s.


class Copper(IxgbePhy):
    has_regsmp = True

    @step
    def start(self) -> None:
        """Wake the PHY, which the kernel's driver leaves asleep, and negotiate a speed."""
        offered = (self.speed,) if self.speed else USUAL_SPEEDS
        self.regs.MACC.update(FLU=0)
        with self.hold():
            self.change(POWER, LOW_POWER, on=False)  # (ixgbe_set_copper_phy_power)
            if self.regs.MMNGC.get("VETO"):
                return
            for speed, (register, bit) in ADVERTISEMENTS.items():
                if speed in USUAL_SPEEDS or self.multi_gigabit:
                    self.change(register, bit, on=speed in offered)
            self.change(AUTONEG, AUTONEG_ENABLE | AUTONEG_RESTART, on=True)

    @cached_property
    def address(self) -> int:
        """Where on the MDIO bus the PHY answers (ixgbe_identify_phy_generic)."""
        for address in range(32):
            if self.read(address, PHY_ID) not in (0, 0xFFFF):
                return address
        raise self.regs.fault("no PHY answers on the MDIO bus")

    def change(self, register: tuple[int, int], bits: int, *, on: bool) -> None:
        value = self.read(self.address, register)
        self.regs.MSRWD.write(WRITE=value | bits if on else value & ~bits)
        self.command(self.address, register, WRITE)

    def read(self, address: int, register: tuple[int, int]) -> int:
        self.command(address, register, READ)
        return self.regs.MSRWD.get("READ")

    def command(self, address: int, register: tuple[int, int], operation: int) -> None:
        """One cycle names the register, a second moves the data (ixgbe_read_phy_reg_mdi)."""
        mmd, number = register
        for cycle in ADDRESS, operation:
            self.regs.MSCA.write(PHY=address, MMD=mmd, REGISTER=number, OP=cycle, BUSY=1)
            self.regs.MSCA.wait("the PHY to answer", BUSY=0)

    def why_down(self) -> str:
        at_speed = f" at {self.speed} Mbit/s" if self.speed else ""
        return f"no partner has negotiated a link{at_speed}"

    @step
    def set_loopback(self, on: bool) -> None:
        """Loop back inside the MAC, with the link forced up (ixgbe_setup_loopback_test)."""
        self.regs.HLREG0.update(LPBK=on)
        self.regs.MACC.update(FLU=on)
        self.regs.settle(0.02)
