"""What the fields of registers mean. The drivers' tables have only their names and positions.

A field of one bit is described as it is when it is 1. Values are as in Linux's ixgbe_type.h,
e1000_defines.h and igc_defines.h.
"""

from pydrv.igbvf.registers import FunctionRegisters
from pydrv.igc.registers import IgcRegisters
from pydrv.intel.e1000.registers import E1000Registers
from pydrv.intel.registers import IntelRegisters
from pydrv.ixgbe.registers import IxgbeRegisters
from pydrv.nic.registers import Registers
from pydrv.virtio.registers import VirtioRegisters

Meaning = str | tuple[str, dict[int, str]]  # with or without names for its values
Meanings = dict[str, Meaning]  # by "REGISTER.FIELD", or by "FIELD" if it is the same wherever

GIGABIT_SPEEDS = {0: "10 Mbit/s", 1: "100 Mbit/s", 2: "1 Gbit/s", 3: "1 Gbit/s"}
LINK_MODES = {
    0: "1G, no autonegotiation",
    1: "10G parallel, no autonegotiation",
    2: "1G with autonegotiation",
    3: "10G serial, as for SFP+",
    4: "backplane",
    5: "SGMII",
    6: "backplane, or 1G with autonegotiation",
    7: "backplane, or SGMII",
}

INTEL: Meanings = {
    "GIO_DIS": "Start no more DMA",
    "RST": "Reset; it clears itself when that is over",
    "LAN_ID": "Which of the chip's ports this is",
    "FD": "Full duplex",
    "LU": "The link is up",
    "STATUS.SPEED": ("Speed", GIGABIT_SPEEDS),
    "GIO_ACTIVE": "DMA may be under way",
    "DRV_LOAD": "Tells firmware that a driver has the port",
    "PRESENT": "The NVM, which keeps the settings, is there",
    "AUTO_READ_DONE": "The settings have been loaded from the NVM",
    "EERD.START": "Start reading",
    "EERD.DONE": "The word has been read",
    "EERD.ADDRESS": "Which 16-bit word to read",
    "EERD.DATA": "The word; 0xffff where the NVM is blank",
    "VETO": "It forbids changing the link",
    "SMBI": "A driver holds the semaphore",
    "SWESMBI": "It holds it against firmware too",
    **{f"SW_PHY{n}": f"A driver holds PHY {n}" for n in range(4)},
    **{f"FW_PHY{n}": f"Firmware holds PHY {n}" for n in range(4)},
    "SBP": "Accept packets with errors",
    "MPE": "Accept all multicast",
    "UPE": "Accept unicast for other stations",
    "BAM": "Accept broadcast",
    "VFE": "Accept only the VLANs in the filter table",
    "DPF": "Discard pause frames",
    "RFCE": "Obey pause frames",
    "RAH.ADDRESS": "Bytes 5 and 6, the first in the low bits",
    "AV": "This address is valid, and so in use",
    "PCSD": "Rx descriptors carry the RSS hash",
    "HASH_IPV4": "Hash IPv4 addresses",
    "HASH_IPV6": "Hash IPv6 addresses",
    **{
        f"HASH_{protocol}{version}": f"Hash the ports too, for {protocol} over IPv{version}"
        for protocol in ("TCP", "UDP")
        for version in (4, 6)
    },
    "ENABLE": "The queue runs; it reads 1 once it does",
    "BSIZEPACKET": "Size of each buffer, in KB",
    "BSIZEHEADER": "Size of a header buffer, in 64 bytes; unused unless headers are split off",
    "DESCTYPE": ("Descriptor format", {0: "legacy", 1: "advanced, one buffer"}),
    "DROP_EN": "With no descriptor, drop rather than wait",
    "PTHRESH": "Fetch descriptors when the NIC has fewer",
    "HTHRESH": "Fetch only if this many are ready",
    "WTHRESH": "Write this many descriptors back at once",
    "HEAD_WB": "Report the head to memory, and set no DD",
    "MSIX": "Use MSI-X, with a vector for each queue",
    "EIAME": "A vector masks itself when it fires",
    "PBA": "Keep MSI-X's array of pending bits",
    "RX0": "Vector of the first Rx queue here",
    "RX1": "Vector of the second",
    "RX0_VALID": "RX0 is in use",
    "RX1_VALID": "RX1 is in use",
    "INTERVAL": "That time",
}

IXGBE: Meanings = {
    "LNK_RST": "Reset the link too",
    "NS_DIS": "All DMA goes through the CPU's caches",
    "BUFFERS_CLEAR": "Empty the PCIe buffers",
    "PASS_THROUGH": "A management controller shares the port",
    "NVM_RECOVERY": "The firmware is in recovery mode",
    "FWSM.ERROR": ("The firmware's error code", {0: "none"}),
    "SW_MAC": "A driver holds the MAC's link registers",
    "FW_MAC": "Firmware holds them",
    "REGSMP": "X540, X550: this register is held",
    "NON_STANDARD": "X550: SPEED=3 is 2.5 and SPEED=1 is 5 Gbit/s",
    "LINKS.SPEED": ("Speed", {1: "100 Mbit/s", 2: "1 Gbit/s", 3: "10 Gbit/s"}),
    "UP": "The link is up",
    "TXCRCEN": "Append the CRC when sending",
    "RXCRCSTRP": "Strip the CRC when receiving",
    "JUMBOEN": "MAXFRS sets the longest packet",
    "TXPADEN": "Pad short packets to 60 bytes",
    "LPBK": "Loop back: receive what is sent",
    "MFS": "In bytes",
    "PMCF": "Pass other MAC control packets to the driver",
    "RPFCE": "Obey pause frames for one priority",
    "FCCFG.TFCE": ("Pause frames to send", {0: "none", 1: "for the link", 2: "by priority"}),
    "MODULE_PRESENT": "There is a module in the cage",
    "LASER_OFF": "The module's transmitter is off",
    "RATE_10G": "The module runs at 10G rather than 1G",
    "RATE_IS_OUTPUT": "The NIC drives the pin for RATE_10G",
    "CLK_IN": "The clock wire is high",
    "CLK_OUT": "Let the clock wire go high",
    "DATA_IN": "The data wire is high",
    "DATA_OUT": "Let the data wire go high",
    "FLU": "Force the link up",
    "KX_1G": "At 1G, signal as on a backplane",
    "RESTART_AN": "Restart the link's state machine",
    "LMS": ("Link mode", LINK_MODES),
    "PMA_10G": ("Signalling at 10G", {0: "KR", 1: "XFI", 2: "SFI, as for SFP+"}),
    "LINK_DISABLE": "Unless it is 0, the link is kept down",
    "PAUSE": ("Pause frames on offer", {0: "none"}),
    "AN_STATE": ("State of autonegotiation", {0: "not started"}),
    "MSCA.REGISTER": "Which register of the PHY",
    "MMD": "Which part of the PHY",
    "MSCA.PHY": "The PHY's address",
    "MSCA.OP": ("Operation", {0: "set the address", 1: "write", 2: "read and go on", 3: "read"}),
    "BUSY": "The command is under way",
    "MSRWD.WRITE": "The value to write",
    "MSRWD.READ": "The value that was read",
    "RXEN": "The receiver is on",
    "CRCSTRIP": "Strip the CRC; as HLREG0.RXCRCSTRP",
    "DMAIDONE": "The DMA engine is ready",
    "RSCFRSTSIZE": "Reserved; the driver must write 0",
    "RSCACKC": "Reserved; the driver must write 1",
    "FCOE_WRFIX": "Reserved; the driver must write 1",
    "RX_DIS": "Hold packets back",
    "SECRXSTAT.READY": "No packet is in that path any more",
    "KB": "In KB",
    "RSC_DIS": "Never merge TCP segments",
    "NFSW_DIS": "Do not look for NFS writes",
    "NFSR_DIS": "Do not look for NFS reads",
    **{f"PSRTYPE.{name.upper()}": f"{name} headers" for name in ("TCP", "UDP", "IPv4", "IPv6")},
    "PSRTYPE.L2": "Ethernet headers",
    "MRQE": ("Mode", {0: "all to queue 0", 1: "RSS"}),
    "SWFLSH": "Write back what is pending, now",
    "NO_SNOOP": "Writes bypass the CPU's caches; must be 0",
    "RELAX_DATA": "Packets may be written out of order",
    "RELAX_HEADER": "Split headers may be written out of order",
    "TE": "The transmitter is on",
    "ARBDIS": "The arbiter is off",
    "MAX_BYTES": "In 256 bytes",
    "RS_ENA": "The rate limit is on",
    "RELAXED_ORDER": "DD may be written out of order",
    "OCD": "EICR is cleared only by writing",
}

FUNCTION: Meanings = {  # "The host" is the driver of the port that a virtual function belongs to.
    "REQ": "Tells the host that a message waits for it",
    "ACK": "Tells the host that its message has been read",
    "VFU": "The function holds the mailbox",
    "PFU": "The host holds the mailbox",
    "PFSTS": "The host has written a message",
    "PFACK": "The host has read the function's message",
    "RSTI": "The host is resetting its port",
    "RSTD": "The host has finished a reset",
}

E1000: Meanings = {
    "SLU": "Let the link come up",
    "ILOS": "Invert the loss-of-signal input",
    "CTRL.SPEED": ("Speed to force", GIGABIT_SPEEDS),
    "FRCSPD": "Force SPEED, whatever the PHY says",
    "FRCDPX": "Force FD, whatever the PHY says",
    "TFCE": "Send pause frames",
    "VME": "Strip and insert VLAN tags",
    "PHY_RST": "Hold the PHY in reset",
    "LINK_MODE": ("Medium", {0: "the built-in copper PHY", 1: "KX", 2: "SGMII", 3: "SerDes"}),
    "FLASH": "I210 and later: the NVM is a flash chip",
    **{f"DONE{n}": f"PHY {n} has been set up" for n in range(4)},
    "RECEIVES": "It receives packets through this port",
    "GCR.TIMEOUT": "How long to wait for a read from the host",
    "RESEND": "Ask again after that time",
    "VERSION_2": "The timeout is set in configuration space",
    "MDIC.DATA": "The value to write, or that was read",
    "MDIC.REGISTER": "Which register of the PHY",
    "MDIC.PHY": "The PHY's address",
    "MDIC.OP": ("Operation", {1: "write", 2: "read"}),
    "MDIC.READY": "The command has finished",
    "MDIC.ERROR": "The PHY did not answer",
    "D0_LPLU": "Prefer the slowest speed, to save power",
    "GO_LINK_DISCONNECT": "Power the PHY down when there is no link",
    "EEE": ("Energy-Efficient Ethernet", {0: "not offered"}),
    "LOW_POWER_IDLE": ("Low-power idle", {0: "never"}),
    "RCTL.EN": "The receiver is on",
    "LPE": "RLPML sets the longest packet",
    "LBM": ("Loopback", {0: "off", 1: "in the MAC", 3: "in the transceiver"}),
    "SECRC": "Strip the CRC",
    "IPV6_EX_DIS": "Do not parse IPv6 extension headers",
    "MRQE": ("Mode", {0: "all to queue 0", 2: "RSS"}),
    "HASH_TCP6_EX": "The same behind extension headers",
    "STRVLAN": "Strip VLAN tags",
    "STRCRC": "Strip the CRC",
    "TCTL.EN": "The transmitter is on",
    "PSP": "Pad short packets to 60 bytes",
    "CT": "Half duplex: tries after a collision",
    "COLD": "Half duplex: the collision window, in bytes",
    "RTLC": "Half duplex: resend after a late collision",
    "NSICR": "Reading ICR always clears it",
}

IGC: Meanings = {
    "CTRL.SPEED": "Speed to force",
    "STATUS.SPEED": ("Speed", GIGABIT_SPEEDS | {2: "1 Gbit/s, or 2.5 with SPEED_2500"}),
    "SPEED_2500": "The link runs at 2.5 Gbit/s",
    "VALUE": "That time, in the unit of SCALE",
    "SCALE": ("Unit", {0: "1 ns", 1: "32 ns", 2: "1,024 ns", 3: "32,768 ns"}),
    "REQUIRED": "The platform must keep to it",
    "NO_1000": "Do not offer 1 Gbit/s",
    "NO_2500": "Do not offer 2.5 Gbit/s",
    "RESET_DONE": "The PHY's reset is over",
    "FORCE_NEGOTIATED": "Act as if EEE had been negotiated",
    "DTXMXPKTSZ.SIZE": "That length",
    "TSN": "Send by the timetable",
    "PREEMPT": "Urgent packets may interrupt others",
    "ENHANCED_QAV": "Use the enhanced traffic shaper",
}

VIRTIO: Meanings = {
    "ACKNOWLEDGE": "The guest has found the device",
    "DRIVER": "It has a driver for it",
    "FEATURES_OK": "Driver and device agree on the features",
    "DRIVER_OK": "Bring-up is over, and the device runs",
    "NEEDS_RESET": "The device has met an error, and has stopped",
    "FAILED": "The driver has given up",
    "ON": "The virtqueue is in use",
    **{f"IPV{version}": f"It can hash IPv{version} addresses" for version in (4, 6)},
    **{
        f"{protocol}V{version}": f"It can hash the ports too, for {protocol} over IPv{version}"
        for protocol in ("TCP", "UDP")
        for version in (4, 6)
    },
    "UP": "The link is up",
}

# A table has the meanings of every class here that it derives from.
MEANINGS: dict[type[Registers], Meanings] = {
    IntelRegisters: INTEL,
    IxgbeRegisters: IXGBE,
    FunctionRegisters: FUNCTION,
    E1000Registers: E1000,
    IgcRegisters: IGC,
    VirtioRegisters: VIRTIO,
}


def explain(table: type[Registers], register: str, field: str, value: int | None) -> str:
    """What a field is, and what this value of it means if that has a name."""
    for family in table.__mro__:
        meanings = MEANINGS.get(family, {})
        if meaning := meanings.get(f"{register}.{field}") or meanings.get(field):
            text, values = (meaning, {}) if isinstance(meaning, str) else meaning
            return f"{text}: {values[value]}" if value is not None and value in values else text
    return ""
