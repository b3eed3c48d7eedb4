"""Watching real kernels and real VFIO, and the course's driver on them."""

import re


def test_the_courses_driver_forwards_pings_over_vfio(ixgbe):
    output = ixgbe.run(["sh", "docs/course/lab.sh"]).stdout
    # On a slow machine ping sends a few more while it waits for the last answers.
    assert int(re.search(r"(\d+) received", output)[1]) >= 20
    assert int(re.search(r"(\d+) packets forwarded", output)[1]) >= 40
    assert "device  0x10fb" in ixgbe.run("python docs/course/lesson1.py 02:00.0").stdout
    assert "RST=0→1" in ixgbe.run("python docs/course/lesson3.py 02:00.0").stdout


def test_trace_regs_and_rings_over_vfio(lab):
    lab.run(["pydrv", "bind", "02:00.0"])
    trace = lab.run(["pydrv", "trace", "02:00.0"]).stdout
    assert re.search(r"RST=0→1.*one packet > post.*TDT\[0\] +0x00000001", trace, re.DOTALL)
    assert re.search(r"RDT\[0\] +0x00000020", lab.run(["pydrv", "regs", "02:00.0"]).stdout)
    rings = lab.start(["pydrv", "rings", "02:00.0"])
    rings.wait_for(r"NIC's Rx ring +\d+ +\d+ +1023/1024 █+ frame \d+ empty buffer")
    rings.stop()
