"""What stands between this process and an AF_XDP socket. `open` and `doctor` both ask here."""

import errno
import platform
import socket
from contextlib import ExitStack, suppress

from pydrv._fast.base.bpf import Filter
from pydrv.errors import UsageError
from pydrv.filters import quote
from pydrv.host import memlock, namespaces, process
from pydrv.host.findings import Finding
from pydrv.host.topology import Node, Topology
from pydrv.kernel import lifelines
from pydrv.kernel.interface import describe
from pydrv.kernel.program import Program
from pydrv.kernel.xsk import AF_XDP
from pydrv.lifetime import Deadline, hold
from pydrv.xsk.port import STANDARD_MTU

CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_NET_RAW": 13, "CAP_BPF": 39}
CAP_SYS_ADMIN = 21  # It includes CAP_BPF.
GRANT_CAPABILITIES = (
    f"Run it with sudo, or grant {' '.join(CAPABILITIES)}.\n"
    "In a systemd unit: AmbientCapabilities=. In Docker: --cap-add."
)
ARPHRD_ETHER, ARPHRD_LOOPBACK = 1, 772
VERIFIER_ERRORS = (errno.E2BIG, errno.EINVAL, errno.EACCES, errno.EFAULT, errno.ERANGE)
CLAIM_TIMEOUT = 1.0  # Long enough for a killed process to close its files.


def examine(interface: str, locked_bytes: int) -> list[Finding]:
    """What any use of `xdp:interface` needs, with UMEMs that come to `locked_bytes`."""
    capabilities = _capabilities()
    trial = [_trial()] if capabilities.level == "ok" else []
    if trial and trial[0].topic == capabilities.topic:
        capabilities = trial.pop()
    return [_interface(interface), capabilities, *trial, memlock.check(locked_bytes)]


def receiving(
    topology: Topology, node: Node, *, force: bool, filter: Filter | None = None
) -> list[Finding]:
    """Why the interface must be left as it is, which allows only sending."""
    name, found = node.name, []
    uses = [] if force else topology.uses(node)
    if uses and not filter:
        text = f"{name} is in use, and receiving would take its packets from the host: "
        fix = (
            "As it is, it can only send (gen, replay, rx=0). To take some packets and leave the "
            'host the rest, give a filter such as "udp port 9000": after the port for capture, '
            "with --filter for fwd, or as filter= in Python. For all, use another interface or, "
            f"if nobody is logged in over it, write xdp:{name},force"
        )
        found.append(Finding("problem", "in use", text + "; ".join(uses), fix))
    elif uses and filter and (lifeline := lifelines.taken(filter, topology, node)):
        text = f"the host uses {name}, and {quote(filter.expression)} would take what it needs: "
        fix = f"Narrow the filter or, if nobody is logged in over {name}, write xdp:{name},force"
        found.append(Finding("problem", "in use", text + lifeline, fix))
    members = [lower.name for lower in topology.lowers(node)]
    # A NIC with members is Hyper-V's, with a virtual function beneath it.
    if node.kind in ("bond", "team") or (members and not node.kind):
        text = f"{name} leaves receiving to its members, whose packets no socket on {name} gets"
        specs = " or ".join(f"xdp:{member},force" for member in members)
        found.append(Finding("problem", "members", text, f"Open {specs or 'another interface'}"))
    if node.has_program:
        fix = f"End the process that attached it, or:\n$ sudo ip link set {name} xdp off"
        found.append(Finding("problem", "program", f"{name} already has an XDP program", fix))
    return found


def changing(topology: Topology, node: Node) -> list[Finding]:
    """Why an interface that the host uses is not changed for a port with a filter."""
    fix = f"Ask for less or, if nobody is logged in over it, write xdp:{node.name},force"
    return [Finding("problem", "in use", "; ".join(topology.uses(node)), fix)]


def try_filter(name: str, filter: Filter) -> None:
    """Only the kernel's verifier knows what it will take."""
    try:
        with ExitStack() as resources:
            Program(resources, 1, STANDARD_MTU, gated=False, filter=filter)
    except (OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in VERIFIER_ERRORS:
            raise
        raise UsageError(
            f"the filter {quote(filter.expression)} is too complex for the XDP program of {name}: "
            "open the port with a simpler one that takes more, and pick with batch.matches()"
        ) from None


def claim(resources: ExitStack, name: str) -> list[Finding]:
    """Take a name that only one process of this network namespace can have."""
    index = socket.if_nametoindex(name)
    with socket.socket(socket.AF_UNIX) as holder:
        if Deadline(CLAIM_TIMEOUT).wait_until(lambda: _take(holder, index), 0.02):
            hold(resources, holder.detach())
            return []
    text = f"xdp:{name} is open already, in this process or another"
    fix = "Close it there. One port serves all queues, with queues=N."
    return [Finding("problem", "busy", text, fix)]


def is_receiving_port(node: Node) -> bool:
    """Whether the interface's XDP program is that of a port, in any process."""
    with namespaces.inside(node.namespace, lambda: socket.socket(socket.AF_UNIX)) as holder:
        return node.has_program and not _take(holder, node.index)


def _take(holder: socket.socket, index: int) -> bool:
    with suppress(OSError):
        holder.bind(f"\0pydrv-xdp-{index}")
        return True
    return False


def no_zero_copy(name: str, mtu: int = STANDARD_MTU) -> Finding:
    text = f"the driver of xdp:{name} has no zero-copy mode"
    other_way = "use a NIC whose driver has it (igb from Linux 6.14, ixgbe)"
    if mtu > STANDARD_MTU:
        text, other_way = f"{text} with mtu={mtu}", f"try an MTU of {STANDARD_MTU}"
    return Finding("problem", "zero-copy", text, f"Leave zero-copy out, or {other_way}.")


def refusal(error: OSError, *, jumbo: bool = False) -> Finding:
    """What the kernel means by an error of a socket or a program."""
    if error.errno == errno.EPERM:
        text = "the kernel refused: capabilities inside a user namespace do not count for BPF"
        return Finding("problem", "capabilities", text, GRANT_CAPABILITIES)
    needs = "Use --mtu 1500: more takes Linux 6.6" if jumbo else "It takes Linux 5.18"
    text, fix = {
        errno.EAFNOSUPPORT: ("this kernel has no AF_XDP", "Use one with CONFIG_XDP_SOCKETS."),
        errno.EBUSY: ("another AF_XDP socket has the queue", "`ss --xdp -p` shows whose."),
        errno.ENODEV: ("the interface has gone", "Open it again once it is back."),
    }.get(
        error.errno or 0,
        (
            f"the kernel refused ({error.strerror})",
            f"{needs} or later, and this is {platform.release()}. dmesg may say more.",
        ),
    )
    return Finding("problem", "kernel", text, fix)


def _interface(name: str) -> Finding:
    try:
        message = describe(name)
    except (OSError, ValueError):
        names = ", ".join(name for _, name in socket.if_nameindex())
        return Finding(
            "problem",
            "interface",
            f"there is no interface {name!r} in this network namespace",
            f"Use one of: {names}. A port on vfio-pci has none until `pydrv unbind`.",
        )
    if message["ifi_type"] not in (ARPHRD_ETHER, ARPHRD_LOOPBACK):
        text = f"{name} does not carry Ethernet packets"
        return Finding("problem", "interface", text, "Use an interface that does.")
    return Finding("ok", "interface", f"{name} carries Ethernet packets")


def _capabilities() -> Finding:
    missing = [name for name, bit in CAPABILITIES.items() if not process.has_capability(bit)]
    if "CAP_BPF" in missing and process.has_capability(CAP_SYS_ADMIN):
        missing.remove("CAP_BPF")
    if missing:
        text = f"this process lacks {', '.join(missing)}"
        return Finding("problem", "capabilities", text, GRANT_CAPABILITIES)
    return Finding("ok", "capabilities", f"this process has {', '.join(CAPABILITIES)}")


def _trial() -> Finding:
    """A version number would not do: distributions bring features back to older kernels."""
    try:
        with ExitStack() as resources, socket.socket(AF_XDP, socket.SOCK_RAW):
            Program(resources, 1, STANDARD_MTU, gated=False)
    except OSError as error:
        return refusal(error)
    return Finding("ok", "kernel", f"Linux {platform.release()} has AF_XDP and loads the program")
