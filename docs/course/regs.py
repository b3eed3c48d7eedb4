"""The numbers that the course's driver needs, for Intel's 82599. Linux has them in ixgbe_type.h.

Each line has a register's offset in BAR 0, and then the bits of it that we use.
"""

# The device as a whole
CTRL, GIO_DIS, RST = 0x00000, 1 << 2, 1 << 26
STATUS, GIO_ACTIVE = 0x00008, 1 << 19
EEC, AUTO_READ_DONE = 0x10010, 1 << 9
RAL, RAH = 0x05400, 0x05404  # two registers: the MAC address
ESDP, LASER_OFF = 0x00020, 1 << 3
LINKS, LINK_UP = 0x042A4, 1 << 30

# Receiving, and Rx queue 0
RXCTRL, RXEN = 0x03000, 1 << 0
RDRXCTL, DMA_READY, STRIP_CRC_AS_REQUIRED = 0x02F00, 1 << 3, 1 << 1 | 1 << 25 | 1 << 26
FCTRL, ACCEPT_ALL = 0x05080, 1 << 8 | 1 << 9 | 1 << 10  # multicast, others' unicast, broadcast
SECRXCTRL, RX_DIS = 0x08D00, 1 << 1
SECRXSTAT, RX_DRAINED = 0x08D04, 1 << 0
DCA_RXCTRL, NO_SNOOP = 0x0100C, 1 << 12
SRRCTL, ADVANCED, DROP_EN = 0x01014, 1 << 25, 1 << 28  # The low bits are the buffer size in KB.
RDBAL, RDBAH, RDLEN, RDH, RDT, RXDCTL = 0x01000, 0x01004, 0x01008, 0x01010, 0x01018, 0x01028

# Transmitting, and Tx queue 0
DMATXCTL, TE = 0x04A80, 1 << 0
TDBAL, TDBAH, TDLEN, TDH, TDT, TXDCTL = 0x06000, 0x06004, 0x06008, 0x06010, 0x06018, 0x06028
ENABLE = 1 << 25  # in RXDCTL and in TXDCTL

# Interrupts
EICR, EIMS, EIMC = 0x00800, 0x00880, 0x00888  # the causes; unmask; mask
GPIE, MSIX = 0x00898, 1 << 4
IVAR, VALID = 0x00900, 1 << 7

# The second 64-bit word of a descriptor. The first is the address of its buffer.
RX_DD, RX_LENGTH_SHIFT = 1 << 0, 32
TX_DATA, TX_EOP, TX_IFCS, TX_RS = 3 << 20 | 1 << 29, 1 << 24, 1 << 25, 1 << 27
TX_DD, TX_PAYLEN_SHIFT = 1 << 32, 46
