"""Moving ports between their kernel driver and vfio-pci: all of them, or none."""

import os
import pwd
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pydrv.errors import SetupError, UsageError
from pydrv.host import aspm, checks, functions, process, sysfs, usage
from pydrv.host.findings import Finding, NotReady, has_problem
from pydrv.host.pci import DEVICES, VFIO_DRIVER, PciDevice
from pydrv.lifetime import Deadline, unkillable

DRIVERS = "/sys/bus/pci/drivers"
PROBE = "/sys/bus/pci/drivers_probe"
MODPROBE_TIMEOUT = 60
RELEASE_TIMEOUT = 10
# What a port may be on in place of its own kernel driver.
STAND_INS = (None, VFIO_DRIVER, "pci-stub", "uio_pci_generic", "igb_uio")


class Step(NamedTuple):
    """One change to the machine, and the shell command that would make it."""

    command: str
    run: Callable[[], object]


def bind(
    devices: Sequence[PciDevice],
    *,
    force: bool = False,
    user: str | None = None,
    dry_run: bool = False,
) -> list[str]:
    """Bind ports to vfio-pci, let `user` open them, and return the steps as shell commands.

    A port that something depends on is refused unless `force` is set. One that has virtual
    functions is refused even then: the kernel would wait, deaf to any signal, for their users.
    """
    devices = sorted(set(devices))
    owner = None if user is None else _user_id(user)
    moving = [device for device in devices if device.driver != VFIO_DRIVER]
    _refuse_if_unsafe("bind", devices, moving, force=force, need_iommu=True)
    steps = []
    if not sysfs.path(f"{DRIVERS}/{VFIO_DRIVER}").exists():
        steps.append(_load(VFIO_DRIVER))
    # Before vfio-pci has the port, since it saves the configuration and later puts it back.
    steps += [Step(*remedy) for remedy in map(aspm.remedy, devices) if remedy]
    for device in moving:
        steps += _move(device, VFIO_DRIVER)
    if owner is not None:
        steps += [_chown(group, owner) for group in dict.fromkeys(d.group for d in devices)]
    return _carry_out(steps, devices, dry_run)


def unbind(
    devices: Sequence[PciDevice], *, force: bool = False, dry_run: bool = False
) -> list[str]:
    """Give ports back to their kernel driver. Returns what it took, as shell commands.

    A port that a process has open is refused. With `force` the kernel asks that process to
    let go, which it has ten seconds to do.
    """
    devices = sorted(set(devices))
    moving = [device for device in devices if device.driver in STAND_INS]
    _refuse_if_unsafe("unbind", devices, moving, force=force)
    for device in moving:
        if not dry_run and device.driver == VFIO_DRIVER and (uses := usage.uses(device)):
            _evict(device, uses[0])
    steps = []
    for device in moving:
        driver = _kernel_driver(device)
        if driver and not sysfs.path(f"{DRIVERS}/{driver}").exists():
            steps.append(_load(driver))
        # Without a name it may be built into the kernel, which then finds it by itself.
        steps += _move(device, driver, probe=not driver)
    return _carry_out(steps, devices, dry_run)


def _evict(device: PciDevice, use: str) -> None:
    """The write blocks, deaf to any signal, until the holder lets go. So a child makes it."""
    _require_root()
    with open(sysfs.path(f"{DRIVERS}/{VFIO_DRIVER}/unbind"), "w") as file:
        child = subprocess.Popen(["echo", device.address], stdout=file, stderr=subprocess.DEVNULL)
    try:
        child.wait(RELEASE_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise SetupError(
            f"{device} was asked for {RELEASE_TIMEOUT} s ago and is still {use}. "
            f"Stop that, then run `pydrv unbind {device}` again."
        ) from None


@contextmanager
def restoring(devices: Sequence[PciDevice], *, force: bool = False) -> Iterator[None]:
    """Borrow ports, to bind and unbind at will.

    Entering applies the rules of `bind`. Leaving, by any way, puts back each port's driver,
    its owner, its MTU and whether it was up.
    """
    devices = sorted(set(devices))
    _refuse_if_unsafe("rebind", devices, devices, force=force, need_iommu=True)
    _require_root()
    states = [_State.of(device) for device in devices]
    try:
        yield
    finally:
        _restore(states)


def _refuse_if_unsafe(
    verb: str,
    devices: list[PciDevice],
    moving: list[PciDevice],
    *,
    force: bool,
    need_iommu: bool = False,
) -> None:
    for device in devices:
        if not device.is_network:
            raise UsageError(
                f"{device} is not a network port, so nothing was changed. "
                "`pydrv list` shows the ports."
            )
    findings = [checks.iommu(device) for device in devices if need_iommu]
    for device in moving:
        if device.functions:
            findings += functions.examine_parent(device)
        elif not force and (uses := usage.uses(device)):
            fix = f"Free it first or, to {verb} it all the same, add --force."
            text = f"{device} is in use: {'; '.join(uses)}"
            findings.append(Finding("problem", "in use", text, fix))
    if has_problem(findings):
        names = " and ".join(map(str, devices))
        raise NotReady(f"{names}, so nothing was changed", dict.fromkeys(findings), verb=verb)


def _require_root() -> None:
    if not os.access(sysfs.path(PROBE), os.W_OK):
        raise SetupError(
            "changing a port's driver needs root and a writable /sys, so nothing was changed. "
            f"Run it again as: {process.pydrv_as_root()} ..."
        )


def _user_id(user: str) -> int:
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        raise UsageError(f"there is no user {user!r}: give a login name or a user id") from None


def _move(device: PciDevice, driver: str | None, *, probe: bool = False) -> list[Step]:
    """The steps that leave `device` with `driver`, or with none."""
    override = f"{DEVICES}/{device}/driver_override"
    # vfio-pci lists no device ids. The override lets it match this one device.
    steps = [_write(override, driver or "")]
    if device.driver:
        steps.append(_write(f"{DRIVERS}/{device.driver}/unbind", device.address))
    if driver:
        steps.append(_attach(device, driver))
    if probe:
        steps.append(_write(PROBE, device.address))
    return [*steps, _write(override, _override(device))]


def _override(device: PciDevice) -> str:
    """The driver that somebody has chosen for the device, as driverctl does."""
    return sysfs.read(device.path / "driver_override").removeprefix("(null)")


def _write(file: str, text: str) -> Step:
    command = f"echo {shlex.quote(text)} > {shlex.quote(file)}"
    return Step(command, lambda: sysfs.write(sysfs.path(file), text))


def _attach(device: PciDevice, driver: str) -> Step:
    # A driver that has just been loaded takes its devices by itself.
    step = _write(f"{DRIVERS}/{driver}/bind", device.address)
    return Step(step.command, lambda: device.driver == driver or step.run())


def _chown(group: int | None, owner: int) -> Step:
    node = f"/dev/vfio/{group}"
    return Step(f"chown {owner} {node}", lambda: os.chown(sysfs.path(node), owner, -1))


def _load(module: str) -> Step:
    return Step(f"modprobe {shlex.quote(module)}", lambda: _modprobe(module))


def _modprobe(*arguments: str) -> str:
    # An ordinary user's PATH often lacks the sbin folders.
    search = {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    try:
        done = subprocess.run(
            ["modprobe", *arguments],
            env=search,
            capture_output=True,
            text=True,
            timeout=MODPROBE_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(0, f"no answer in {MODPROBE_TIMEOUT} s") from None
    if done.returncode:
        raise OSError(0, done.stderr.strip())
    return done.stdout


def _kernel_driver(device: PciDevice) -> str | None:
    """The module that claims the device's ids. Asking by name keeps vfio-pci from winning."""
    try:
        modules = _modprobe("--resolve-alias", sysfs.read(device.path / "modalias")).split()
    except OSError:
        return None
    # A module's driver may have another name, which shows once the module is loaded.
    for module in modules:
        drivers = sysfs.names(sysfs.path(f"/sys/module/{module}/drivers"), "pci:*")
        return drivers[0].removeprefix("pci:") if drivers else module
    return None


def _carry_out(steps: list[Step], devices: list[PciDevice], dry_run: bool) -> list[str]:
    if steps and not dry_run:
        _require_root()
        states = [_State.of(device) for device in devices]
        with ExitStack() as on_failure:
            on_failure.callback(_restore, states)
            _run(steps, "Every port has its driver back.")
            on_failure.pop_all()
    return [step.command for step in steps]


def _run(steps: list[Step], outcome: str) -> None:
    for step in steps:
        try:
            step.run()
        except OSError as error:
            raise SetupError(
                f"`{step.command}` failed: {error.strerror}. {outcome} "
                "`sudo dmesg | tail` may say why."
            ) from None


class _State(NamedTuple):
    """What a port loses when it changes driver, as far as sysfs can put it back."""

    device: PciDevice
    driver: str | None
    override: str
    owner: int | None
    settings: dict[str, str]

    @classmethod
    def of(cls, device: PciDevice) -> "_State":
        node = sysfs.path(f"/dev/vfio/{device.group}")
        settings = {
            setting: sysfs.read(sysfs.path(f"/sys/class/net/{interface}/{setting}"))
            for interface in device.interfaces[:1]
            for setting in ("mtu", "flags")
        }
        owner = node.stat().st_uid if node.exists() else None
        return cls(device, device.driver, _override(device), owner, settings)

    def restore(self) -> None:
        device = self.device
        outcome = f"{device} could not be put back as it was, on {self.driver or 'no driver'}."
        if device.driver != self.driver:
            _wait_until_closed(device, outcome)
            _run(_move(device, self.driver), outcome)
        steps = [_write(f"{DEVICES}/{device}/driver_override", self.override)]
        now = self.of(device)
        if self.owner is not None and now.owner not in (None, self.owner):
            steps.append(_chown(device.group, self.owner))
        steps += [
            _write(f"/sys/class/net/{interface}/{setting}", value)
            for interface in device.interfaces[:1]
            for setting, value in self.settings.items()
            if value != now.settings.get(setting)
        ]
        _run(steps, outcome)


def _wait_until_closed(device: PciDevice, outcome: str) -> None:
    """Unbinding a port that is open would block in the kernel, deaf to any signal."""
    deadline = Deadline(RELEASE_TIMEOUT, firm=True)
    while device.driver == VFIO_DRIVER and (uses := usage.uses(device)):
        if not deadline.remaining:
            raise SetupError(f"{outcome} It is {uses[0]}: stop that, then `pydrv unbind {device}`.")
        time.sleep(0.05)


@unkillable  # A second Ctrl-C would leave a port with no driver.
def _restore(states: list[_State]) -> None:
    with ExitStack() as each:  # Every port is tried, whichever fails.
        for state in reversed(states):  # They run in address order, as eth0, eth1... were named.
            each.callback(state.restore)
