"""PCI devices, and the one parser of the ways in which people name them."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydrv.errors import UsageError
from pydrv.host import sysfs

VFIO_DRIVER = "vfio-pci"
DEVICES = "/sys/bus/pci/devices"
STORAGE_CLASS, NETWORK_CLASS = 0x01, 0x02

# [domain:]bus:device.function, in hex. A bus has 32 devices and a device 8 functions.
ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])\.([0-7])", re.I)


@dataclass(frozen=True, order=True)
class PciDevice:
    """One PCI function. Each property is read from sysfs when asked for, so none goes stale."""

    address: str  # its PCI address in full, as "0000:03:00.0"

    def __str__(self) -> str:
        return self.address

    @property
    def path(self) -> Path:
        return sysfs.path(DEVICES) / self.address

    @property
    def vendor_id(self) -> int:
        return self._number("vendor")

    @property
    def device_id(self) -> int:
        return self._number("device")

    @property
    def is_network(self) -> bool:
        return self._number("class") >> 16 == NETWORK_CLASS

    @property
    def may_be_vital(self) -> bool:
        """Whether it is a disk's controller, or a virtual machine's console or the like."""
        is_virtio = bool(sysfs.names(self.path, "virtio*"))
        return self._number("class") >> 16 == STORAGE_CLASS or (is_virtio and not self.is_network)

    @property
    def driver(self) -> str | None:
        """The kernel driver that it is bound to, or None."""
        return sysfs.link_name(self.path / "driver")

    @property
    def interfaces(self) -> list[str]:
        """The names of its Linux interfaces."""
        # With virtio they are one folder further down.
        return sysfs.names(self.path, "net/*") + sysfs.names(self.path, "virtio*/net/*")

    @property
    def group(self) -> int | None:
        """The IOMMU group: the devices that the IOMMU cannot tell apart. None without an IOMMU."""
        name = sysfs.link_name(self.path / "iommu_group")
        return None if name is None else int(name)

    @property
    def group_members(self) -> list["PciDevice"]:
        """The other devices in the group."""
        members = sysfs.names(self.path / "iommu_group/devices")
        return [PciDevice(address) for address in members if address != self.address]

    @property
    def parent(self) -> "PciDevice | None":
        """The port of which this is a virtual function. A virtual machine does not see it."""
        address = sysfs.link_name(self.path / "physfn")
        return PciDevice(address) if address else None

    @property
    def functions(self) -> list["PciDevice"]:
        """Its virtual functions, in the order of their numbers, which is that of addresses."""
        addresses = (sysfs.link_name(link) for link in self.path.glob("virtfn*"))
        return sorted(PciDevice(address) for address in addresses if address)

    @property
    def numa_node(self) -> int | None:
        node = int(sysfs.read(self.path / "numa_node") or -1)
        return None if node < 0 else node

    def _number(self, attribute: str) -> int:
        return int(sysfs.read(self.path / attribute) or "0", 16)


def all_devices() -> list[PciDevice]:
    return [PciDevice(address) for address in sysfs.names(sysfs.path(DEVICES))]


def network_devices() -> list[PciDevice]:
    return [device for device in all_devices() if device.is_network]


def find_device(text: str) -> PciDevice:
    """The device that `text` names: 0000:03:00.0, 03:00.0 or an interface such as enp3s0f0."""
    text = text.strip()
    if match := ADDRESS.fullmatch(text):
        return _find_by_address(text, *match.groups())
    for device in all_devices():
        if text in device.interfaces:
            return device
    if text in sysfs.names(sysfs.path("/sys/class/net")):
        raise UsageError(
            f"{text} is not a PCI device, so only the kernel can drive it: use xdp:{text}"
        )
    raise UsageError(
        f"{text!r} is neither a PCI address, such as 03:00.0 or 0000:03:00.0, nor the name of "
        "an interface (a port on vfio-pci has none). `pydrv list` shows the ports."
    )


def _find_by_address(
    text: str, domain: str | None, bus: str, slot: str, function: str
) -> PciDevice:
    ending = f":{int(bus, 16):02x}:{int(slot, 16):02x}.{function}"
    found = [device for device in all_devices() if device.address.endswith(ending)]
    if domain is not None:
        found = [device for device in found if device.address == f"{int(domain, 16):04x}{ending}"]
    if not found:
        raise UsageError(f"there is no PCI device at {text}. `pydrv list` shows the ports.")
    if len(found) > 1:
        choices = " or ".join(device.address for device in found)
        raise UsageError(f"{text} exists in more than one PCI domain: write {choices}")
    return found[0]
