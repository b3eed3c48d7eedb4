"""Checks of the driver that lessons 1 to 5 build."""

import kit
import regs
from solutions.driver import Driver as Finished

from checks import exercise, expect, expect_packets, packets, started
from pydrv import sim

BURSTS = [1, 0, 2, 31, 63, 0, 63, 40, 1, 63]  # several times round the ring


@exercise(1, "driver")
def mac(answer):
    with kit.open_82599() as device:
        device.bar.write32(regs.RAL, 0x44332211)
        device.bar.write32(regs.RAH, 0x80006655)
        found = answer.Driver(device).mac()
        expect(
            found == "11:22:33:44:55:66",
            f"RAL 0x44332211 and RAH 0x80006655 mean '11:22:33:44:55:66', not {found!r}",
        )


@exercise(2, "driver")
def share(answer):
    with kit.open_82599() as device:
        view, iova = answer.Driver(device).share(8192)
        expect(isinstance(view, memoryview) and len(view) >= 8192, "that is no view of 8192 bytes")
        expect(iova != view.obj.address, "that is our address for the memory, not the NIC's")

        class Borrower(Finished):
            share = answer.Driver.share

    with started(Borrower) as (driver, device):
        sim.offer(device, packets(0, 1))
        expect_packets(driver.receive(), packets(0, 1), "of the packets in the shared memory")


def expect_timeout(call, device, seconds, complaint):
    sleep, start = device.sleep, device.now()

    def watched_sleep(time):
        expect(device.now() < start + 2 * seconds + 1, f"{complaint}, it waits for ever")
        sleep(time)

    device.sleep = watched_sleep
    try:
        call()
    except TimeoutError:
        expect(device.now() - start >= seconds, f"it gives up before {seconds} s have passed")
    else:
        expect(False, f"{complaint}, it must raise TimeoutError")


@exercise(3, "driver")
def wait(answer):
    with kit.open_82599() as device:
        driver = answer.Driver(device)
        driver.write(regs.CTRL, regs.GIO_DIS)
        driver.wait(regs.STATUS, regs.GIO_ACTIVE, 0)
        expect(not driver.read(regs.STATUS) & regs.GIO_ACTIVE, "it returned too early")
        never = (regs.RXCTRL, regs.RXEN, regs.RXEN, 2.0)
        expect_timeout(lambda: driver.wait(*never), device, 2, "if the bit never changes")


@exercise(3, "driver")
def reset(answer):
    with started(Finished) as (driver, device):  # The last owner has left the NIC running.
        answer.Driver(device).reset()
        expect(not driver.read(regs.RDLEN), "the last owner's ring is still there: set CTRL.RST")
        expect(not driver.read(regs.CTRL) & regs.RST, "it returned before the reset had ended")


@exercise(3, "driver")
def link(answer):
    with kit.open_82599() as device:
        driver, pins = answer.Driver(device), device.bar.read32(regs.ESDP)
        device.faults.unplugged = True
        driver.start_link()
        expect(driver.read(regs.ESDP) & regs.LASER_OFF == 0, "the laser is still off")
        expect(driver.read(regs.ESDP) == pins & ~regs.LASER_OFF, "ESDP's other bits must be kept")
        device.faults.link_delay, device.faults.unplugged = 4.0, False
        driver.wait_for_link()
        expect(driver.read(regs.LINKS) & regs.LINK_UP, "it returned before the link was up")
        device.faults.unplugged = True
        expect_timeout(driver.wait_for_link, device, 10, "with no cable")


@exercise(4, "driver")
def receive(answer):
    class Receiver(answer.Driver):
        def start_tx(self):
            """That is for the next lesson."""

    with started(Receiver) as (driver, device):
        expect(driver.read(regs.RXCTRL) & regs.RXEN, "the receiver is off: set RXCTRL.RXEN")
        expect(not driver.read(regs.SECRXCTRL), "frames are held back: clear SECRXCTRL.RX_DIS")
        expect(driver.read(regs.FCTRL), "frames for other addresses are refused: write FCTRL")
        expect(driver.read(regs.RDT), "the NIC owns no descriptor: move RDT")
        total = 0
        for count in BURSTS:
            sim.offer(device, packets(total, count))
            received = driver.receive()
            expect(
                len(received) == count,
                f"after {total} packets, {count} more arrived, and receive() returned "
                f"{len(received)}. Does RDT keep up?",
            )
            expect(
                not any(word & regs.RX_DD for word in driver.rx_ring[1::2]),
                "an old DD is still in the ring, and would pass for a packet next time round",
            )
            expect(all(type(each) is bytes for each in received), "copy each packet into bytes")
            expect_packets(received, packets(total, count), f"of the packets from {total} on")
            total += count


def send_bursts(driver, device):
    total = 0
    for count in BURSTS:
        queued = driver.send(packets(total, count))
        expect(
            queued == count,
            f"after {total} packets had left, send() took {queued} of {count}. "
            "Does it ask for DD with RS, and take the finished slots back?",
        )
        device.sleep(0.001)
        expect_packets(sim.drain(device), packets(total, count), f"of those sent from {total} on")
        total += count


@exercise(5, "driver")
def send(answer):
    with started(answer.Driver) as (driver, device):
        send_bursts(driver, device)
        device.faults.tx_frozen = True  # as when the link is busy
        queued = driver.send(packets(0, 50))
        device.sleep(0.001)
        queued += driver.send(packets(50, 50))
        expect(
            queued == 63, f"a ring of 64 slots that is not moving takes 63 packets, not {queued}"
        )
        device.faults.tx_frozen = False
        device.sleep(0.001)
        expect_packets(sim.drain(device), packets(0, 63), "of those sent from a full ring")


@exercise(5, "driver")
def close(answer):
    with started(Finished) as (driver, device):
        close_device, rings = device.close, []

        def watched_close():
            rings.append((driver.read(regs.RXDCTL) | driver.read(regs.TXDCTL)) & regs.ENABLE)
            close_device()

        device.close = watched_close
        answer.Driver(device).close()
        expect(rings, "the device is still open")
        expect(not rings[0], "the queues were still running when their memory was unmapped")


@exercise(5)
def silent(answer):
    with started(answer.Driver) as (driver, device):
        send_bursts(driver, device)


@exercise(5)
def hasty(answer):
    with started(answer.Driver) as (driver, device):
        unmap, unmapped = device.unmap, []
        device.unmap = lambda memory: (unmap(memory), unmapped.append(memory))
        sim.inject(device, packets(0, 10))
        driver.stop_rx()
        expect(len(unmapped) == 2, "the ring and the buffers must still be freed")
        send_bursts(driver, device)
