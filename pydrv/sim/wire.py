"""The world outside a software NIC: cables, and packets that come and go."""

import warnings
from collections.abc import Iterable
from typing import Literal

from pydrv.captures import Block
from pydrv.errors import UsageError
from pydrv.sim.device import SENT_LIMIT, SoftwareNic
from pydrv.sim.files import take_sent

Damage = Literal["crc", "frame", "checksum"]
BAD_CRC = 1


def cable(a: object, b: object, *, flow_control: bool = True) -> None:
    """Join two ports with a cable.

    With `flow_control`, a sender pauses when a receiver in another thread has no room.
    """
    one, other = _open_nic(a), _open_nic(b)
    if one is other:
        raise UsageError(f"a cable needs two ports, not {one.name} twice: open a second one")
    for nic, far_end in (one, other), (other, one):
        if nic.peer not in (None, far_end):
            raise UsageError(f"{nic.name} already has a cable: open another port for this one")
    one.peer, other.peer = other, one
    one.wire.connect(other.wire, flow_control)
    for nic in one, other:
        if not nic.tx_file:
            nic.wire.record(0)


def unplug(port: object) -> None:
    """Take the port's link down, at both ends if it has a cable."""
    _set_unplugged(_open_nic(port), True)


def plug(port: object) -> None:
    """Bring the link up again after `unplug`."""
    _set_unplugged(_open_nic(port), False)


def inject(port: object, packets: Iterable[bytes], *, damage: Damage | None = None) -> None:
    """Make packets arrive at a port. They wait, in order, until the port has room for them.

    Like the other functions here, it takes a `sim:` port or its `SoftwareNic`. Packets under 60
    bytes are padded with zeros. `damage` is "crc" for a CRC error that the NIC counts, "frame" for
    the receive-error bit in the descriptor, or "checksum" for the descriptor's bit for a bad TCP or
    UDP checksum.
    """
    nic = _open_nic(port)
    nic.tell("look")
    nic.wire.inject(_block(packets), _damage_bits(nic, damage))
    nic.engine.wake()
    nic.tell("look")


def offer(port: object, packets: Iterable[bytes], *, damage: Damage | None = None) -> None:
    """Like `inject`, but as on a real wire: each packet is received now, or dropped and counted."""
    nic = _open_nic(port)
    nic.tell("look")
    nic.wire.offer(_block(packets), _damage_bits(nic, damage))
    nic.tell("look")


def repeat(port: object, packets: Iterable[bytes], count: int | None = None) -> None:
    """Inject `packets` over and over, `count` in all or for ever. An empty list stops that."""
    if count is not None and count < 0:
        raise UsageError(f"count={count} is negative: give a number of packets, or None for no end")
    nic = _open_nic(port)
    nic.wire.repeat(_block(packets), count)
    nic.engine.wake()


def drain(port: object) -> list[bytes]:
    """Return what a port with no cable and no `tx=` file has sent since the last call."""
    nic = _nic(port)
    if nic.tx_file:
        return []
    unrecorded = nic.engine.totals()["unrecorded"]
    if lost := unrecorded - nic.reported_unrecorded:
        nic.reported_unrecorded = unrecorded
        warnings.warn(
            f"{nic.name} keeps {SENT_LIMIT >> 20} MiB of what it sends, so the last {lost:,} "
            "packets were only counted. Drain more often, or open it with tx=FILE.",
            RuntimeWarning,
            stacklevel=2,
        )
    return take_sent(nic.wire).packets()


def discard(port: object) -> None:
    """Stop keeping packets for `drain`. What the port sends is then only counted."""
    nic = _open_nic(port)
    if not nic.tx_file:
        nic.wire.record(0)


def _nic(port: object) -> SoftwareNic:
    nic = getattr(port, "device", port)
    if not isinstance(nic, SoftwareNic):
        raise UsageError(
            f'{port!r} is not a software NIC: give a port like pydrv.open("sim:82599")'
        )
    return nic


def _open_nic(port: object) -> SoftwareNic:
    nic = _nic(port)
    nic.check_open()
    return nic


def _set_unplugged(nic: SoftwareNic, unplugged: bool) -> None:
    for end in filter(None, (nic, nic.peer)):
        end.faults.unplugged = unplugged


def _block(packets: Iterable[bytes]) -> Block:
    advice = "give a list of packets, each as bytes"
    if isinstance(packets, bytes | bytearray | memoryview | str):
        raise UsageError(f"{advice}, even for one packet")
    try:
        return Block.of([each if type(each) is bytes else _as_bytes(each) for each in packets])
    except TypeError as error:
        raise UsageError(f"{advice} ({error})") from None


def _as_bytes(packet: bytes) -> bytes:
    """bytes() alone would turn a number into that many zeros."""
    return bytes(packet) if hasattr(packet, "__bytes__") else memoryview(packet).tobytes()


def _damage_bits(nic: SoftwareNic, damage: Damage | None) -> int:
    bits = {
        None: 0,
        "crc": BAD_CRC,
        "frame": nic.mac.frame_error,
        "checksum": nic.mac.checksum_error,
    }
    if damage not in bits:
        raise UsageError(f'damage={damage!r} is unknown: use "crc", "frame" or "checksum"')
    return bits[damage]
