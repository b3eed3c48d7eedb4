"""Names for the registers of the 82599 and I226 that other drivers use and pydrv's do not.

Numbers as in Linux's ixgbe_type.h and igc_regs.h.
"""

from pydrv.nic.registers import Array, Registers, Single


def counters(offset: int, stride: int, count: int, meaning: str) -> Array:
    return Array(offset, stride, count, meaning).changes_when_read()


def counter(offset: int, meaning: str) -> Single:
    return Single(offset, meaning).changes_when_read()


class OtherIntelRegisters(Registers):
    """Those that both have at the same place."""

    PRC = counters(0x0405C, 4, 6, "Packets received, by size")
    PTC = counters(0x040D8, 4, 6, "Packets sent, by size")
    RLEC = counter(0x04040, "Packets with a wrong length field")
    BPRC = counter(0x04078, "Broadcast packets received")
    MPRC = counter(0x0407C, "Multicast packets received")
    TORL = counter(0x040C0, "Bytes seen on the wire, low half")
    TORH = counter(0x040C4, "Bytes seen on the wire, high half")
    TPT = counter(0x040D4, "All packets sent")
    MPTC = counter(0x040F0, "Multicast packets sent")
    BPTC = counter(0x040F4, "Broadcast packets sent")
    MNGPRC = counter(0x040B4, "Management packets received")
    MNGPDC = counter(0x040B8, "Management packets dropped")
    WUS = Single(0x05810, "What caused a wake-up")


class OtherIxgbeRegisters(OtherIntelRegisters):
    # The device as a whole
    FACTPS = Single(0x10150, "Power state of each function")
    DCA_CTRL = Single(0x11074, "Direct cache access")
    HICR = Single(0x15F00, "Commands to the firmware")
    FWSTS = Single(0x15F0C, "Status of the firmware")

    # Interrupts
    EICS = Single(0x00808, "Raises interrupts")
    EIAM = Single(0x00890, "Causes that mask themselves when they fire")
    EICS_EX = Array(0x00A90, 4, 2, "Raises vectors")
    EIMS_EX = Array(0x00AA0, 4, 2, "Unmasks vectors")
    EIMC_EX = Array(0x00AB0, 4, 2, "Masks vectors")
    IVAR_MISC = Single(0x00A00, "Vector of link changes and other causes")

    # The link and flow control
    PCS1GLCTL = Single(0x04208, "1G link control")
    FCTTV = Array(0x03200, 4, 4, "Pause time to ask for")
    FCRTL = Array(0x03220, 4, 8, "Low-water mark of an Rx packet buffer")
    FCRTV = Single(0x032A0, "When to repeat a pause frame")

    # Filters, and pools for virtual machines
    MCSTCTRL = Single(0x05090, "Multicast filter control")
    VFTA = Array(0x0A000, 4, 128, "VLANs to accept")
    UTA = Array(0x0F400, 4, 128, "Hashes of unicast addresses to accept")
    ETQF = Array(0x05128, 4, 8, "An EtherType to pick out")
    ETQS = Array(0x0EC00, 4, 8, "The queue for that EtherType")
    PSRTYPE = Array(0x05480, 4, 16, "Where to split headers off")
    RSCDBU = Single(0x03028, "Merging of TCP segments")
    VT_CTL = Single(0x051B0, "Virtualisation control")
    MPSAR = Array(0x0A600, 4, 256, "Pools that get each MAC address")
    VMOLR = Array(0x0F000, 4, 64, "Which packets a pool accepts")
    VLVF = Array(0x0F100, 4, 64, "A VLAN to give to pools")
    VLVFB = Array(0x0F200, 4, 128, "The pools that get it")

    # IPsec offload
    SECTXCTRL = Single(0x08800, "Control of the Tx security block")
    SECTXSTAT = Single(0x08804, "Whether that block has drained")
    SECTXBUFFAF = Single(0x08808, "When its buffer is almost full")
    SECTXMINIFG = Single(0x08810, "Its gap between packets")
    IPSTXIDX = Single(0x08900, "Selects a Tx IPsec entry")
    IPSTXSALT = Single(0x08904, "Salt of a Tx IPsec entry")
    IPSTXKEY = Array(0x08908, 4, 4, "Key of a Tx IPsec entry")
    IPSRXIDX = Single(0x08E00, "Selects an Rx IPsec entry")
    IPSRXIPADDR = Array(0x08E04, 4, 4, "Address of an Rx IPsec entry")
    IPSRXSPI = Single(0x08E14, "SPI of an Rx IPsec entry")
    IPSRXIPIDX = Single(0x08E18, "Which address an SPI belongs to")
    IPSRXKEY = Array(0x08E1C, 4, 4, "Key of an Rx IPsec entry")
    IPSRXSALT = Single(0x08E2C, "Salt of an Rx IPsec entry")
    IPSRXMOD = Single(0x08E30, "Mode of an Rx IPsec entry")

    # Timestamps
    RXMTRL = Single(0x05120, "Which PTP messages to stamp")
    TSYNCRXCTL = Single(0x05188, "Rx timestamp control")
    RXSTMPH = Single(0x051A4, "Rx timestamp, high half")
    TSYNCTXCTL = Single(0x08C00, "Tx timestamp control")
    TXSTMPH = Single(0x08C08, "Tx timestamp, high half")
    SYSTIML = Single(0x08C0C, "The NIC's clock, low half")
    SYSTIMH = Single(0x08C10, "The NIC's clock, high half")
    TIMINCA = Single(0x08C14, "That clock's rate")

    # Counters
    QPRC = counters(0x01030, 0x40, 16, "Packets received by a queue")
    QBRC_L = counters(0x01034, 0x40, 16, "Bytes received by a queue, low half")
    QBRC_H = counters(0x01038, 0x40, 16, "Bytes received by a queue, high half")
    QPTC = counters(0x06030, 0x40, 16, "Packets sent by a queue")
    QBTC_L = counters(0x08700, 8, 16, "Bytes sent by a queue, low half")
    QBTC_H = counters(0x08704, 8, 16, "Bytes sent by a queue, high half")
    MPC = counters(0x03FA0, 4, 8, "Packets missed: a packet buffer was full")
    PXON2OFFCNT = counters(0x03240, 4, 8, "Pauses of a priority")
    PXONTXC = counters(0x03F00, 4, 8, "Priority resume frames sent")
    PXOFFTXC = counters(0x03F20, 4, 8, "Priority pause frames sent")
    PXONRXCNT = counters(0x04140, 4, 8, "Priority resume frames received")
    PXOFFRXCNT = counters(0x04160, 4, 8, "Priority pause frames received")
    LXONTXC = counter(0x03F60, "Resume frames sent")
    LXOFFTXC = counter(0x03F68, "Pause frames sent")
    LXONRXCNT = counter(0x041A4, "Resume frames received")
    LXOFFRXCNT = counter(0x041A8, "Pause frames received")
    ILLERRC = counter(0x04004, "Packets with an illegal byte")
    ERRBC = counter(0x04008, "Packets with an error byte")
    MSPDC = counter(0x04010, "Short packets that the MAC discarded")
    MLFC = counter(0x04034, "Local faults")
    MRFC = counter(0x04038, "Remote faults")
    TXDGPC = counter(0x087A0, "Packets fetched for sending")
    MNGPTC = counter(0x0CF90, "Management packets sent")
    FDIRMATCH = counter(0x0EE58, "Packets that matched a flow filter")
    FDIRMISS = counter(0x0EE5C, "Packets that matched none")
    FCCRC = counter(0x05118, "FCoE packets with a bad CRC")
    FCOERPDC = counter(0x0241C, "FCoE packets dropped")
    FCOEPRC = counter(0x02428, "FCoE packets received")
    FCOEDWRC = counter(0x0242C, "FCoE words received")
    FCOEPTC = counter(0x08784, "FCoE packets sent")
    FCOEDWTC = counter(0x08788, "FCoE words sent")


class OtherIgcRegisters(OtherIntelRegisters):
    # The device as a whole
    EERD = Single(0x12014, "Reads a word of the NVM")
    LEDCTL = Single(0x00E00, "What the LEDs show")
    VET = Single(0x00038, "The EtherType of a VLAN tag")
    VFTA = Array(0x05600, 4, 128, "VLANs to accept")

    # Interrupts
    ICS = Single(0x01504, "Raises causes other than the queues")
    IMS = Single(0x01508, "Unmasks those causes")
    IAM = Single(0x01510, "Causes that mask themselves when ICR is read")
    EICS = Single(0x01520, "Raises interrupts")
    IVAR_MISC = Single(0x01740, "Vector of link changes and other causes")

    # Flow control
    FCAL = Single(0x00028, "Address of a pause frame, first four bytes")
    FCAH = Single(0x0002C, "Its last two bytes")
    FCT = Single(0x00030, "EtherType of a pause frame")
    FCTTV = Single(0x00170, "Pause time to ask for")
    FCRTL = Single(0x02160, "Low-water mark of the Rx packet buffer")
    FCRTH = Single(0x02168, "High-water mark of the Rx packet buffer")

    # The timetable for time-sensitive networks
    RETX_CTL = Single(0x0041C, "How much the MAC buffers before it sends")
    GTXOFFSET = Single(0x03310, "How early to start a packet that has a launch time")
    QBVCYCLET = Single(0x0331C, "Length of the timetable")
    QBVCYCLET_S = Single(0x03320, "Length of the next timetable")
    STQT = Array(0x03324, 4, 4, "When a Tx queue's slot starts")
    ENDQT = Array(0x03334, 4, 4, "When it ends")
    TXQCTL = Array(0x03344, 4, 4, "How a Tx queue keeps to its slot")
    TXARB = Single(0x03354, "Priorities of the Tx queues")

    # Timestamps
    TSSDP = Single(0x0003C, "Which pins carry clock signals")
    SYSTIML = Single(0x0B600, "The NIC's clock, nanoseconds")
    SYSTIMH = Single(0x0B604, "The NIC's clock, seconds")
    TIMADJ = Single(0x0B60C, "Adjusts that clock")
    TSYNCTXCTL = Single(0x0B614, "Tx timestamp control")
    TSYNCRXCTL = Single(0x0B620, "Rx timestamp control")
    TSAUXC = Single(0x0B640, "Turns the clocks and their pins on")
    TSIM = Single(0x0B674, "Unmasks the clock's interrupts")

    # Counters
    ALGNERRC = counter(0x04004, "Packets that end in part of a byte")
    RXERRC = counter(0x0400C, "Packets with an error from the PHY")
    SCC = counter(0x04014, "Packets sent after one collision")
    ECOL = counter(0x04018, "Packets given up after too many collisions")
    MCC = counter(0x0401C, "Packets sent after several collisions")
    LATECOL = counter(0x04020, "Late collisions")
    COLC = counter(0x04028, "Collisions")
    RERC = counter(0x0402C, "Receive errors")
    DC = counter(0x04030, "Packets that had to wait for the medium")
    TNCRS = counter(0x04034, "Packets sent with no carrier sensed")
    HTDPMC = counter(0x0403C, "Packets that the MAC did not send")
    XONRXC = counter(0x04048, "Resume frames received")
    XONTXC = counter(0x0404C, "Resume frames sent")
    XOFFRXC = counter(0x04050, "Pause frames received")
    XOFFTXC = counter(0x04054, "Pause frames sent")
    FCRUC = counter(0x04058, "Flow control packets of an unknown kind")
    RNBC = counter(0x040A0, "Packets that had to wait for a descriptor")
    MNGPTC = counter(0x040BC, "Management packets sent")
    TOTL = counter(0x040C8, "All bytes sent, low half")
    TOTH = counter(0x040CC, "All bytes sent, high half")
    TSCTC = counter(0x040F8, "TCP packets segmented")
    IAC = counter(0x04100, "Interrupts")
    RPTHC = counter(0x04104, "Packets passed to the host")
    HGPTC = counter(0x04118, "Packets sent for the host")
    RXDMTC = counter(0x04120, "Times that Rx descriptors ran low")
    HGORC = counters(0x04128, 4, 2, "Bytes passed to the host")
    HGOTC = counters(0x04130, 4, 2, "Bytes sent for the host")
    LENERRS = counter(0x04138, "Packets whose length field did not fit")
    TLPIC = counter(0x04148, "Times that the transmitter dozed")
    RLPIC = counter(0x0414C, "Times that the receiver dozed")
