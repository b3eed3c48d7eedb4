"""The three ways in which testpmd can reach a port: its own driver, or AF_XDP on either of two."""

import os
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pydrv.host import syscalls
from pydrv.host.pci import PciDevice
from pydrv.kernel.xsk import AF_XDP, SOL_XDP, XDP_OPTIONS, XDP_OPTIONS_ZEROCOPY


class Attachment(NamedTuple):
    devices: Sequence[PciDevice]
    options: list[str]  # of DPDK's environment layer
    interfaces: Sequence[str] = ()  # that its AF_XDP sockets are on
    launcher: Sequence[str] = ()  # the command that runs it
    settings: str = ""


def own_driver(devices: Sequence[PciDevice]) -> Attachment:
    return Attachment(devices, [word for device in devices for word in ("-a", device.address)])


def on_kernel(devices: Sequence[PciDevice], busy_budget: int) -> Attachment:
    interfaces = [device.interfaces[0] for device in devices]
    settings = "busy polling" if busy_budget else "interrupts"
    return Attachment(devices, _af_xdp(interfaces, busy_budget), interfaces, settings=settings)


def on_pydrv(devices: Sequence[PciDevice], mtu: int) -> Attachment:
    interfaces = [f"cmp{os.getpid()}-{index}" for index in range(len(devices))]
    launcher = [sys.executable, "-P", "-m", "pydrv", "exec", f"--mtu={mtu}"]
    launcher += [f"--port={name}={port}" for name, port in zip(interfaces, devices, strict=True)]
    return Attachment(devices, _af_xdp(interfaces, 0), interfaces, [*launcher, "--"], "pydrv exec")


def _af_xdp(interfaces: Sequence[str], busy_budget: int) -> list[str]:
    return ["--no-pci"] + [
        f"--vdev=net_af_xdp{index},iface={name},busy_budget={busy_budget}"
        for index, name in enumerate(interfaces)
    ]


def zero_copy_sockets(pid: int) -> int:
    """How many a process has. testpmd cannot insist on the mode, and does not say which it got."""
    count = 0
    with ExitStack() as resources:
        resources.callback(os.close, process := syscalls.pidfd_open(pid))
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):  # Most are no sockets.
                if os.getxattr(link, "system.sockprotoname") == b"XDP\0":
                    copy = syscalls.pidfd_getfd(process, int(link.name))
                    xsk = resources.enter_context(socket.socket(AF_XDP, socket.SOCK_RAW, 0, copy))
                    count += xsk.getsockopt(SOL_XDP, XDP_OPTIONS) & XDP_OPTIONS_ZEROCOPY
    return count
