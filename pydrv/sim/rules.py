"""What silicon demands of a driver. Silicon misbehaves in silence; the model names the rule."""

from pydrv.errors import Error

RULES = {
    # Reset
    "master-disable": "Set CTRL.GIO_DIS and wait for DMA to stop before resetting a working NIC.",
    "reset-quiet": "Touch no register for 1 ms after starting a reset.",
    "double-reset": "Reset twice after a master disable that timed out.",
    # What is shared with firmware
    "semaphore": "Hold the semaphore of whatever is shared with firmware while using it.",
    "firmware-veto": "Leave the link and the PHY alone while firmware forbids changing them.",
    "shared-link": "Leave the laser and the PHY on while a management controller uses the port.",
    "mdio-busy": "Wait for one MDIO command to finish before starting the next.",
    "phy-ready": "Let igc's PHY finish its reset, and give it 300 us after waking it.",
    # Set-up
    "secrx": "Stop the Rx path with SECRXCTRL.RX_DIS, and wait for SECRXSTAT, before setting RXEN.",
    "dca-bit-12": "Clear NO_SNOOP, bit 12 of DCA_RXCTRL, before enabling an Rx queue.",
    "rdrxctl": "Set bits 25 and 26 of RDRXCTL and clear bits 21:17 before enabling an Rx queue.",
    "crc-strip": "Make HLREG0.RXCRCSTRP and RDRXCTL.CRCSTRIP agree.",
    "arbiter": "Write MTQC only while RTTDCS.ARBDIS is set.",
    "tx-enable-order": "Set DMATXCTL.TE before enabling a Tx queue.",
    "write-back-threshold": "Keep WTHRESH at 0 or 1 on the 82576, which loses write-backs above.",
    "interrupt-interval": "Keep the interval in igb's and igc's EITR above 0.",
    "tx-packet-buffer": "Give the first Tx packet buffer, and DTXMXPKTSZ, room for any packet.",
    "tx-timetable": "Take igc out of TSN mode before enabling a Tx queue: it is not modelled.",
    "rx-descriptor-type": "Set SRRCTL.DESCTYPE to 1: only advanced descriptors are modelled.",
    "rx-buffer-size": "Set SRRCTL.BSIZEPACKET to between 1 and 16 KB.",
    # Rings
    "ring-alignment": "Give a ring a base and a length that are multiples of 128 bytes.",
    "ring-size": "Give a ring at least 64 descriptors, and no more than the chip allows.",
    "ring-while-enabled": "Write a ring's base, length and head only while its queue is disabled.",
    "tail-before-enable": "Wait until a queue's ENABLE reads 1 before moving its tail.",
    "tail-range": "Write the tail as an index below the number of descriptors.",
    "tail-overrun": "Leave one slot unused: the tail may neither reach the head nor go back.",
    "descriptor-edited": "Leave a posted descriptor alone: the NIC may have fetched it already.",
    # DMA
    "bus-master": "Turn bus mastering on before posting descriptors.",
    "dma-fault": "Give the NIC only addresses that are mapped for it.",
    "unmap-in-use": "Disable a queue, see ENABLE read 0 and wait 100 us before freeing its memory.",
    # Tx descriptors
    "tx-descriptor-type": "Set DEXT and a DTYP of 3: only advanced descriptors are modelled.",
    "tx-payload-length": "Put the whole packet's length in PAYLEN of its first descriptor.",
    "tx-crc": "Set IFCS, so that the NIC appends the CRC.",
    "tx-too-short": "Send at least 17 bytes.",
    "tx-too-long": "Send at most 9728 bytes.",
    "tx-padding": "Turn padding on before sending fewer than 60 bytes.",
    "tx-too-many-descriptors": "Use at most 40 descriptors for a packet.",
    "tx-partial-packet": "Move the tail only past whole packets.",
    "tx-report-inside-packet": "Set RS only on a descriptor that has EOP.",
    "tx-report-gap": "With WTHRESH at 0, set RS at least once in 40 descriptors, or Tx hangs.",
    "tx-context": "Give an offload a context descriptor whose lengths fit the packet.",
}
"""The rules of the hardware that a driver must obey: what each demands, by its name."""

# Breaking these stops a queue or loses a packet, so they are reported whichever driver it is.
UNFORGIVEN = {
    "dma-fault",
    "tail-range",
    "tail-overrun",
    "tx-descriptor-type",
    "tx-too-long",
    "tx-partial-packet",
    "tx-report-gap",
    "tx-context",
}


class RuleError(Error):
    """A driver broke a rule of the hardware.

    It is not a `DeviceError`, because drivers catch and recover from those, while this is a bug in
    the driver.
    """

    def __init__(self, device: str, rule: str, detail: str) -> None:
        super().__init__(f"{device}: the driver broke the rule '{rule}' ({detail}). {RULES[rule]}")
        self.rule = rule  # the rule's name, which is a key of `RULES`
