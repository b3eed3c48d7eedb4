"""Make an interface deliver what a pydrv driver would: every frame, as it was on the wire."""

from contextlib import ExitStack

from pydrv.errors import SetupError, UsageError
from pydrv.kernel.changes import Changes
from pydrv.kernel.interface import Interface
from pydrv.xsk.port import STANDARD_MTU

# Each of these alters a frame before XDP sees it.
RX_OFFLOADS = ("rx-vlan-hw-parse", "rx-vlan-stag-hw-parse", "rx-lro", "rx-gro-hw", "rx-fcs")
# A veth has no hardware to finish what its peer leaves to an offload, so checksums would arrive
# half made and tags not at all. Segmentation offload needs checksum offload and goes off with it.
PEER_TX_OFFLOADS = (
    "tx-checksum-ip-generic",
    "tx-checksum-sctp",
    "tx-vlan-hw-insert",
    "tx-vlan-stag-hw-insert",
)
# Busy polling is preferred only while the driver holds back its interrupt.
DEFERRED_INTERRUPTS = {"napi_defer_hard_irqs": 2, "gro_flush_timeout": 200_000}


def prepare(
    resources: ExitStack, interface: Interface, claim: int, queues: int, mtu: int, busy_poll: bool
) -> list[str]:
    """Change what has to change until `resources` closes. Returns what could not be, as advice."""
    name, is_veth = interface.name, interface.is_veth
    peer = interface.find_peer(resources) if is_veth else None
    changes = Changes(resources, [claim, interface.namespace, *([peer.namespace] if peer else [])])
    warnings = []

    if peer:
        changes.make(peer, "features", dict.fromkeys(PEER_TX_OFFLOADS, 0))
        # A packet arrives on the queue that it left the peer by.
        limit = peer.read("channels").get("max_tx", 1)
        changes.make(peer, "channels", {"tx_count": min(queues, limit)})
    elif is_veth:
        warnings.append(
            f"the peer of {name} is in a network namespace that this process cannot enter, so "
            "its TCP and UDP packets may arrive with unfinished checksums: run "
            "`ethtool -K PEER tx off txvlan off` there"
        )

    warnings += _use_queues(changes, interface, queues)
    changes.make(interface, "features", dict.fromkeys(RX_OFFLOADS, 0))
    if busy_poll:
        changes.make(interface, "polling", DEFERRED_INTERRUPTS)

    # The program enforces the port's limit and counts the excess. A NIC's own MTU must come down
    # as well, because its driver may refuse XDP otherwise.
    floor = interface.read("link")["mtu"] if is_veth else STANDARD_MTU
    try:
        changes.make(interface, "link", {"mtu": max(mtu, floor), "up": 1})
    except OSError as error:
        raise SetupError(
            f"{name} cannot be set up with an MTU of {max(mtu, floor)} ({error.strerror}): "
            f"`ip -d link show {name}` gives its limits"
        ) from error
    return warnings


def _use_queues(changes: Changes, interface: Interface, queues: int) -> list[str]:
    """Leave the NIC no queue to steer to but those of the port."""
    name, channels = interface.name, interface.read("channels")
    if channels.get("max_combined"):
        limit, wanted = channels["max_combined"], {"combined_count": queues}
    else:
        limit = channels.get("max_rx") or interface.describe().get("num_rx_queues")
        wanted = {"rx_count": queues, "tx_count": queues}
    if queues > limit:
        hint = f", or make it with `numrxqueues {queues} numtxqueues {queues}` at both ends"
        raise UsageError(
            f"{name} has at most {limit} queues, not {queues}: ask for fewer"
            + (hint if interface.is_veth else "")
        )
    try:
        changes.make(interface, "channels", wanted)
    except OSError as error:
        return [
            f"{name} would not change to {queues} queues ({error.strerror}): packets on its "
            f"other queues go to the kernel and count as rx_no_socket. `ethtool -x {name}` and "
            f"`ethtool -n {name}` show the rules that keep those queues in use"
        ]
    return []
