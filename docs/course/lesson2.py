"""Lesson 2: watch a NIC write into our memory, and see the IOMMU stop it."""

import kit
from solutions.driver import Driver as Finished

from pydrv import sim


def lesson(Driver):
    device = kit.open_82599()
    driver = Finished(device)
    driver.share = Driver(device).share  # The rest of the driver is for later lessons.
    driver.start()
    driver.wait_for_link()

    buffer = driver.rx_buffers[:60]
    print("One buffer has two addresses:")
    print(f"  ours       {buffer.obj.address:#014x}")
    print(f"  the NIC's  {driver.rx_iova:#014x}")

    print(f"\nIt ends in {bytes(buffer[-18:])}")
    sim.inject(device, [kit.udp(1)])
    device.sleep(0.001)
    print(f"A packet arrives while we sleep, and now it ends in {bytes(buffer[-18:])}")

    print("\nOnce more, but we give the NIC our address for the buffers instead of its own:")
    driver.rx_iova = buffer.obj.address
    try:
        while True:  # The wrong addresses reach the NIC as the buffers are lent again.
            driver.receive()
            sim.inject(device, [kit.udp(2)])
            device.sleep(0.001)
    except sim.RuleError as error:
        print(f"  {error}")
    device.close()


if __name__ == "__main__":
    kit.run(lesson)
