"""A machine made of files: a sysfs tree that answers writes, and a VFIO that answers ioctls."""

import errno
import os
import shutil
import struct
from pathlib import Path

from pydrv.host import syscalls
from pydrv.host.pci import PciDevice
from pydrv.vfio import abi
from pydrv.vfio.abi import Request

CONFIG_OFFSET = 0x20000
BAR_SIZE = 0x20000
MIB = 1 << 20


def failure(number):
    return OSError(number, os.strerror(number))


class Machine:
    def __init__(self, root):
        self.root = root
        self.writes = []
        self.refusals = {}  # the end of a file's name: what writing to it raises
        self.kernel_names = {}
        self.routed = set()
        for driver in ("vfio-pci", "ixgbe", "igb"):
            self.folder(f"sys/bus/pci/drivers/{driver}")
        self.file("sys/bus/pci/drivers_probe")
        self.file("dev/vfio/vfio")
        self.add_hugepages(2048, total=0, free=0)

    def folder(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def file(self, name, text=""):
        self.folder(Path(name).parent)
        (self.root / name).write_text(f"{text}\n")

    def link(self, name, target):
        self.folder(Path(name).parent)
        (self.root / name).symlink_to(self.folder(target))

    def add(self, address, driver="ixgbe", interface=None, *, group=1, **attributes):
        here = f"sys/bus/pci/devices/{address}"
        defaults = {"vendor": "0x8086", "device": "0x10fb", "numa_node": -1, "enable": 0}
        defaults |= {"class": attributes.pop("kind", "0x020000"), "modalias": address}
        for name, value in (defaults | attributes).items():
            self.file(f"{here}/{name}", value)
        if group is not None:
            self.link(f"{here}/iommu_group", f"sys/kernel/iommu_groups/{group}")
            self.link(f"sys/kernel/iommu_groups/{group}/devices/{address}", here)
        self.kernel_names[address] = ("ixgbe" if driver == "vfio-pci" else driver, interface)
        if driver:
            self._attach(address, driver)
        return PciDevice(address)

    def add_hugepages(self, kib, *, total, free, node=None):
        parents = ["sys/kernel/mm"] + [f"sys/devices/system/node/node{node}"] * (node is not None)
        for parent in parents:
            for count, value in (("nr", total), ("free", free)):
                self.file(f"{parent}/hugepages/hugepages-{kib}kB/{count}_hugepages", value)

    def route(self, interface):
        self.routed.add(interface)

    def interface_uses(self, names):
        """Netlink cannot be made of files. tests/kernel/test_guard.py asks the real kernel."""
        return {name: [f"{name} has the default route"] * (name in self.routed) for name in names}

    def _attach(self, address, driver):
        here = f"sys/bus/pci/devices/{address}"
        self.link(f"{here}/driver", f"sys/bus/pci/drivers/{driver}")
        if driver == "vfio-pci":
            self.file(f"dev/vfio/{(self.root / here / 'iommu_group').resolve().name}")
        elif interface := self.kernel_names[address][1]:
            self.file(f"{here}/net/{interface}/mtu", 1500)
            self.file(f"{here}/net/{interface}/flags", "0x1002")
            self.link(f"sys/class/net/{interface}", f"{here}/net/{interface}")

    def _detach(self, address):
        here = self.root / "sys/bus/pci/devices" / address
        (here / "driver").unlink()
        for interface in here.glob("net/*"):
            (self.root / "sys/class/net" / interface.name).unlink()
        shutil.rmtree(here / "net", ignore_errors=True)

    def write(self, file, text):
        """What the kernel does when `text` is written to `file`."""
        self.writes.append((file, text))
        for ending, error in self.refusals.items():
            if f"{file} {text}".endswith(ending):
                raise error
        if file.name == "unbind":
            self._detach(text)
        elif file.name == "bind":
            self._attach(text, file.parent.name)
        else:
            file.write_text(f"{text}\n")

    def modprobe(self, *arguments):
        if arguments[0] == "--resolve-alias":
            return self.kernel_names[arguments[1]][0]
        return self.folder(f"sys/bus/pci/drivers/{arguments[0]}").name


class Vfio:
    """A 39-bit IOMMU with the interrupt hole of x86."""

    def __init__(self):
        self.ranges = [(0, 0xFEDFFFFF), (0xFEF00000, (1 << 39) - 1)]
        self.viable = True
        self.refusals = {}  # a request: its error number
        self.requests = []
        self.mapped = {}  # (the container's fd, IOVA): size
        self.eventfds = {}  # the kind of interrupt: its eventfds

    def ioctl(self, handle, request, argument):
        self.requests.append(request)
        if request in self.refusals:
            raise failure(self.refusals[request])
        answer = getattr(self, request.name.lower(), lambda *_: 0)
        return answer(handle.fileno(), argument) or 0

    def group_get_status(self, _, status):
        status.flags = abi.GROUP_FLAGS_VIABLE if self.viable else 0

    def iommu_get_info(self, _, info):
        # Another capability comes first, as on a real kernel.
        chain = struct.pack("HHI", 3, 1, 32) + struct.pack("HHIII", 1, 1, 0, len(self.ranges), 0)
        chain += b"".join(struct.pack("QQ", *span) for span in self.ranges)
        if isinstance(info, bytearray):
            info[16:] = struct.pack("II", 24, 0) + chain
        else:
            info.argsz += len(chain)

    def group_get_device_fd(self, *_):
        fd = syscalls.memfd_create("nic")
        os.ftruncate(fd, CONFIG_OFFSET + 256)
        return fd

    def device_get_region_info(self, _, region):
        region.size, region.offset = (256, CONFIG_OFFSET) if region.index else (BAR_SIZE, 0)

    def device_set_irqs(self, _, argument):
        index, _, count = struct.unpack_from("III", argument, 8)
        self.eventfds[index] = list(struct.unpack_from(f"{count}i", argument, 20))

    def iommu_map_dma(self, container, mapping):
        start, last = mapping.iova, mapping.iova + mapping.size - 1
        if not any(low <= start and last <= high for low, high in self.ranges):
            raise failure(errno.EINVAL)
        for (owner, other), size in self.mapped.items():
            if owner == container and other <= last and start < other + size:
                raise failure(errno.EEXIST)
        self.mapped[container, start] = mapping.size

    def iommu_unmap_dma(self, container, mapping):
        assert self.mapped.pop((container, mapping.iova)) == mapping.size


STEPS_OF_OPENING = [
    Request.GROUP_GET_STATUS,
    Request.GROUP_SET_CONTAINER,
    Request.SET_IOMMU,
    Request.IOMMU_GET_INFO,
    Request.GROUP_GET_DEVICE_FD,
    Request.DEVICE_GET_REGION_INFO,
    Request.DEVICE_SET_IRQS,
]
