"""The locked-memory limit, against which every page that is mapped for DMA counts."""

import resource

from pydrv.host import process, sysfs
from pydrv.host.findings import Finding, amount

CAP_IPC_LOCK = 14
AMPLE = 1 << 30  # What the advice asks for at least, so that it need be followed only once.


def allowance() -> int | None:
    """The bytes that this process may lock, or None for any amount."""
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    # Root in a user namespace has the capability, but not where the kernel looks for it.
    real_ids = sysfs.read(sysfs.path("/proc/self/uid_map")).split()[2:] in ([], ["4294967295"])
    if hard == resource.RLIM_INFINITY or (real_ids and process.has_capability(CAP_IPC_LOCK)):
        return None
    return hard


def locked() -> int:
    """The bytes that this process has locked so far."""
    return int(process.status("VmLck") or 0) * 1024


def make_room(size: int) -> None:
    """Raise the soft limit to the hard one, as any process may, if `size` more bytes need it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if soft != resource.RLIM_INFINITY and locked() + size > soft:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))


def check(needed: int) -> Finding:
    """Whether this process may lock `needed` bytes in all."""
    allowed = allowance()
    if allowed is None or needed <= allowed:
        limit = "there is no limit" if allowed is None else f"the limit is {amount(allowed)}"
        return Finding("ok", "locked memory", f"DMA needs {amount(needed)} and {limit}")
    kib = max(AMPLE, 2 * needed) // 1024
    return Finding(
        "problem",
        "locked memory",
        f"DMA needs {amount(needed)} of locked memory ({needed} bytes) and the limit, "
        f"RLIMIT_MEMLOCK, is {amount(allowed)} ({allowed} bytes)",
        "Raise `ulimit -l` for this shell:\n"
        f"$ sudo prlimit --pid $$ --memlock={kib * 1024}\n"
        "or from the next login on:\n"
        f'$ echo "$USER - memlock {kib}" | sudo tee /etc/security/limits.d/pydrv.conf\n'
        "In a systemd unit: LimitMEMLOCK=infinity. In Docker: --ulimit memlock=-1.",
    )
