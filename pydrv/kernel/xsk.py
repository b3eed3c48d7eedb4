"""An AF_XDP socket as the kernel presents it (linux/if_xdp.h)."""

import ctypes
import errno
import mmap
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pydrv._fast.base.memory import Memory
from pydrv._fast.xsk.ring import ADDRESS, XDP_DESC, Ring, Rings
from pydrv.host import memlock
from pydrv.host.syscalls import checked, libc
from pydrv.kernel.interface import Interface
from pydrv.lifetime import Deadline, withhold
from pydrv.xsk.reports import Statistics
from pydrv.xsk.sizes import RingSizes

AF_XDP = 44
SOL_XDP = 283
XDP_MMAP_OFFSETS = 1
XDP_RX_RING = 2
XDP_TX_RING = 3
XDP_UMEM_REG = 4
XDP_UMEM_FILL_RING = 5
XDP_UMEM_COMPLETION_RING = 6
XDP_STATISTICS = 7
XDP_OPTIONS = 8
XDP_MAX_TX_SKB_BUDGET = 9
XDP_COPY = 2
XDP_ZEROCOPY = 4
XDP_USE_NEED_WAKEUP = 8
XDP_USE_SG = 16
XDP_UMEM_UNALIGNED_CHUNK_FLAG = 1
XDP_OPTIONS_ZEROCOPY = 1
XDP_PGOFF_RX_RING = 0
XDP_PGOFF_TX_RING = 0x80000000
XDP_UMEM_PGOFF_FILL_RING = 0x100000000
XDP_UMEM_PGOFF_COMPLETION_RING = 0x180000000
SO_BUSY_POLL = 46
SO_PREFER_BUSY_POLL = 69
SO_BUSY_POLL_BUDGET = 70

# In the order of struct xdp_mmap_offsets: the option that makes a ring, its place, its entries.
RINGS = {
    "rx": (XDP_RX_RING, XDP_PGOFF_RX_RING, XDP_DESC),
    "tx": (XDP_TX_RING, XDP_PGOFF_TX_RING, XDP_DESC),
    "fill": (XDP_UMEM_FILL_RING, XDP_UMEM_PGOFF_FILL_RING, ADDRESS),
    "completion": (XDP_UMEM_COMPLETION_RING, XDP_UMEM_PGOFF_COMPLETION_RING, ADDRESS),
}
BUSY_POLL_MICROSECONDS = 20
RELEASE_TIMEOUT = 10.0
PROBE_FRAME_SIZE = 4096  # Not a page: mlx5 refuses frames of 64 KiB.


class XdpSocket:
    """Call register(), make_rings() and bind(), in that order. It closes with `resources`."""

    def __init__(self, resources: ExitStack, interface: Interface) -> None:
        self._resources = resources
        self._ifindex = interface.index
        self._socket = interface.inside(lambda: socket.socket(AF_XDP, socket.SOCK_RAW))
        self.fd = resources.enter_context(withhold(self._socket)).fileno()

    def fileno(self) -> int:
        """-1 once it is closed."""
        return self._socket.fileno()

    def register(
        self, memory: Memory, size: int, frame_size: int, headroom: int = 0, unaligned: bool = False
    ) -> None:
        """Pin the UMEM. Each socket registers it anew: sockets that shared one registration
        would have to share one mode, which two different interfaces may not allow."""
        flags = XDP_UMEM_UNALIGNED_CHUNK_FLAG if unaligned else 0
        request = struct.pack("QQIIII", memory.address, size, frame_size, headroom, flags, 0)
        memlock.make_room(memlock.allowance() or size)  # The limit is on all the user's sockets.
        retry(lambda: self._socket.setsockopt(SOL_XDP, XDP_UMEM_REG, request), errno.ENOBUFS, 1.0)

    def make_rings(self, sizes: RingSizes) -> Rings:
        for name, (option, _, dtype) in RINGS.items():
            size = getattr(sizes, name)
            if size or dtype == ADDRESS:  # The kernel wants these two even of a one-way socket.
                self._socket.setsockopt(SOL_XDP, option, size or 1)
        with suppress(OSError):  # Without this option, copy mode sends 32 packets a call.
            self._socket.setsockopt(SOL_XDP, XDP_MAX_TX_SKB_BUDGET, sizes.tx)
        return map_rings(self._resources, self._socket, sizes)

    def bind(self, queue: int, flags: int) -> None:
        address = struct.pack("HHIII", AF_XDP, flags, self._ifindex, queue, 0)
        retry(lambda: checked(libc.bind(self.fd, address, len(address))), errno.EBUSY)

    def prefer_busy_polling(self, budget: int) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, SO_PREFER_BUSY_POLL, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, BUSY_POLL_MICROSECONDS)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL_BUDGET, budget)

    @property
    def zero_copy(self) -> bool:
        return bool(self._socket.getsockopt(SOL_XDP, XDP_OPTIONS) & XDP_OPTIONS_ZEROCOPY)

    def statistics(self) -> Statistics:
        answer = self._socket.getsockopt(SOL_XDP, XDP_STATISTICS, 48)
        return Statistics(*struct.unpack("6Q", answer))


def map_rings(resources: ExitStack, xsk: socket.socket, sizes: RingSizes) -> Rings:
    """The rings that a socket has been given. They let go of it when `resources` closes."""
    layouts = struct.iter_unpack("4Q", xsk.getsockopt(SOL_XDP, XDP_MMAP_OFFSETS, 128))
    rings = {}
    for (name, (_, place, dtype)), layout in zip(RINGS.items(), layouts, strict=True):
        if not (size := getattr(sizes, name)):
            rings[name] = Ring.allocate(0, dtype)
            continue
        producer, consumer, entries, flags = layout
        memory = Memory(entries + size * dtype.itemsize, mmap.MAP_SHARED, xsk.fileno(), place)
        resources.callback(_keep_a_copy, memory)
        rings[name] = Ring(
            memory, size, dtype, producer=producer, consumer=consumer, entries=entries, flags=flags
        )
    return Rings(**rings)


def probe(interface: Interface, queue: int, flags: int) -> bool:
    """Bind a socket of one page as soon as the queue is free. Returns whether it is zero-copy."""
    with ExitStack() as resources:
        xsk = XdpSocket(resources, interface)
        xsk.register(Memory(mmap.PAGESIZE), mmap.PAGESIZE, PROBE_FRAME_SIZE)
        xsk.make_rings(RingSizes(fill=0, rx=0, tx=1, completion=0))
        xsk.bind(queue, flags)
        return xsk.zero_copy


def has_multi_buffer() -> bool:
    """Linux 6.6 has it. The kernel checks a bind's flags before it looks for the interface."""
    with socket.socket(AF_XDP, socket.SOCK_RAW) as trial:
        nowhere = struct.pack("HHIII", AF_XDP, XDP_USE_SG, 0, 0, 0)
        libc.bind(trial.fileno(), nowhere, len(nowhere))
        return ctypes.get_errno() != errno.EINVAL


def _keep_a_copy(memory: Memory) -> None:
    """A mapped ring holds its socket open, yet what it held is still wanted after closing."""
    contents = ctypes.string_at(memory.address, memory.size)
    memory.detach()
    ctypes.memmove(memory.address, contents, memory.size)


def retry(call: Callable[[], object], code: int, timeout: float = RELEASE_TIMEOUT) -> None:
    """The kernel frees a closed socket's queue and locked memory a little later, in a worker."""
    deadline = Deadline(timeout, firm=True)
    while True:
        try:
            call()
            return
        except OSError as error:
            if error.errno != code or not deadline.remaining:
                raise
        time.sleep(0.002)
