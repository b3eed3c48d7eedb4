"""What the lessons share: a device, the driver, packets, and a spy on the registers."""

import argparse
import importlib
import os
import struct
import sys
import traceback
from contextlib import contextmanager
from types import SimpleNamespace

import pydrv
from pydrv import sim
from pydrv.host.pci import find_device
from pydrv.nic.observe import Step
from pydrv.ports import identify
from pydrv.vfio import VfioDevice
from pydrv.watch.events import Event
from pydrv.watch.listing import plain, trace_lines
from pydrv.watch.recorded import RegisterNames


def run(lesson, ports=0):
    """Call `lesson(Driver, *devices)`, with the driver and the ports that the user asks for."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--mine", action="store_true", help="use exercises/driver.py")
    if ports:
        parser.add_argument("port", nargs="*", help="the PCI address of an 82599 on vfio-pci")
    options = parser.parse_args()
    names = getattr(options, "port", []) or [None] * ports
    if len(names) != ports:
        parser.error(f"name {ports} port{'s' * (ports > 1)}, or none for software NICs")
    folder = "exercises" if options.mine else "solutions"
    try:
        lesson(importlib.import_module(f"{folder}.driver").Driver, *map(open_82599, names))
    except NotImplementedError as error:
        sys.exit(unwritten(error))
    except (pydrv.Error, TimeoutError) as error:
        sys.exit(str(error))


def unwritten(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    path = os.path.relpath(place.filename)
    return f"{place.name}() is not written yet: see {path}, line {place.lineno}"


def open_82599(address=None):
    """A software NIC, or a real one over VFIO. A driver sees the same methods on both."""
    if address is None:
        return sim.SoftwareNic("82599")
    pci = find_device(address)
    if (chip := identify(pci.vendor_id, pci.device_id, address).name) != "82599":
        raise pydrv.UsageError(
            f"{address} is an {chip}, and this driver is for the 82599: "
            "start the lab with --nic 82599"
        )
    return VfioDevice(address)


def udp(number=0, *, size=60, ttl=64, sport=1024, dport=9):
    """A UDP packet of `size` bytes from 10.0.0.1 to 10.0.0.2, which says what number it has."""
    ethernet = bytes.fromhex("020000000002 020000000001 0800")
    ip = struct.pack("!BxH4xBB2x8B", 0x45, size - 14, ttl, 17, 10, 0, 0, 1, 10, 0, 0, 2)
    checksum = -sum(struct.unpack("!10H", ip)) % 0xFFFF
    ip = ip[:10] + checksum.to_bytes(2) + ip[12:]
    headers = ethernet + ip + struct.pack("!4H", sport, dport, size - 34, 0)
    return (headers + b"packet %d" % number).ljust(size, b".")


@contextmanager
def spy(device):
    """Print what a Driver made inside does to `device`, in the manner of `pydrv trace`."""
    bar, sleep, names, events = device.bar, device.sleep, RegisterNames(), []

    def note(kind, register, value):
        callers = [f.name for f in traceback.extract_stack() if f.filename.endswith("driver.py")]
        events.append(Event(device.name, kind, register, value, (Step(callers[0], ""),)))
        return value

    def write32(offset, value):
        bar.write32(offset, note("write", names[offset], value))

    device.bar = SimpleNamespace(
        read32=lambda offset: note("read", names[offset], bar.read32(offset)), write32=write32
    )
    device.sleep = lambda seconds: sleep(note("sleep", None, round(seconds * 1e6)) / 1e6)
    try:
        yield
    finally:
        device.bar, device.sleep = bar, sleep
        print(plain(trace_lines(events)))
