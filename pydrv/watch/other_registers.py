"""Names for the 82599 registers that other drivers use and pydrv's does not.

Numbers as in Linux's ixgbe_type.h.
"""

from pydrv.nic.registers import Array, Registers, Single


# fmt: off
class OtherRegisters(Registers):
    EICS = Single(0x00808, "Raises interrupts")
    EIMS_EX = Array(0x00AA0, 4, 2, "Unmasks vectors")
# fmt: on
