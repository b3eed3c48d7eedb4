"""Whether anything depends on a port, so that taking it from its driver would do harm."""

import fcntl
import socket
from collections.abc import Iterator

from pydrv.host import process, sysfs
from pydrv.host.pci import VFIO_DRIVER, PciDevice

SIOCGIFADDR = 0x8915
IFF_UP = 1
# Every interface that is up has link-local and multicast IPv6 entries: they show no use.
AUTOMATIC_IPV6 = ("fe80", "ff")


def uses(device: PciDevice) -> list[str]:
    """What depends on the port, each as a phrase. An idle port gives none."""
    if device.driver == VFIO_DRIVER:
        # vfio-pci enables a device only for as long as a process has it open.
        is_open = sysfs.read(device.path / "enable") not in ("", "0")
        return [f"open in {holder_names(device) or 'another process'}"] if is_open else []
    if sysfs.names(device.path / "uio") and (holders := holder_names(device)):
        return [f"open in {holders}"]
    found = []
    for interface in device.interfaces:
        for name in _stacked_on(interface):
            via = "" if name == interface else f" (over {interface})"
            if use := _use_of(name):
                found.append(f"{name}{via} {use}")
    if (device.path / "net").is_dir() and not device.interfaces:
        found.append("its interface is in another network namespace")
    if functions := int(sysfs.read(device.path / "sriov_numvfs") or 0):
        found.append(f"it has {functions} virtual functions")
    return found


def hidden_routes(device: PciDevice) -> list[str]:
    """The IPv4 routes that /proc leaves out: those of other tables, and further next hops.

    Only netlink has them. It is slow to load, so it is the last check before a bind.
    """
    folder = sysfs.path("/sys/class/net")
    names = {
        int(sysfs.read(folder / name / "ifindex")): name
        for interface in device.interfaces
        for name in _stacked_on(interface)
        if int(sysfs.read(folder / name / "flags") or "0", 16) & IFF_UP
    }
    if not names:
        return []
    from pyroute2 import IPRoute

    with IPRoute() as netlink:
        for route in netlink.route("dump", family=socket.AF_INET):
            hops = [hop["oif"] for hop in route.get("multipath") or ()]
            for index in names.keys() & {route.get("oif"), *hops}:
                return [f"{names[index]} has a route in table {route.get('table')}"]
    return []


def holder_names(device: PciDevice) -> str:
    """The processes that hold the port or its IOMMU group, as far as this user can see."""
    own_nodes = [f"/dev/vfio/devices/{name}" for name in sysfs.names(device.path / "vfio-dev")]
    own_nodes += [f"/dev/{name}" for name in sysfs.names(device.path / "uio")]
    holders = process.holders(f"/dev/vfio/{device.group}", *own_nodes)
    return ", ".join(f"{name} (pid {pid})" for pid, name in sorted(holders.items()))


def _stacked_on(interface: str) -> list[str]:
    """The interface and every bond, bridge and VLAN above it, at any depth."""
    stack = [interface]
    for name in stack:  # The list grows while it is walked.
        folder = sysfs.path("/sys/class/net") / name
        uppers = [link.removeprefix("upper_") for link in sysfs.names(folder, "upper_*")]
        for upper in (sysfs.link_name(folder / "master"), *uppers):
            if upper and upper not in stack:
                stack.append(upper)
    return stack


def _use_of(interface: str) -> str | None:
    """The weightiest thing that this very interface does."""
    prefixes = set(_route_prefix_lengths(interface))
    if 0 in prefixes:
        return "has the default route"
    if address := _ipv4_address(interface) or _ipv6_address(interface):
        return f"has the address {address}"
    if prefixes:
        return "has a route"
    if interface == "ovs-system":  # Its addresses are on ports beside this one, not above it.
        return "is Open vSwitch"
    return None


def _table(name: str) -> Iterator[list[str]]:
    return (line.split() for line in sysfs.read(sysfs.path("/proc/net") / name).splitlines())


def _route_prefix_lengths(interface: str) -> Iterator[int]:
    for name, *_, mask, _mtu, _window, _rtt in _table("route"):
        if name == interface:
            yield int(mask, 16).bit_count()
    for destination, length, *_, name in _table("ipv6_route"):
        if name == interface and not destination.startswith(AUTOMATIC_IPV6):
            yield int(length, 16)


def _ipv4_address(interface: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        try:
            reply = fcntl.ioctl(any_socket, SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
        except OSError:
            return None
    return socket.inet_ntoa(reply[20:24])  # After the name, the address family and the port.


def _ipv6_address(interface: str) -> str | None:
    for address, *_, name in _table("if_inet6"):
        if name == interface and not address.startswith(AUTOMATIC_IPV6):
            return socket.inet_ntop(socket.AF_INET6, bytes.fromhex(address))
    return None
