"""pydrv's answer to each call that is caught. The methods have the calls' names.

Each returns the call's result, or None to leave the call to the kernel. OSError gives the program
its errno. pydrv's own errors are refusals: they are printed, and the call fails with EOPNOTSUPP.
"""

import ctypes
import errno
import os
import signal
import socket as net
import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import astuple
from mmap import PAGESIZE

from pydrv._fast.relay.umem import umem_over
from pydrv.errors import Error, UsageError
from pydrv.exec import sharing
from pydrv.exec.binding import Binding, Manner
from pydrv.exec.interface import Interface
from pydrv.exec.seccomp import SOCKADDR_XDP, SOCKET_FDS, Call, as_int
from pydrv.exec.sockets import ProgramSocket, Registration, Sockets
from pydrv.host.namespaces import OWN_NAMESPACE
from pydrv.host.syscalls import checked, libc
from pydrv.kernel import xsk
from pydrv.kernel.checks import CAPABILITIES
from pydrv.kernel.program import BPF_MAP_TYPE_XSKMAP, BPF_MAP_UPDATE_ELEM, SYS_BPF
from pydrv.xsk.sizes import RingSizes

XDP_SHARED_UMEM = 1
UMEM_REG = struct.Struct("QQIIII")  # address, size, chunk, headroom, flags, Tx metadata
SHORTEST_UMEM_REG = OLD_STATISTICS = 24  # bytes
TX_SW_CSUM, TX_METADATA_LEN = 2, 4
MAP_UPDATE = struct.Struct("IQQQ")  # map, key, value, flags
IFREQ = struct.Struct("16sQ")
ETHTOOL_GRXRINGS, ETHTOOL_GCHANNELS = 0x2D, 0x3C
RING_OPTIONS = {option: name for name, (option, _, _) in xsk.RINGS.items()}
LOOPBACK = 1  # its index
RELEASE_TIMEOUT = 2.0  # The kernel frees the queue of a closed socket a little later.


class Calls:
    """`refresh` brings the interfaces' filters and the sockets up to date."""

    def __init__(
        self,
        interfaces: list[Interface],
        manners: Mapping[tuple[Interface, int], Manner],
        sockets: Sockets,
        refresh: Callable[[], object],
        warn: Callable[[str], object],
    ) -> None:
        self._interfaces = {interface.index: interface for interface in interfaces}
        self._manners, self._sockets, self._refresh, self._warn = manners, sockets, refresh, warn

    def serve(self, call: Call) -> None:
        result: int | None = -errno.EOPNOTSUPP
        try:
            result = getattr(self, call.name or "_foreign")(call, *call.arguments)
        except OSError as error:
            result = -(error.errno or errno.EIO)
        except Error as error:
            self._warn(str(error))
        except Exception as error:  # Whatever the program has passed, pydrv goes on.
            self._warn(f"could not answer the program's {call.name}(): {error!r}")
        finally:
            call.answer(result)

    def _foreign(self, call: Call, *_: int) -> None:
        name = call.field("status", "Name")
        os.kill(call.process, signal.SIGKILL)
        raise UsageError(f"{name} is a 32-bit program, which is not supported: use a 64-bit build")

    def socket(self, call: Call, _: int, kind: int, protocol: int, *rest: int) -> int | None:
        """Make it for the program, so as to choose its number."""
        may = int(call.field("status", "CapEff"), 16) >> CAPABILITIES["CAP_NET_RAW"] & 1
        free = (fd for fd in SOCKET_FDS if not os.path.lexists(call.proc / "fd" / str(fd)))
        if may and _is_beside_us(call) and (number := next(free, None)):
            with suppress(OSError), ExitStack() as resources:  # The kernel will say the same.
                ours = checked(libc.socket(xsk.AF_XDP, as_int(kind), as_int(protocol)))
                resources.callback(os.close, ours)
                self._sockets.reused((call.process, number))
                return call.give(ours, number=number, close_on_exec=bool(kind & net.SOCK_CLOEXEC))
        return None

    def close(self, call: Call, fd: int, *_: int) -> None:
        self._sockets.closing(call, as_int(fd))

    def setsockopt(self, call: Call, fd: int, _: int, *arguments: int) -> int | None:
        option, value, length = as_int(arguments[0]), arguments[1], as_int(arguments[2])
        if not (known := self._sockets.meet(call, as_int(fd))):
            return None
        if option == xsk.XDP_UMEM_REG:
            self._register(call, known, value, length)
            return None
        if length < 4:
            raise OSError(errno.EINVAL, "too short")
        known.real.setsockopt(xsk.SOL_XDP, option, number := call.read(value, 4))
        if option in RING_OPTIONS:
            known.sizes[RING_OPTIONS[option]] = struct.unpack("I", number)[0]
        return 0

    def _register(self, call: Call, known: ProgramSocket, value: int, length: int) -> None:
        """Map the UMEM. The kernel then checks and pins it, which only the program can ask for."""
        try:
            known.real.setsockopt(xsk.SOL_XDP, xsk.XDP_UMEM_REG, bytes(UMEM_REG.size))
        except OSError as error:  # An empty one is always refused, but the reason is telling.
            if error.errno == errno.EBUSY:
                raise
        known.umem = None
        if length < SHORTEST_UMEM_REG:
            return
        request = call.read(value, min(length, UMEM_REG.size)).ljust(UMEM_REG.size, b"\0")
        address, size, frame_size, headroom, flags, _ = UMEM_REG.unpack(request)
        if flags & (TX_SW_CSUM | TX_METADATA_LEN):
            raise UsageError(
                "Tx metadata and software checksums are not supported: "
                "have the program register its UMEM without them"
            )
        if address % PAGESIZE or not (pieces := sharing.find_pieces(call, address, size)):
            return
        if all(piece.is_shared for piece in pieces):
            memory = sharing.map_shared(pieces, address, size)
            unaligned = bool(flags & xsk.XDP_UMEM_UNALIGNED_CHUNK_FLAG)
            known.umem = Registration(memory, size, frame_size, headroom, unaligned)
        else:
            sharing.make_shared(call, pieces)

    def getsockopt(self, call: Call, fd: int, _: int, *arguments: int) -> int | None:
        option, value, length_at = as_int(arguments[0]), *arguments[1:3]
        if not (known := self._sockets.find(call, as_int(fd))) or not known.binding:
            return None
        [length] = struct.unpack("i", call.read(length_at, 4))
        if length <= 0:
            raise OSError(errno.EINVAL, "too short")
        answer = known.real.getsockopt(xsk.SOL_XDP, option, min(length, 256))
        if option == xsk.XDP_STATISTICS:
            counts = known.binding.statistics()
            dropped = counts.rx_dropped + counts.rx_ring_full * (len(answer) == OLD_STATISTICS)
            answer = struct.pack("6Q", dropped, *astuple(counts)[1:])[: len(answer)]
        elif option == xsk.XDP_OPTIONS:
            answer = struct.pack("I", 0 if known.flags & xsk.XDP_COPY else xsk.XDP_OPTIONS_ZEROCOPY)
        call.write(value, answer)
        call.write(length_at, struct.pack("i", len(answer)))
        return 0

    def bind(self, call: Call, fd: int, address: int, *_: int) -> int | None:
        """Start a queue on the socket's rings, and give the program a stand-in for the socket."""
        fd = as_int(fd)
        if self._sockets.find(call, fd):
            self._sockets.sweep()  # The queue's last holder may have been killed, or this one.
        if not (known := self._sockets.find(call, fd)):
            return None
        family, flags, index, queue, owner_fd = SOCKADDR_XDP.unpack(
            call.read(address, SOCKADDR_XDP.size)
        )
        if known.binding:
            raise OSError(errno.EBUSY, "it is bound")
        if not (interface := self._interface_to_bind(call, index, queue)):
            return None
        owner = self._sockets.find(call, owner_fd) if flags & XDP_SHARED_UMEM else known
        if owner is None:
            raise OSError(errno.EBADF, "the UMEM's owner is no AF_XDP socket")

        # A tap has no zero-copy mode. Where the kernel would refuse the flag anyway, it stays.
        mode = flags if flags & (xsk.XDP_COPY | XDP_SHARED_UMEM) else flags & ~xsk.XDP_ZEROCOPY
        request = SOCKADDR_XDP.pack(family, mode, index, queue, owner.real.fileno())
        bind = known.real.fileno(), request, len(request)
        xsk.retry(lambda: checked(libc.bind(*bind)), errno.EBUSY, RELEASE_TIMEOUT)
        known.umem, known.flags = owner.umem, flags if owner is known else owner.flags
        self._start(call, fd, known, interface, queue)
        return 0

    def _interface_to_bind(self, call: Call, index: int, queue: int) -> Interface | None:
        if index == LOOPBACK:  # xdp-tools binds there to learn what the kernel can do.
            self._warn("the program has bound a socket to lo, which pydrv leaves to the kernel")
            return None
        if not _is_beside_us(call):
            raise UsageError(
                "the program binds a socket in another network namespace: start pydrv exec there"
            )
        if not (interface := self._interfaces.get(index)):
            try:
                name = net.if_indextoname(index)
            except (OSError, OverflowError):
                return None
            raise UsageError(
                f"the program binds a socket to {name}, which is no --port, and its kicks would "
                "be swallowed: add --port NAME=PORT, and have the program use NAME"
            )
        if queue >= interface.queues:
            self._warn(f"{interface.name} has no queue {queue}: use --queues {queue + 1}")
            raise OSError(errno.EINVAL, "no such queue")
        if any((at.interface, at.queue) == (interface, queue) for at in self._sockets.bindings()):
            self._warn(
                f"queue {queue} of {interface.name} already has a socket, and pydrv could not tell "
                "which of two the filter chose: use one socket per queue"
            )
            raise OSError(errno.EBUSY, "the queue is taken")
        return interface

    def _start(
        self, call: Call, fd: int, known: ProgramSocket, interface: Interface, queue: int
    ) -> None:
        if known.umem is None:
            raise UsageError("the program changed its UMEM while registering it: mend the program")
        self._refresh()
        with ExitStack() as undo:
            rings = xsk.map_rings(undo, known.real, RingSizes(**known.sizes))
            binding = Binding(
                undo, interface, queue, umem_over(*known.umem), rings,
                chains=bool(known.flags & xsk.XDP_USE_SG), manner=self._manners[interface, queue],
            )  # fmt: skip
            status = int(call.field(f"fdinfo/{fd}", "flags"), 8)
            binding.stand_in.setblocking(not status & os.O_NONBLOCK)
            known.inodes.add(os.fstat(binding.stand_in.fileno()).st_ino)
            call.give(binding.stand_in.fileno(), number=fd, close_on_exec=status & os.O_CLOEXEC > 0)
            known.resources.push(undo.pop_all())
        known.binding = binding
        known.follow()

    def bpf(self, call: Call, _: int, attributes: int, length: int, *rest: int) -> int | None:
        """Where the program enters a socket in an XSKMAP, enter the socket's decoy."""
        try:
            request = call.read(attributes, max(min(as_int(length), MAP_UPDATE.size), 1))
            map_fd, key, value, flags = MAP_UPDATE.unpack(request.ljust(MAP_UPDATE.size, b"\0"))
            if call.field(f"fdinfo/{map_fd}", "map_type") != str(BPF_MAP_TYPE_XSKMAP):
                return None
        except OSError:  # The kernel knows best what is wrong.
            return None
        if not (known := self._sockets.find(call, *struct.unpack("i", call.read(value, 4)))):
            return None
        self._refresh()
        if known.binding and known.binding.cannot_tell_verdicts_apart:
            raise OSError(errno.EOPNOTSUPP, "the filter has been refused")
        our_key = ctypes.create_string_buffer(call.read(key, 4))
        decoy = ctypes.c_int(known.make_decoy().fileno())
        with call.borrow(map_fd) as ours:
            request = MAP_UPDATE.pack(ours, *map(ctypes.addressof, (our_key, decoy)), flags)
            checked(libc.syscall(SYS_BPF, BPF_MAP_UPDATE_ELEM, request, len(request)))
        known.follow()
        return 0

    def ioctl(self, call: Call, _: int, __: int, request: int, *rest: int) -> int | None:
        """Say how many queues an interface has. Suricata starts no thread unless it is told."""
        try:
            name, data = IFREQ.unpack(call.read(request, IFREQ.size))
            interface = self._interfaces.get(net.if_nametoindex(name.partition(b"\0")[0]))
            [command] = struct.unpack("I", call.read(data, 4))
        except OSError:
            return None
        if not interface or not _is_beside_us(call):
            return None
        queues = interface.queues
        if command == ETHTOOL_GRXRINGS:
            call.write(data, struct.pack("IIQ", command, 0, queues))
        elif command == ETHTOOL_GCHANNELS:  # The most and the present: Rx, Tx, other, combined.
            call.write(data, struct.pack("9I", command, *[0, 0, 0, queues] * 2))
        else:
            return None
        return 0


def _is_beside_us(call: Call) -> bool:
    """Whether the thread is in our network namespace."""
    return os.path.samefile(call.proc / "ns/net", OWN_NAMESPACE)
