"""The control plane of the 82599, X540 and X550. Offsets and bits are from Linux's ixgbe_type.h."""

from pydrv.sim.copper import TenGigabitPhy
from pydrv.sim.core import Core, array
from pydrv.sim.counters import CRC, GORC, GPRC, bytes_with_crc
from pydrv.sim.interrupts import IxgbeInterrupts
from pydrv.sim.mac import MRQC, MULTICAST_SHIFTS, RESET, RETA, RSS_KEY, Mac
from pydrv.sim.nvm import IxgbeNvm
from pydrv.sim.queues import CONTROL, Queues
from pydrv.sim.semaphore import Semaphore
from pydrv.sim.sfp import Cage

LINK_RESET = 1 << 3
RDRXCTL, RXCTRL, RXPBSIZE, MPC = 0x2F00, 0x3000, 0x3C00, 0x3FA0
HLREG0, MAXFRS, LINKS, MMNGC = 0x4240, 0x4268, 0x42A4, 0x42D0
RTTDCS, DMATXCTL, MTQC, TXPBSIZE = 0x4900, 0x4A80, 0x8120, 0xCC00
FCTRL, VLNCTRL, MCSTCTRL, RAR = 0x5080, 0x5088, 0x5090, 0xA200
SECTXSTAT, SECRXCTRL, SECRXSTAT = 0x8804, 0x8D00, 0x8D04
EEMNGCTL, SWSM, FWSM, SW_FW_SYNC = 0x10110, 0x10140, 0x10148, 0x10160
FDIRCTRL, FDIRCMD = 0xEE00, 0xEE2C
RQSMR, TQSM, QPRC, QBRC, QPRDC, QPTC, QBTC = 0x2300, 0x8600, 0x1030, 0x1034, 0x1430, 0x6030, 0x8700
DCA_RXCTRL, SRRCTL = 0x0C, 0x14  # in an Rx queue's block

STRIP_CRC, JUMBO, PAD, LOOPBACK = 1, 2, 10, 15  # bits of HLREG0; the first is also RDRXCTL's
DMA_READY = 1 << 3
RDRXCTL_NEEDS, RDRXCTL_FORBIDS = 0x0600_0000, 0x003E_0000
STANDARD_FRAME = 1518
LINK_UP = 0x4000_0080
SPEED_CODES = {100: 0b010, 1000: 0b100, 10000: 0b110, 2500: 0b111, 5000: 0b011}  # LINKS 29:27
SECRX_TIME = 20e-6


class Ixgbe(Mac):
    reset_bits = RESET | LINK_RESET
    rss_modes = (1,)
    vlan_table = 0xA000
    frame_error, checksum_error = 1 << 29, 1 << 30

    medium: Cage | TenGigabitPhy

    def __init__(self, core: Core, address: bytes, module: str) -> None:
        super().__init__(core, address, [(RAR, core.chip.addresses), (RAR, 0)])
        self.is_82599 = core.chip.name == "82599"
        self.semaphore = Semaphore(
            core, SWSM, SW_FW_SYNC, firmware_shift=5, has_regsmp=not self.is_82599
        )
        self.nvm = IxgbeNvm(core)
        if self.is_82599:
            self.medium = Cage(core, self.link_changed, self.semaphore, module)
        else:
            self.medium = TenGigabitPhy(core, self.link_changed, self.semaphore)
        self.interrupts = IxgbeInterrupts(core, self.configure)
        rx_blocks = [*array(0x1000, 64, 0x40), *array(0xD000, 64, 0x40)]
        self.rx = Queues(core, rx_blocks, tx=False, prepare=self._prepare_rx)
        self.tx = Queues(
            core,
            array(0x6000, 128, 0x40),
            tx=True,
            prepare=self._prepare_tx,
            can_drain=self.can_send,
        )
        self._add_aliases()
        self._add_hooks()
        self._add_counters()
        self.power_on()

    def _add_aliases(self) -> None:
        """Where the 82598 had these registers, and where its successors added them."""
        for aliases, originals in (
            (array(0x2100, 16), self.rx.registers(SRRCTL)),
            (array(0x2200, 16), self.rx.registers(DCA_RXCTRL)),
            (array(0x5400, 32), array(RAR, 32)),
            (array(0xEB00, 32), array(RETA, 32)),
            (array(0xEB80, 10), array(RSS_KEY, 10)),
            (array(0x8680, 16), array(QPTC, 16, 0x40)),
            ([0xEC80], [MRQC]),
        ):
            self.core.aliases.update(zip(aliases, originals, strict=False))

    def _add_hooks(self) -> None:
        core = self.core
        core.watch((FCTRL, VLNCTRL, MCSTCTRL, HLREG0, MAXFRS, DMATXCTL), self.configure)
        core.watch(self.rx.registers(SRRCTL), self.rx.retune)
        core.hook(RXCTRL, write=self._write_rxctrl)
        core.hook(SECRXCTRL, write=self._write_secrxctrl)
        core.hook(MTQC, write=self._write_mtqc)
        core.hook(RDRXCTL, read=lambda at: core[at] | (DMA_READY if self.nvm.loaded else 0))
        core.hook(LINKS, read=self._read_links)
        core.hook(MMNGC, read=lambda _: int(core.faults.firmware_veto))
        core.hook(FWSM, read=lambda at: core[at] | core.faults.firmware_shares_port << 2)
        core.hook(array(RAR + 4, core.chip.addresses, 8), write=self._write_address_high)
        # Flow Director accepts its commands and then steers nothing.
        core.hook(FDIRCTRL, read=lambda at: core[at] | 1 << 3)
        core.hook(FDIRCMD, read=lambda at: core[at] & ~3)

    def _add_counters(self) -> None:
        counters = self.counters
        # An erratum: packets that were missed count as good too.
        counters.add(GPRC, lambda totals: totals["accepted"] + totals["missed"])
        counters.add(MPC, lambda totals: totals["missed"])
        counters.add_wide(
            GORC,
            lambda totals: bytes_with_crc(totals) + totals["missed_bytes"] + CRC * totals["missed"],
        )
        for offsets, tx, what in (
            (array(QPRC, 16, 0x40), False, "packets"),
            (array(QBRC, 16, 0x40), False, "bytes"),
            (array(QPRDC, 16, 0x40), False, "no_descriptor"),
            (array(QPTC, 16, 0x40), True, "packets"),
            (array(QBTC, 16, 8), True, "bytes"),
        ):
            self._add_queue_counters(offsets, tx, what)

    def _add_queue_counters(self, offsets: range, tx: bool, what: str) -> None:
        """There are 16 of each, and a table says which one a queue counts in."""
        table = self.core.block(TQSM if tx else RQSMR, self.core.chip.queues)

        def read(offset: int) -> int:
            number = offsets.index(offset)
            queues = [index for index in self.counted_queues() if table[index] & 15 == number]
            return sum(self.counters.take_queue(tx, index, what) for index in queues) & 0xFFFF_FFFF

        self.core.hook(offsets, read)

    def load_defaults(self) -> None:
        core = self.core
        self.nvm.loaded = False
        core[HLREG0] = 0x0801_2FFB & ~(1 << JUMBO)
        core[MAXFRS] = STANDARD_FRAME << 16
        core[RDRXCTL] = 0x0010_0000 if self.is_82599 else 0x0600_0000
        core[VLNCTRL] = 0x8100
        core[RXPBSIZE] = (512 if self.is_82599 else 384) << 10
        core[TXPBSIZE] = 160 << 10
        core[SECTXSTAT] = 1
        core[FWSM] = 1 << 15
        core[EEMNGCTL] = 3 << 18
        for block in self.rx.blocks:
            core[block + SRRCTL] = 0x0402
            core[block + DCA_RXCTRL] = 0xB200 if self.is_82599 else 0xA200

    def finish_reset(self) -> None:
        self.nvm.loaded = True

    def write_control(self, offset: int, value: int) -> None:
        if value & self.reset_bits and not self.is_82599:  # (ixgbe_reset_hw_X540)
            self.semaphore.require(self.semaphore.phy, "a reset")
        super().write_control(offset, value)

    def decode(self) -> dict[str, int]:
        core = self.core
        limit = core[MAXFRS] >> 16 if core.bit(HLREG0, JUMBO) else STANDARD_FRAME
        return {
            "rx_enabled": core.bit(RXCTRL, 0) and not core.bit(SECRXCTRL, 1),
            "tx_enabled": core.bit(DMATXCTL, 0),
            "loopback": core.bit(HLREG0, LOOPBACK) and self.medium.can_loop,
            "pad_short": core.bit(HLREG0, PAD),
            "max_tx_descriptors": 40,
            "max_report_gap": 40,  # (DPDK commit 71f39b07b6, from the specification update)
            "all_unicast": core.bit(FCTRL, 9),
            "all_multicast": core.bit(FCTRL, 8),
            "broadcast": core.bit(FCTRL, 10),
            "bad_frame_status": self.frame_error if core.bit(FCTRL, 1) else 0,
            "multicast_filter": core.bit(MCSTCTRL, 2),
            "multicast_shift": MULTICAST_SHIFTS[core[MCSTCTRL] & 3],
            "vlan_filter": core.bit(VLNCTRL, 30),
            "frame_limit": max(limit - CRC, 0),
            "tag_allowance": 4,
        }

    def _prepare_rx(self, index: int) -> None:
        core, name = self.core, self.rx.name(index)
        srrctl, control = self.rx.get(index, SRRCTL), self.rx.get(index, CONTROL)
        core.require(not self.owes_reset, "double-reset", name)
        core.require(not self.rx.get(index, DCA_RXCTRL) >> 12 & 1, "dca-bit-12", name)
        settings = core[RDRXCTL] & (RDRXCTL_NEEDS | RDRXCTL_FORBIDS)
        core.require(settings == RDRXCTL_NEEDS, "rdrxctl", f"it is {core[RDRXCTL]:#x}")
        strip = core.bit(HLREG0, STRIP_CRC)
        core.require(strip == core.bit(RDRXCTL, STRIP_CRC), "crc-strip", name)
        has_own_limit = control >> 15 & 1 and not self.is_82599  # The 82599 ignores RLPML.
        core.engine.tune_rx(
            index,
            buffer_size=self.buffer_size(index, srrctl),
            frame_limit=control & 0x3FFF if has_own_limit else None,
            drop_enabled=bool(srrctl >> 28 & 1),
            keep_crc=not strip,
            strip_vlan=bool(control >> 30 & 1),
        )

    def _prepare_tx(self, index: int) -> None:
        core, name = self.core, self.tx.name(index)
        core.require(not self.owes_reset, "double-reset", name)
        core.require(core.bit(DMATXCTL, 0), "tx-enable-order", name)
        core.engine.tune_tx(index, write_back_batch=self.tx.get(index, CONTROL) >> 16 & 0x7F)

    def _write_rxctrl(self, offset: int, value: int) -> None:
        core = self.core
        if value & ~core[offset] & 1 and self.is_82599:
            core.require(core.bit(SECRXSTAT, 0), "secrx", "RXCTRL.RXEN")
        core[offset] = value
        self.configure()

    def _write_secrxctrl(self, offset: int, value: int) -> None:
        core = self.core

        def drained() -> None:
            core[SECRXSTAT] = core.bit(offset, 1)

        core[offset], core[SECRXSTAT] = value, 0
        core.takes(SECRX_TIME, drained)
        self.configure()

    def _write_mtqc(self, offset: int, value: int) -> None:
        self.core.require(self.core.bit(RTTDCS, 6), "arbiter", "MTQC")
        self.core[offset] = value

    def _write_address_high(self, offset: int, value: int) -> None:
        self.core[offset] = value & 0x8000_FFFF

    def _read_links(self, _: int) -> int:
        speed = 10000 if self.medium.forced_up else self.medium.speed
        if self.is_82599 and self.core.faults.crosstalk and self.core.clock.now % 0.012 < 0.003:
            speed = speed or 10000
        return LINK_UP | SPEED_CODES[speed] << 27 if speed else 0
