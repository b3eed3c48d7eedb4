"""An interface's settings, in named groups: reading them, changing them and putting them back."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from socket import AF_INET6
from typing import Any, Protocol, TypeVar

from pyroute2 import NetlinkError

from pydrv.host import namespaces, sysfs
from pydrv.host.syscalls import checked, libc
from pydrv.host.topology import IFF_UP
from pydrv.kernel import ethtool
from pydrv.kernel.interface import device_of
from pydrv.lifetime import Deadline

T = TypeVar("T")
Values = dict[str, Any]
Settings = dict[str, Values]  # by group

RESTORE_TIMEOUT = 10.0
IFA_F_PERMANENT = 0x80
IFA_F_CHOSEN = 0x02 | 0x10 | 0x100 | 0x200  # nodad, home, mngtmpaddr, noprefixroute
SYS_FSOPEN, SYS_FSCONFIG, SYS_FSMOUNT = 430, 431, 432
FSCONFIG_CMD_CREATE = 6
CLOEXEC = 1
IN_SYSFS = (
    "napi_defer_hard_irqs",
    "gro_flush_timeout",
    "queues/rx-*/rps_*",
    "queues/tx-*/xps_*",
    "queues/tx-*/tx_maxrate",
)


class Located(Protocol):
    @property
    def namespace(self) -> int: ...
    @property
    def index(self) -> int: ...


def read(interface: Located, groups: Iterable[str]) -> Settings:
    """A group that the interface lacks is empty."""
    return _visit(interface, lambda visit: {group: visit.read(group) for group in groups})


def change(interface: Located, group: str, wanted: Values) -> str | None:
    """Set those of `wanted` that differ, and read them back. Returns why not, if it failed."""
    return _visit(interface, lambda visit: visit.change(group, wanted))


def restore(saved: Sequence[tuple[Located, Settings]]) -> list[str]:
    """Put settings back. Returns those that would not go back, each as a sentence.

    It goes round until nothing fails, since one setting can bar another, and the kernel refuses
    fewer channels until it has let go of the closed sockets.
    """
    deadline = Deadline(RESTORE_TIMEOUT, firm=True)
    while True:
        failures = []
        for interface, settings in saved:
            try:
                failures += _visit(interface, partial(_Visit.restore, settings=settings))
            except OSError as error:
                if error.errno != errno.ENODEV:  # Gone, and its settings with it.
                    raise
        if not failures or not deadline.remaining:
            return failures
        time.sleep(0.05)


class _Visit:
    """Works inside the interface's namespace, where its name and its sysctls are."""

    def __init__(self, resources: ExitStack, route: Any, index: int) -> None:
        self._resources, self._route, self._index = resources, route, index
        self._message = route.link("get", index=index)[0]
        self._folder: Path | None = None

    @property
    def _name(self) -> str:
        return str(self._message.get("ifname"))

    def restore(self, settings: Settings) -> list[str]:
        return [
            f"{self._name} would not take back its {group} settings ({reason}): "
            f"set {self._differing(group, values)} by hand"
            for group, values in settings.items()
            if (reason := self.change(group, values))
        ]

    def change(self, group: str, wanted: Values) -> str | None:
        if not (differing := self._differing(group, wanted)):
            return None
        try:
            self._write(group, differing)
        except OSError as error:
            return error.strerror
        return "the driver ignored it" if self._differing(group, wanted) else None

    def _differing(self, group: str, wanted: Values) -> Values:
        now = self.read(group)
        can_be_added = group in ("addresses", "speed")
        return {
            name: value
            for name, value in wanted.items()
            if now.get(name, None if can_be_added else value) != value
        }

    def read(self, group: str) -> Values:
        try:
            return self._read(group)
        except OSError:
            return {}

    def _read(self, group: str) -> Values:
        message, name = self._message, self._name
        match group:
            case "link":
                return {"mtu": message.get("mtu"), "up": message["flags"] & IFF_UP}
            case "identity":
                return {key: message.get(key) for key in ("ifname", "address", "txqlen")}
            case "addresses":  # Going down takes IPv6 addresses away.
                return {
                    f"{entry.get('address')}/{entry['prefixlen']}": flags & IFA_F_CHOSEN
                    for entry in self._route.addr("dump", index=self._index, family=AF_INET6)
                    if (flags := entry.get("IFA_FLAGS")) & IFA_F_PERMANENT
                }
            case "features":
                features = ethtool.features(name).items()
                return {key: feature.requested for key, feature in features if feature.changeable}
            case "RSS":
                return {"table": ethtool.rss_table(name)}
            case "RSS key":
                return {"key": ethtool.rss_key(name).hex()}
            case "RSS fields":
                return {flow: ethtool.hashed_fields(name, flow) for flow in ethtool.FLOW_TYPES}
            case _ if group in ethtool.BLOCKS:
                values = ethtool.read_block(name, ethtool.BLOCKS[group])
                if group == "speed" and values["autoneg"]:  # The rest is its outcome.
                    return {key: values[key] for key in ("autoneg", "advertising")}
                return values
        texts = {key: sysfs.read(file) for key, file in self._files(group).items()}
        return {key: text for key, text in texts.items() if text}

    def _write(self, group: str, values: Values) -> None:
        name = self._name
        match group:
            case "link" | "identity":
                request = dict(values)
                if "up" in request:
                    request["state"] = "up" if request.pop("up") else "down"
                self._request(self._route.link, "set", **request)
                self._message = self._route.link("get", index=self._index)[0]
            case "addresses":
                for prefix, flags in values.items():
                    address, _, length = prefix.partition("/")
                    where = {"address": address, "prefixlen": int(length)}
                    self._request(self._route.addr, "replace", IFA_FLAGS=flags, **where)
            case "features":
                ethtool.request_features(name, values)
            case "RSS":
                # A table that was written stays through later changes of channels, and the
                # default one does not. So that is tried first.
                with suppress(OSError):
                    ethtool.set_rss_table(name, [])
                if ethtool.rss_table(name) != values["table"]:
                    ethtool.set_rss_table(name, values["table"])
            case "RSS key":
                ethtool.set_rss_key(name, bytes.fromhex(values["key"]))
            case "RSS fields":
                for flow, fields in values.items():
                    ethtool.set_hashed_fields(name, flow, fields)
            case _ if group in ethtool.BLOCKS:
                ethtool.write_block(name, ethtool.BLOCKS[group], values)
            case _:
                files = self._files(group)
                for key, text in values.items():
                    sysfs.write(files[key], text)

    def _request(self, call: Callable[..., object], verb: str, **fields: Any) -> None:
        try:
            call(verb, index=self._index, **fields)
        except NetlinkError as error:
            raise OSError(error.code, os.strerror(error.code)) from None

    def _files(self, group: str) -> dict[str, Path]:
        sysctls = Path("/proc/sys/net")
        match group:
            case "IPv6":
                folder = sysctls / "ipv6/conf" / self._name
                return {key: folder / key for key in ("mtu", "accept_ra")}
            case "sysctl":
                folders = {ip: sysctls / ip / "conf" / self._name for ip in ("ipv4", "ipv6")}
                return {
                    f"{ip}.{file.name}": file
                    for ip, folder in folders.items()
                    for file in folder.glob("*")
                }
            case "interrupt":  # Their numbers change whenever the driver allocates them anew.
                device = device_of(self._message)
                numbers = sorted(map(int, sysfs.names(device / "msi_irqs"))) if device else []
                return {
                    f"affinity of vector {vector}": Path(f"/proc/irq/{number}/smp_affinity")
                    for vector, number in enumerate(numbers)
                }
        self._folder = folder = self._folder or self._find_in_sysfs()
        files = (file for pattern in IN_SYSFS for file in sorted(folder.glob(pattern)))
        return {str(file.relative_to(folder)): file for file in files}

    def _find_in_sysfs(self) -> Path:
        folder = Path("/sys/class/net", self._name)
        seen = sysfs.read(folder / "ifindex"), sysfs.read(folder / "address")
        if seen == (str(self._index), self._message.get("address")):
            return folder
        # /sys shows the namespace that mounted it. This mount is attached nowhere.
        context = checked(libc.syscall(SYS_FSOPEN, b"sysfs", CLOEXEC))
        self._resources.callback(os.close, context)
        checked(libc.syscall(SYS_FSCONFIG, context, FSCONFIG_CMD_CREATE, None, None, 0))
        root = checked(libc.syscall(SYS_FSMOUNT, context, CLOEXEC, 0))
        self._resources.callback(os.close, root)
        return Path(f"/proc/self/fd/{root}/class/net", self._name)


def _visit(interface: Located, work: Callable[[_Visit], T]) -> T:
    def call(route: Any) -> T:
        with ExitStack() as resources:
            return work(_Visit(resources, route, interface.index))

    return namespaces.netlink(interface.namespace, call)
