"""Every obstacle between this user and a working port, found without changing anything."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from pydrv.chips import find_chip, identify
from pydrv.errors import Error, SetupError
from pydrv.host import aspm, checks
from pydrv.host.findings import Finding, has_problem
from pydrv.host.pci import VFIO_DRIVER, PciDevice, find_device, network_devices
from pydrv.specs import parse_software_nic
from pydrv.vfio import diagnosis


class Report(NamedTuple):
    """The result of `examine`."""

    sections: dict[str, list[Finding]]
    """The findings for each port, and then those that the ports have in common."""

    @property
    def ready(self) -> bool:
        """Whether no finding is a problem."""
        return not any(map(has_problem, self.sections.values()))


def examine(ports: Sequence[str] = ()) -> Report:
    """Examine ports that are to be used together, of any kind.

    Given none, it takes the supported ports that are on vfio-pci, or failing that all of them.
    """
    if not (ports := ports or _likely_ports()):
        return Report({"this machine": list(_without_a_nic())})
    sections = {}
    devices = set()
    # The kernel pins a UMEM anew for each socket, and counts them all against one limit.
    on_the_kernel = sum(port.strip().lower().startswith("xdp:") for port in set(ports))
    with ExitStack() as files:
        for port in ports:
            kind, _, rest = port.strip().partition(":")
            if kind.lower() == "sim":
                sections[port] = list(_software_nic(rest, files))
            elif kind.lower() == "xdp":
                sections[port] = _kernel_port(rest, on_the_kernel * checks.DEFAULT_UMEM)
            elif kind.lower() == "tap":
                sections[port] = _tap(rest)
            else:
                device = find_device(port)
                sections[device.address] = [chip := _chip(device)]
                if chip.level == "ok":  # For any other chip, nothing else is worth mending.
                    found = identify(device.vendor_id, device.device_id).examine(device)
                    sections[device.address] += found
                    sections[device.address] += diagnosis.examine(device)
                    sections[device.address] += aspm.examine(device)
                    devices.add(device)
    if devices:
        sections["memory, for a UMEM of the default size"] = [*checks.examine_memory([*devices])]
    return Report(sections)


def _likely_ports() -> list[str]:
    supported = [port for port in network_devices() if find_chip(port.vendor_id, port.device_id)]
    bound = [port for port in supported if port.driver == VFIO_DRIVER]
    return [port.address for port in bound or supported]


def _without_a_nic() -> Iterator[Finding]:
    """Nothing here is a problem, as the other kinds of port need none of it."""
    yield Finding(
        "advice",
        "chip",
        "there is no NIC that pydrv drives; sim: and xdp: ports need none",
        "$ pydrv demo",
    )
    for finding in (checks.iommu(None), *checks.examine_memory([])):
        yield finding._replace(level="advice") if finding.level == "problem" else finding


def _chip(device: PciDevice) -> Finding:
    try:
        return Finding("ok", "chip", identify(device.vendor_id, device.device_id, "it").name)
    except SetupError as error:
        fix = "".join(f"$ pydrv doctor xdp:{name}" for name in device.interfaces[:1])
        return Finding("problem", "chip", str(error), fix)


def _kernel_port(text: str, locked_bytes: int) -> list[Finding]:
    from pydrv import kernel

    return kernel.examine(text, locked_bytes)


def _tap(text: str) -> list[Finding]:
    from pydrv import tap

    return tap.examine(text)


def _software_nic(text: str, held: ExitStack) -> Iterator[Finding]:
    """Its files are opened as the port would open them, and stay open, so that a clash shows."""
    from pydrv.captures import Reader, Writer

    chip, files = parse_software_nic(text)
    yield Finding("ok", "chip", f"a software {chip.name}, which needs no set-up")
    for side, name in files.items():
        if name == "-" or Path(name).is_fifo():  # Its other end would take a trial for the run.
            continue
        try:
            if side == "tx":
                held.enter_context(Writer(name, start=False))
                yield Finding("ok", "tx file", f"{name} can be written")
                continue
            reader = held.enter_context(Reader(name))
            for _ in range(2):  # A port reads as far as this before it opens.
                reader.read()
            if reader.warning:
                yield Finding("advice", "rx file", reader.warning)
            else:
                yield Finding("ok", "rx file", f"{name} is a capture")
        except Error as error:
            yield Finding("problem", f"{side} file", str(error))
