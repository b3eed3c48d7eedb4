"""Answers that students might give, each as changes to the solution: old text, new text, and so on.

A wrong one starts with words that its check must say. A right one must pass.
"""

NEXT = "\n        "  # between two lines of a method
INNER = NEXT + "    "
FILES = dict.fromkeys(
    ["mac", "share", "wait", "reset", "link", "receive", "send", "close"], "driver"
)


def file_of(name):
    return "driver82576" if name.startswith("igb_") else FILES.get(name, name)


def without(text):
    return text, "pass"


def before(text, line, between=NEXT):
    return text, line + between + text


HEX = 'address.to_bytes(6, "little").hex(":")'
MAP = "self.device.map(memory)"
POLL = "self.read(register) & mask != wanted"
RAISE = 'raise TimeoutError(f"register {register:#x} & {mask:#x} never became {wanted:#x}")'
NAP = "self.device.sleep(0.001)\n\n"
STEP = {
    1: "self.write(regs.EIMC, 0xFFFF_FFFF)",
    2: "self.clear(regs.RXCTRL, regs.RXEN)",
    3: "self.wait(regs.STATUS, regs.GIO_ACTIVE, 0)",
    4: "self.set(regs.CTRL, regs.RST)",
    6: "self.wait(regs.CTRL, regs.RST, 0)",
    7: "self.wait(regs.EEC, regs.AUTO_READ_DONE, regs.AUTO_READ_DONE)",
    8: "self.wait(regs.RDRXCTL, regs.DMAIDONE, regs.DMAIDONE)",
}
LASER = "self.clear(regs.ESDP, regs.LASER_OFF)"
LINK = "self.wait(regs.LINKS, regs.UP, regs.UP, seconds=10)"
HAS_DD = "while (answer := self.rx_ring[2 * self.rx_next + 1]) & regs.RX_DD:"
POLLS_RDH = (
    HAS_DD,
    f"while self.read(regs.RDH) != self.rx_next:{INNER}answer = self.rx_ring[2 * self.rx_next + 1]",
)
HIGH_HALF = "self.write(base_high, iova >> 32)"
TX_RING = "self.tx_ring = self.make_ring(regs.TDBAL, regs.TDBAH, regs.TDLEN)"
RX_TAIL = "self.write(regs.RDT, (self.rx_next - 1) % SLOTS)"
COPY = "bytes(self.rx_buffers[start : start + length])"
CLEANING = "self.tx_oldest != self.tx_next and self.tx_ring[2 * self.tx_oldest + 1] & regs.TX_DD"
DOORBELL = "self.write(regs.TDT, self.tx_next)"
CLOSE = f"self.reset(){NEXT}self.device.close()"
STOPPED = "self.wait(regs.RXDCTL, regs.ENABLE, 0)"
OUTWAIT = "self.device.sleep(100e-6)"
AT_THE_TAIL = "if self.tx_oldest == self.tx_next:"
FREE = "self.pool.append(self.buffer_in[self.tx_oldest])"
RULE = '(batch["udp.dport"] == 53) & (batch["ipv4.ttl"] > 1)'
LOOKS_AGAIN = "if not (packets := driver.receive()):"
FORGET, UNMASK, MASK = (f"driver.write(regs.{name}, 1)" for name in ("EICR", "EIMS", "EIMC"))
RECYCLE = "put(socket.fill, take(socket.completion))"
PHY_IS_FREE = "if not self.read(regs.SW_FW_SYNC) & regs.FW_PHY0:"
WALK = "found = {}"

# fmt: off
WRONG = {
    "mac": [
        ("mean '", HEX, '":".join("%x" % byte for byte in address.to_bytes(6, "little"))'),
        ("mean '", '"little"', '"big"'),
        ("mean '", HEX, '"11:22:33:44:55:66"'),
        ("mean '", HEX, 'bytes.fromhex(f"{address:x}".ljust(12, "0"))[::-1].hex(":")'),
        ("OverflowError", "(self.read(regs.RAH) & 0xFFFF)", "self.read(regs.RAH)"),
    ],
    "pci": [
        ("another device", WALK, "return {1: 0x40, 0x11: 0x70, 0x10: 0xA0}"),
        ("another device", "device.read_config(0x34, 1)", "0x40"),
        ("another device", "while offset:", "for _ in range(3):"),
        ("another device", "while offset:", "while offset > max(found.values(), default=0):"),
        ("the 82599", "while offset:", "while device.read_config(offset + 1, 1):"),
    ],
    "share": [
        ("may not import stand_in", "import regs\n", "import regs, stand_in\n"),
        ("our address", MAP, "memory.address"),
        ("what allocate() returns", MAP, "self.device.map(memoryview(memory))"),
        ("not mapped", MAP, "self.device.map(allocate(size))"),
        ("not mapped", MAP, "1 << 32"),
        ("not mapped", "memoryview(memory),", "memoryview(bytearray(memory)),"),
        ("a memoryview", "memoryview(memory),", "memory,"),
        ("only 131072 bytes", "allocate(size)", "allocate(BUFFER * SLOTS)"),
        ("new memory", "allocate(size)", 'vars(self).setdefault("memory", allocate(size))'),
    ],
    "wait": [
        ("still waiting", POLL, "self.read(register) != wanted"),
        ("too early", POLL, "bool(self.read(register) & mask) != bool(wanted)"),
        ("too early", POLL, "self.read(register) & wanted != wanted"),
        ("in wait(", POLL, "register & mask != wanted"),
        ("still waiting", "self.device.now() > deadline", "False"),
        ("still waiting", "self.device.now() + seconds", "self.device.now() + 1"),
        ("raised TimeoutError", "now() + seconds", "now() + min(seconds, 1)"),
        ("gives up after only", "now() + seconds", "now() + seconds * 0.7"),
        ("must raise TimeoutError", RAISE, "return False"),
        ("RuntimeError", RAISE, "raise RuntimeError"),
        ("still waiting", NAP, "self.device.sleep(seconds)\n\n"),
        ("hardly a pause", NAP, "pass\n\n"),
        ("hardly a pause", NAP, '__import__("time").sleep(0.001)\n\n'),
    ],
    "reset": [
        *((f"step {step}", *without(line)) for step, line in STEP.items() if step != 3),
        ("step 1", *(text for step in (1, 2, 7, 8) for text in without(STEP[step]))),
        ("step 1", STEP[1], "self.write(regs.EIMC, 1)"),
        ("master-disable", *without(STEP[3])),
        ("step 3", STEP[3], "self.device.sleep(0.02)"),
        ("reset-quiet", "self.device.sleep(0.001)  #", "pass  #"),
        ("step 7", STEP[7], "self.read(regs.EEC)"),
        ("step 8", STEP[8], "self.wait(regs.RDRXCTL, regs.DMAIDONE, 0)"),
        ("poll, do not guess", "self.device.sleep(0.001)  #", "self.device.sleep(1)  #"),
        ("TimeoutError", RAISE, "raise TimeoutError",
         STEP[7], "self.wait(regs.EEC, regs.AUTO_READ_DONE, 1)"),
    ],
    "link": [
        ("must be kept", LASER, "self.write(regs.ESDP, 0)"),
        ("must be kept", LASER, "self.write(regs.ESDP, 0x804)"),
        ("it is off", *without(LASER)),
        ("already on", LASER, "self.write(regs.ESDP, self.read(regs.ESDP) ^ regs.LASER_OFF)"),
        ("must not wait", LASER, f"{LASER}; self.wait_for_link()"),
        ("raised TimeoutError", ", seconds=10)", ")"),
        ("gives up after only", "seconds=10)", "seconds=5)"),
        ("too early", *without(LINK)),
        ("too early", LINK, "while not self.read(regs.LINKS): self.device.sleep(0.001)"),
    ],
    "receive": [
        ("OverflowError", "(self.rx_next - 1) % SLOTS", "self.rx_next - 1"),
        ("reads RDH", *POLLS_RDH),
        ("once for the batch", f"if packets:{INNER}{RX_TAIL}", f"    {RX_TAIL}"),
        ("moved no packet", "if packets:", "if True:"),
        ("only 16 bits", "regs.RX_LENGTH_SHIFT & 0xFFFF", "regs.RX_LENGTH_SHIFT"),
        ("bytes, not", "regs.RX_LENGTH_SHIFT & 0xFFFF", "regs.RX_LENGTH_SHIFT & 0x3FF"),
        ("lacks DROP_EN", " | regs.DROP_EN", ""),
        ("lacks BAM", " | regs.BAM", ""),
        ("apart", "BUFFER // 1024", "4"),
        ("too few", "BUFFER // 1024", "1"),
        ("crc-strip", "regs.CRCSTRIP | ", ""),
        ("dca-bit-12", *without("self.clear(regs.DCA_RXCTRL, regs.NO_SNOOP)")),
        ("dma-fault", *without(HIGH_HALF)),
        ("dma-fault", HIGH_HALF, "self.write(base_high, 1)"),
        ("dma-fault", "iova & 0xFFFF_FFFF", "0"),
        ("held back", *without("self.clear(regs.SECRXCTRL, regs.RX_DIS)")),
        ("plus the buffer's offset", "self.rx_iova + BUFFER * slot", "BUFFER * slot"),
        ("spare one too", "for slot in range(SLOTS):", "for slot in range(SLOTS - 1):"),
        ("spare one?", "(self.rx_next - 1) % SLOTS", "SLOTS - 1"),
        ("spare one?", "(self.rx_next - 1) % SLOTS", "self.rx_next"),
        ("spare one?", "(self.rx_next - 1) % SLOTS", "max(self.rx_next - 1, 0)"),
        ("old DD", *without("self.rx_ring[2 * slot + 1] = 0")),
        ("into bytes", COPY, "self.rx_buffers[start : start + length]"),
        ("overwritten", COPY, "self.rx_buffers[start : start + length]",
         "return packets", "return [bytes(packet) for packet in packets]"),
        ("should have come out", HAS_DD, HAS_DD.replace(":=", ":= len(packets) < 32 and")),
    ],
    "send": [
        ("once for the batch", f"if taken:{INNER}{DOORBELL}", f"    {DOORBELL}"),
        ("reads TDH", CLEANING, "self.tx_oldest != self.read(regs.TDH)"),
        ("dma-fault", *before(TX_RING, "high = self.read(regs.RDBAH)"),
         TX_RING, f"{TX_RING}; self.write(regs.TDBAH, high)"),
        ("tx-report-gap", " | regs.TX_RS", ""),
        ("tx-crc", " | regs.TX_IFCS", ""),
        ("tx-payload-length", " | length << regs.TX_PAYLEN_SHIFT", ""),
        ("did not write TDT", *without(DOORBELL)),
        ("moved no packet", "if taken:", "if True:"),
        ("slots are in use", CLEANING, "self.tx_oldest != self.tx_next"),
        ("earlier packets have left", f"while {CLEANING}", f"if {CLEANING}"),
        ("earlier packets have left", CLEANING, "False"),
        ("earlier packets have left", "self.tx_next - 1) % SLOTS", "self.tx_next - 2) % SLOTS"),
        ("slots are in use", "self.tx_next - 1) % SLOTS", "self.tx_next - 1) % SLOTS + 1"),
        ("slots are in use", "return len(taken)", "return len(packets)"),
        ("returned None", "return len(taken)", "pass"),
        ("should have left next", "buffer=self.tx_next", "buffer=0"),
        ("should have left next", "buffer=self.tx_next", "buffer=taken.index(packet)"),
        ("should have left next", "buffer=self.tx_next", "buffer=self.tx_next % 32"),
        ("caller's list", *before("return len(taken)", "del packets[:room]")),
        ("never wait", *before("return len(taken)", "self.device.sleep(0.001)")),
        ("ENABLE does not", *without("self.wait(regs.TXDCTL, regs.ENABLE, regs.ENABLE)")),
    ],
    "close": [
        ("still running", CLOSE, "self.device.close()"),
        ("still running", CLOSE, f"self.device.close(){NEXT}self.reset()"),
        ("still running", CLOSE, f"self.clear(regs.RXCTRL, regs.RXEN){NEXT}self.device.close()"),
        ("still open", CLOSE, "self.reset()"),
        ("unmap-in-use", *before(CLOSE, "self.device.unmap(self.rx_ring.obj)")),
    ],
    "silent": [
        ("own post()", *before("start = BUFFER * buffer", "return super().post(packet, buffer)")),
        ("tx-payload-length", "len(packet) << regs", "60 << regs"),
        ("tx-payload-length", "<< regs.TX_PAYLEN_SHIFT", "<< 14 + 34"),
        ("should have left", *without("self.tx_next = (self.tx_next + 1) % SLOTS")),
    ],
    "hasty": [
        ("100 µs", *without(OUTWAIT)),
        ("100 µs", OUTWAIT, "self.device.sleep(60e-6)"),
        ("100 µs", *without(OUTWAIT), *before(STOPPED, OUTWAIT)),
        ("seen ENABLE read 0", STOPPED, "self.device.sleep(1)"),
        ("still be unmapped", *without("self.device.unmap(self.rx_buffers.obj)")),
        ("must go on", *before(STOPPED, "self.clear(regs.TXDCTL, regs.ENABLE)")),
        ("should have left", *before(STOPPED, "self.set(regs.CTRL, regs.GIO_DIS)")),
    ],
    "mirror": [
        ("Did you call socket.kick()?", "    socket.kick()\n", ""),
        ("stopped receiving", *without('put(socket.fill, packets["addr"][~short])')),
        ("stopped receiving", *without(RECYCLE)),
        ("put on two", '["addr"][~short]', '["addr"]'),
        ("put on two", '["addr"][~short]', '["addr"]', RECYCLE, "take(socket.completion)"),
        ("come back", "<= LONGEST", "< LONGEST"),
        ("come back", "<= LONGEST", "<= LONGEST + 1"),
    ],
    "twins": [
        ("clean() stopped", AT_THE_TAIL, "if False:",
         FREE, f"if self.buffer_in[self.tx_oldest] not in self.pool: {FREE}"),
        ("clean() stopped", AT_THE_TAIL, "if False:",
         FREE, f"{FREE}; self.pool = [*{{*self.pool}}]"),
        ("yet to read", "if not self.tx_ring[2 * self.tx_oldest + 1] & regs.TX_DD:", "if False:"),
        ("each buffer once", *without(FREE)),
    ],
    "sleepy": [
        ("old cause", *without(FORGET), *without(MASK)),
        ("old cause", *without(FORGET)),
        ("unmasked", *without(MASK)),
        ("vector masked", *without(UNMASK)),
        ("spins", "            sleep()", "            pass"),
        ("sleeps instead", LOOKS_AGAIN, "if (packets := driver.receive()) or True:"),
        ("returned []", "        if packets:\n", "        if True:\n"),
        ("for ever", LOOKS_AGAIN, "if not packets:",
         *before(FORGET, "if packets := driver.receive(): return packets")),
    ],
    "toeplitz": [
        ("only bit", "result ^=", "result |=", " & 0xFFFF_FFFF", ""),
        ("the NIC has", "result ^=", "result |="),
        ("the NIC has", "result ^=", "result +="),
        ("only bit", "int.from_bytes(data)", 'int.from_bytes(data, "little")'),
        ("only bit", "8 * len(key) - 32", "key_bits.bit_length() - 32"),
        ("the 36 bytes", "range(8 * len(data))", "range(min(96, 8 * len(data)))"),
    ],
    "columns": [
        ("for TCP", "udp.dport", "l4.dport"),
        ("the answer is", 'batch["ipv4.ttl"]', "batch.window(22, 1)[:, 0]"),
        ("the answer is", RULE,
         "(batch.window(37, 1) == 53)[:, 0] & (batch.window(22, 1) > 1)[:, 0]"),
        ("TTL of 1", "> 1", ">= 1"),
        ("the answer is", "> 1", "!= 1"),
        ("port 309", '["udp.dport"] == 53', '["udp.dport"] % 256 == 53'),
        ("ValueError", ") & (", ") and ("),
        ("lines of Python", RULE, f"[bool(each) for each in {RULE}]"),
        ("True or False for each", RULE, f"({RULE}).all()"),
    ],
    "igb_link": [
        ("TimeoutError", *without("self.set(regs.CTRL, regs.SLU)")),
        ("semaphore", "with self.phy_semaphore():", "if True:"),
        ("still holds", *without("self.clear(regs.SW_FW_SYNC, regs.SW_PHY0)")),
        ("all ones to IMC", *without("self.write(regs.IMC, 0xFFFF_FFFF)")),
        ("all ones to EIMC", *without(STEP[1])),
        ("READY in MDIC", *without("self.wait(regs.MDIC, regs.READY | regs.ERROR, regs.READY)")),
        ("while firmware has it", PHY_IS_FREE, "if True:"),
        ("holds SWSM while", PHY_IS_FREE, "if not self.wait(regs.SW_FW_SYNC, regs.FW_PHY0, 0):"),
        ("still waiting", "seconds=10)", "seconds=999)"),
        ("never resets", *without("self.set(regs.CTRL, regs.RST)"),
         *without("self.set(regs.CTRL, regs.GIO_DIS)"), *without(STEP[3])),
    ],
    "igb_receive": [
        ("bytes, not", " | regs.SECRC", ""),
        ("should have come out", "regs.UPE | ", ""),
        ("dma-fault", *before("driver.enable(control)", "driver.write(regs.RDBAH + offset, 1)")),
        ("ring-while-enabled", *without("driver.disable(control)")),
        ("OverflowError", "(self.next - 1) % SLOTS", "self.next - 1"),
    ],
    "igb_send": [
        ("far end", "regs.EN | regs.PSP", "regs.PSP"),
        ("only once it has DD", " and self.tx_ring[2 * self.tx_oldest + 1] & TX_DD", ""),
        ("far end", "regs.TDT", "mine.regs.TDT"),
        ("once for the batch", f"if taken:{INNER}{DOORBELL}", f"    {DOORBELL}"),
    ],
    "igb_interrupt": [
        ("no interrupt", *without("self.write(regs.EIMS, 1)")),
        ("no interrupt", " | regs.RX0_VALID", ""),
        ("comes before", *without("self.write(regs.EICR, 1)")),
        ("vector 0's eventfd", "return self.eventfd", "return os.eventfd(1)"),
    ],
    "igb_queues": [
        ("one queue", " | regs.HASH_UDP4", ""),
        ("one queue", "0x0100_0100", "0"),
        ("the two queues gave", "0x0100_0100", "0x0302_0100"),
    ],
    "igb_close": [
        ("running", *before("def arm(self):", "def close(self): self.device.close()", "\n    ")),
    ],
}

RIGHT = {
    "wait": [(RAISE, "raise TimeoutError"), (NAP, "self.device.sleep(1e-4)\n\n")],
    "reset": [(NAP, "self.device.sleep(0.01)\n\n"), (STEP[4], "self.write(regs.CTRL, regs.RST)")],
    "receive": [("SLOTS = 64", "SLOTS = 256"), ("BUFFER = 2048", "BUFFER = 4096")],
    "send": [("SLOTS = 64", "SLOTS = 128"), ("if taken:", "if len(taken) > 0:")],
    "close": [(CLOSE, "self.reset(); self.device.unmap(self.rx_ring.obj); self.device.close()")],
    "hasty": [(OUTWAIT, "self.device.sleep(0.01)")],
    "mirror": [("    socket.kick()\n", "", RECYCLE, f"{RECYCLE}; socket.kick()")],
    "twins": [(AT_THE_TAIL, "if False:",
               FREE, f"{FREE}; self.tx_ring[2 * self.tx_oldest + 1] = 0")],
    "sleepy": [(*without(FORGET), LOOKS_AGAIN, "if True:",
                *before("if packets := driver.receive():", FORGET))],
    "igb_link": [before("for _ in range(200):", "self.wait(regs.SW_FW_SYNC, regs.FW_PHY0, 0)")],
    "igb_queues": [("0x0100_0100", "0x0101_0000")],
}
# fmt: on
