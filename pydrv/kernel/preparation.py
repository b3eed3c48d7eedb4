"""Make an interface deliver what a pydrv driver would: every packet, as it was on the wire.

Each step changes only what it must, and returns warnings about what the kernel declined.
"""

import errno
import socket
import struct
from contextlib import ExitStack

from pydrv.errors import SetupError, UsageError
from pydrv.host.topology import Node
from pydrv.kernel import checks, ethtool, settings, xsk
from pydrv.kernel.interface import Interface
from pydrv.lifetime import hold

SOL_PACKET = 263
PACKET_ADD_MEMBERSHIP = 1
PACKET_MR_PROMISC = 1

# Each of these alters a packet before XDP sees it.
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
DEFERRED_INTERRUPTS = {"napi_defer_hard_irqs": "2", "gro_flush_timeout": "200000"}


def set_up(node: Node, mtu: int) -> None:
    """With an MTU of at least `mtu`."""
    if not node.up:  # Or a router on the cable could give the host an address and a default route.
        settings.change(node, "IPv6", {"accept_ra": "0"})
    mtu = max(mtu, node.message.get("mtu"))
    if reason := settings.change(node, "link", {"mtu": mtu, "up": 1}):
        raise SetupError(
            f"{node.name} cannot be set up with an MTU of {mtu} ({reason}): "
            f"`ip -d link show {node.name}` gives its limits"
        )


def turn_off_offloads(node: Node, peer: Node | None) -> list[str]:
    warnings = []
    if left := _turn_off(node, RX_OFFLOADS):
        warnings.append(
            f"{node.name} keeps {left} on, so packets may arrive merged or without their VLAN "
            f"tags: `ethtool -k {node.name}` shows whether its driver allows otherwise"
        )
    if node.kind == "veth":
        # All that the peer sends comes here, so this takes nothing from whoever uses the peer.
        if not peer or _turn_off(peer, PEER_TX_OFFLOADS):
            warnings.append(
                f"this process cannot change the peer of {node.name}, whose TCP and UDP packets "
                "may arrive with unfinished checksums: run `ethtool -K PEER tx off txvlan off` "
                "in its network namespace"
            )
    elif node.kind:
        warnings.append(
            f"{node.name} is a virtual interface, so packets from this machine, its containers and "
            "its virtual machines may arrive with unfinished checksums: run `ethtool -K INTERFACE "
            "tx off` where they are sent, or call batch.update_checksums()"
        )
    return warnings


def _turn_off(node: Node, names: tuple[str, ...]) -> str:
    """Returns those that stay on."""

    def active() -> list[str]:
        features = Interface(node.namespace, node.index).ask(ethtool.features) or {}
        return [name for name in names if name in features and features[name].active]

    if not (on := active()):
        return ""
    settings.change(node, "features", dict.fromkeys(on, False))
    return ", ".join(active())


def defer_interrupts(node: Node) -> list[str]:
    reason = settings.change(node, "sysfs", DEFERRED_INTERRUPTS)
    if not reason and settings.read(node, ["sysfs"])["sysfs"]:
        return []
    wanted = " and ".join(f"{name} to {value}" for name, value in DEFERRED_INTERRUPTS.items())
    return [
        f"interrupts will go on running the driver of {node.name}, in spite of busy polling "
        f"({reason or 'it is not in this /sys'}): as root, set {wanted} in "
        f"/sys/class/net/{node.name}"
    ]


def listen_to_all(resources: ExitStack, node: Node) -> None:
    """Unlike the interface's promiscuous flag, a socket's membership ends with its process."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as member:
        request = struct.pack("iHH8x", node.index, PACKET_MR_PROMISC, 0)
        member.setsockopt(SOL_PACKET, PACKET_ADD_MEMBERSHIP, request)
        hold(resources, member.detach())


def queue_counts(node: Node, group: str = "channels") -> tuple[int, int]:
    """The Rx and the Tx queues at work or, for "channel limits", the most that there can be."""
    channels = settings.read(node, [group])[group]
    if not channels:
        return node.message.get("num_rx_queues"), node.message.get("num_tx_queues")
    if group == "channels":
        return channels["combined"] + channels["rx"], channels["combined"] + channels["tx"]
    return channels["combined"] or channels["rx"], channels["combined"] or channels["tx"]


def receiving_queues(node: Node) -> int:
    """How many queues a packet may arrive on."""
    most = queue_counts(node)[0]
    if not settings.read(node, ["channels"])["channels"]:  # Then some may not be at work.
        for queue in range(1, most):
            try:
                xsk.probe(Interface(node.namespace, node.index), queue, xsk.XDP_COPY)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                return queue
    return most


def first_change(node: Node, queues: int, mtu: int) -> str | None:
    """What the interface would have to do for a port, that its other users would notice."""
    has_queues, has_mtu = queue_counts(node)[1], node.message.get("mtu")
    needs = {
        "be set up": not node.up,
        f"have its MTU of {has_mtu} raised": has_mtu < mtu,
        f"have more queues than {has_queues}": has_queues < queues,
    }
    return next(filter(needs.get, needs), None)


def check_queues(node: Node, queues: int) -> None:
    limit = min(queue_counts(node, "channel limits"))
    if queues > limit:
        hint = f", or make it with `numrxqueues {queues} numtxqueues {queues}` at both ends"
        raise UsageError(
            f"{node.name} has at most {limit} queues, not {queues}: ask for fewer"
            + (hint if node.kind == "veth" else "")
        )


def provide_queues(node: Node, peer: Node | None, queues: int) -> None:
    """Before the program is attached, since most drivers then refuse a change of channels."""
    rx, tx = queue_counts(node)
    reason = None
    if node.kind == "veth":
        reason = _provide_veth_queues(node, peer, queues)
    elif min(rx, tx) < queues or (rx > queues and not _rss_table(node)):
        reason = set_channels(node, queues)
    if queues > max(min(queue_counts(node)), 1):  # A tap has none until it is opened.
        raise SetupError(
            f"{node.name} would not change to {queues} queues ({reason}): ask for fewer. "
            f"`ethtool -l {node.name}` shows how many it has"
        )


def _provide_veth_queues(node: Node, peer: Node | None, queues: int) -> str | None:
    """A packet arrives on the queue that it left the peer by, and an end with an XDP program must
    have an Rx queue for each of the other's Tx queues."""
    rx, tx = queue_counts(node)
    if peer:
        peer_rx, peer_tx = queue_counts(peer)
        most_rx, most_tx = queue_counts(peer, "channel limits")
        if peer.has_program:
            settings.change(peer, "channels", {"rx": min(max(peer_rx, queues), most_rx)})
        if checks.is_receiving_port(peer):  # It keeps the queues that it was promised.
            rx = min(max(rx, peer_tx), queue_counts(node, "channel limits")[0])
        else:
            settings.change(peer, "channels", {"tx": min(queues, most_tx)})
    return settings.change(node, "channels", {"rx": max(rx, queues), "tx": max(tx, queues)})


def set_channels(node: Node, queues: int) -> str | None:
    channels = settings.read(node, ["channels"])["channels"]
    if not channels:
        return "its driver has no channels to set"
    wanted = {"combined": queues} if channels["combined"] else {"rx": queues, "tx": queues}
    return settings.change(node, "channels", wanted)


def steer(node: Node, peer: Node | None, queues: int) -> list[str]:
    """Leave the NIC no queue to steer to but those of the port.

    This comes after attaching, at which ixgbe forgets its RSS table and virtio_net adds queues.
    """
    if peer:
        if checks.is_receiving_port(peer) or queue_counts(peer)[1] <= queues:
            return []
    elif (present := queue_counts(node)[0]) <= 1:
        return []
    elif table := _rss_table(node):
        if set(table) == set(range(queues)):
            return []
        spread = [entry % queues for entry in range(len(table))]
        if not settings.change(node, "RSS", {"table": spread}) or not set_channels(node, queues):
            return []
    elif present <= queues:
        return []
    return [
        f"{node.name} also receives on queues beyond the port's {queues}, and would not stop: "
        "those packets go to the kernel and count as rx_no_socket. Open it with as many queues "
        f"as `ethtool -l {node.name}` shows"
    ]


def _rss_table(node: Node) -> list[int]:
    return list(settings.read(node, ["RSS"])["RSS"].get("table", ()))
