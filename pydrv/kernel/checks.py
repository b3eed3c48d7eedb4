"""What stands between this process and an AF_XDP socket."""

import socket

from pydrv.host import memlock, process
from pydrv.host.findings import Finding

CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_NET_RAW": 13, "CAP_BPF": 39}
CAP_SYS_ADMIN = 21  # It includes CAP_BPF.
GRANT_CAPABILITIES = (
    f"Run it with sudo, or grant {' '.join(CAPABILITIES)}.\n"
    "In a systemd unit: AmbientCapabilities=. In Docker: --cap-add."
)


def examine(interface: str, locked_bytes: int) -> list[Finding]:
    """Check `xdp:interface` for sockets whose UMEMs come to `locked_bytes`, each counted anew."""
    return [_interface(interface), _capabilities(), memlock.check(locked_bytes)]


def _interface(name: str) -> Finding:
    try:
        socket.if_nametoindex(name)
    except (OSError, ValueError):
        names = ", ".join(name for _, name in socket.if_nameindex())
        return Finding(
            "problem",
            "interface",
            f"there is no interface {name!r} in this network namespace",
            f"Use one of: {names}. A port on vfio-pci has none until `pydrv unbind`.",
        )
    return Finding("ok", "interface", f"{name} exists")


def _capabilities() -> Finding:
    missing = [name for name, bit in CAPABILITIES.items() if not process.has_capability(bit)]
    if "CAP_BPF" in missing and process.has_capability(CAP_SYS_ADMIN):
        missing.remove("CAP_BPF")
    if missing:
        text = f"this process lacks {', '.join(missing)}"
        return Finding("problem", "capabilities", text, GRANT_CAPABILITIES)
    return Finding("ok", "capabilities", f"this process has {', '.join(CAPABILITIES)}")
