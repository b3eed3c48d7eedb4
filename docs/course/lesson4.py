"""Lesson 4: look at an Rx ring's raw descriptors while packets arrive."""

import kit
import regs

from pydrv import sim

QPRDC = 0x01430  # counts the packets for which there was no descriptor


def show(title, driver):
    head, tail = driver.read(regs.RDH), driver.read(regs.RDT)
    print(f"\n{title} Head {head}, tail {tail}.")
    for slot in range(4):
        first, second = driver.rx_ring[2 * slot], driver.rx_ring[2 * slot + 1]
        length = second >> regs.RX_LENGTH_SHIFT & 0xFFFF
        meaning = f"done: {length} bytes" if second & regs.RX_DD else "an empty buffer"
        pointers = "  < head" * (slot == head) + "  < tail" * (slot == tail)
        print(f"  slot {slot}  {first:016x} {second:016x}  {meaning}{pointers}")


def lesson(Driver):
    device = kit.open_82599()
    driver = Driver(device)
    driver.reset()
    driver.start_link()
    driver.wait_for_link()
    device.set_bus_master(True)
    driver.start_rx()
    show("The driver has lent the NIC its buffers.", driver)

    sim.offer(device, [kit.udp(1), kit.udp(2, size=200)])
    show("Two packets have arrived.", driver)

    lengths = [len(packet) for packet in driver.receive()]
    show(f"receive() has returned packets of {lengths} bytes.", driver)

    sim.offer(device, [kit.udp(number) for number in range(100)])
    show("100 more have arrived, and the driver has not looked.", driver)
    print(f"\nreceive() returns {len(driver.receive())}. The NIC dropped {driver.read(QPRDC)}.")
    print(f"Reading that counter cleared it: now it says {driver.read(QPRDC)}.")
    device.close()


if __name__ == "__main__":
    kit.run(lesson)
