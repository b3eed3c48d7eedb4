"""How large an Rx buffer to promise the NIC, which counts in whole kilobytes and fills them."""

from typing import NamedTuple

from pydrv._fast.xsk.umem import UmemArea
from pydrv.errors import UsageError
from pydrv.xsk.sizes import KB, whole_kilobytes

VLAN_SLACK = 8  # The NIC may let two tags in on top of its length limit.


class BufferSize(NamedTuple):
    kb: int  # what the NIC is told
    reach: int  # the most bytes that it can then write into one buffer


def buffer_size(umem: UmemArea, frame_limit: int) -> BufferSize:
    """The smallest size that holds the longest packet or, failing that, the largest that fits.

    A 2048-byte frame has room for 1792 bytes. 1 KB would split ordinary packets and 2 KB
    overhangs the next frame, yet is safe: the length limit stops the NIC short of the edge.
    """
    longest = frame_limit + VLAN_SLACK
    if longest <= umem.room:
        kb = -(-longest // KB)
        return BufferSize(kb, kb * KB if kb * KB <= umem.room else longest)
    if umem.room < KB:
        raise UsageError(
            f"frame_size={umem.frame_size} with headroom={umem.headroom} leaves {umem.room} bytes "
            f"for a packet, and the NIC needs {KB}: use larger frames or less headroom"
        )
    return BufferSize(umem.room // KB, whole_kilobytes(umem))
