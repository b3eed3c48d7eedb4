"""The XDP program that steers packets to the sockets, assembled and loaded without libbpf."""

import ctypes
import mmap
import platform
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydrv._fast.base.bpf import Filter
from pydrv._fast.base.memory import Memory
from pydrv.host.syscalls import checked, libc
from pydrv.kernel import ebpf
from pydrv.kernel.ebpf import R0, R1, R2, R3, STACK, finish, op, unless
from pydrv.kernel.translation import translate
from pydrv.lifetime import hold

# From linux/bpf.h and linux/if_link.h.
SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
BPF_MAP_CREATE = 0
BPF_MAP_LOOKUP_ELEM = 1
BPF_MAP_UPDATE_ELEM = 2
BPF_MAP_DELETE_ELEM = 3
BPF_PROG_LOAD = 5
BPF_LINK_CREATE = 28
BPF_MAP_TYPE_ARRAY = 2
BPF_MAP_TYPE_PERCPU_ARRAY = 6
BPF_MAP_TYPE_XSKMAP = 17
BPF_PROG_TYPE_XDP = 6
BPF_XDP = 37
BPF_F_XDP_HAS_FRAGS = 0x20
BPF_F_MMAPABLE = 0x400
BPF_PSEUDO_MAP_FD = 1
BPF_FUNC_map_lookup_elem = 1
BPF_FUNC_redirect_map = 51
XDP_DROP = 1
XDP_PASS = 2
XDP_REDIRECT = 4
XDP_FLAGS_SKB_MODE = 2
XDP_FLAGS_DRV_MODE = 4

QUEUE, LENGTH, COUNTS = 6, 7, 8  # registers
RX_QUEUE_INDEX = 16  # its offset in struct xdp_md


class Gate(ctypes.Structure):
    _fields_ = (("admitted", ctypes.c_uint64), ("allowed", ctypes.c_uint64))


class Verdicts(NamedTuple):
    """What the program did with the packets of one queue."""

    redirected: int  # handed to the socket, which may yet have had no room
    redirected_bytes: int
    no_socket: int  # left to the kernel's own stack
    too_long: int
    no_buffer: int  # stopped by the gate


class Program:
    """Everything here lives only as long as its descriptors, so a kill leaves nothing behind."""

    def __init__(
        self,
        resources: ExitStack,
        queues: int,
        frame_limit: int,
        gated: bool,
        filter: Filter | None = None,
    ) -> None:
        """With `gated`, each queue admits only as many packets as its entry in `gates` allows.

        What `filter` does not match is the host's, and is not counted.
        """
        self._resources = resources
        self.gates, gates_fd = None, None
        if gated:
            size = ctypes.sizeof(Gate)
            gates_fd = self._create_map(BPF_MAP_TYPE_ARRAY, size, queues, BPF_F_MMAPABLE)
            self.gates = Memory(size * queues, mmap.MAP_SHARED, gates_fd)
            for queue in range(queues):
                self._open_gate(queue)
        self._sockets = self._create_map(BPF_MAP_TYPE_XSKMAP, 4, queues)
        self._verdicts = self._create_map(
            BPF_MAP_TYPE_PERCPU_ARRAY, 8 * len(Verdicts._fields), queues
        )
        code = translate(filter, rejection=finish(XDP_PASS)) if filter else b""
        code += _assemble(self._sockets, self._verdicts, gates_fd, frame_limit)
        instructions = ctypes.create_string_buffer(code)
        licence = ctypes.create_string_buffer(b"MIT")
        request = struct.pack(
            "IIQQ20xI16s",
            BPF_PROG_TYPE_XDP,
            len(code) // 8,
            ctypes.addressof(instructions),
            ctypes.addressof(licence),
            BPF_F_XDP_HAS_FRAGS,
            b"pydrv",
        )
        self.fd = hold(resources, _bpf(BPF_PROG_LOAD, request))

    def attach(self, ifindex: int, *, generic: bool) -> None:
        mode = XDP_FLAGS_SKB_MODE if generic else XDP_FLAGS_DRV_MODE
        request = struct.pack("IIII", self.fd, ifindex, BPF_XDP, mode)
        hold(self._resources, _bpf(BPF_LINK_CREATE, request))

    def steer(self, queue: int, socket_fd: int) -> None:
        value = ctypes.c_uint32(socket_fd)
        _access(BPF_MAP_UPDATE_ELEM, self._sockets, queue, ctypes.addressof(value))

    def stop_steering(self, queue: int) -> None:
        _access(BPF_MAP_DELETE_ELEM, self._sockets, queue, 0)
        self._open_gate(queue)

    def _open_gate(self, queue: int) -> None:
        if self.gates:
            Gate.from_address(self.gates.address + queue * ctypes.sizeof(Gate)).allowed = 2**64 - 1

    def verdicts(self, queue: int) -> Verdicts:
        last_cpu = Path("/sys/devices/system/cpu/possible").read_text().replace("-", ",")
        per_cpu = np.zeros((int(last_cpu.split(",")[-1]) + 1, len(Verdicts._fields)), np.uint64)
        _access(BPF_MAP_LOOKUP_ELEM, self._verdicts, queue, per_cpu.ctypes.data)
        return Verdicts(*per_cpu.sum(axis=0).tolist())

    def _create_map(self, kind: int, value_size: int, entries: int, flags: int = 0) -> int:
        request = struct.pack("IIIII", kind, 4, value_size, entries, flags)
        return hold(self._resources, _bpf(BPF_MAP_CREATE, request))


def _assemble(sockets: int, verdicts: int, gates: int | None, frame_limit: int) -> bytes:
    return b"".join(
        [
            op(ebpf.LOAD_32, QUEUE, R1, offset=RX_QUEUE_INDEX),
            op(ebpf.CALL, constant=ebpf.BPF_FUNC_xdp_get_buff_len),
            op(ebpf.MOVE, LENGTH, R0),
            _look_up(verdicts),
            op(ebpf.MOVE, COUNTS, R0),
            # redirect_map(sockets, queue, the verdict if the queue has no socket)
            _load_map(R1, sockets),
            op(ebpf.MOVE, R2, QUEUE),
            op(ebpf.MOVE_CONSTANT, R3, constant=XDP_PASS),
            op(ebpf.CALL, constant=BPF_FUNC_redirect_map),
            unless(ebpf.SKIP_IF_EQUAL, R0, XDP_REDIRECT, _count("no_socket") + op(ebpf.EXIT)),
            # Only now: what no socket wants is the host's, however long it is.
            unless(ebpf.SKIP_IF_AT_MOST, LENGTH, frame_limit, _drop("too_long")),
            b"" if gates is None else _pass_gate(gates),
            _count("redirected"),
            _count("redirected_bytes", by=LENGTH),
            finish(XDP_REDIRECT),
        ]
    )


def _look_up(array: int) -> bytes:
    """r0 = &array[queue]. The key is passed by address, so it goes on the stack."""
    return b"".join(
        [
            op(ebpf.STORE_32, STACK, QUEUE, offset=-4),
            _load_map(R1, array),
            op(ebpf.MOVE, R2, STACK),
            op(ebpf.ADD_CONSTANT, R2, constant=-4),
            op(ebpf.CALL, constant=BPF_FUNC_map_lookup_elem),
            unless(ebpf.SKIP_IF_NOT_EQUAL, R0, 0, finish(XDP_PASS)),
        ]
    )


def _pass_gate(gates: int) -> bytes:
    """if (admitted < allowed) admitted++; else drop."""
    drop = _drop("no_buffer")
    return b"".join(
        [
            _look_up(gates),
            op(ebpf.LOAD_64, R1, R0, offset=Gate.admitted.offset),
            op(ebpf.LOAD_64, R2, R0, offset=Gate.allowed.offset),
            op(ebpf.SKIP_IF_BELOW_REGISTER, R1, R2, offset=len(drop) // 8),
            drop,
            op(ebpf.ADD_CONSTANT, R1, constant=1),
            op(ebpf.STORE_64, R0, R1, offset=Gate.admitted.offset),
        ]
    )


def _load_map(register: int, fd: int) -> bytes:
    return op(ebpf.LOAD_CONSTANT_64, register, BPF_PSEUDO_MAP_FD, constant=fd) + op(0)


def _drop(field: str) -> bytes:
    return _count(field) + finish(XDP_DROP)


def _count(field: str, by: int | None = None) -> bytes:
    # Each CPU has its own counts, so a plain addition is enough.
    offset = 8 * Verdicts._fields.index(field)
    add = op(ebpf.ADD_CONSTANT, R1, constant=1) if by is None else op(ebpf.ADD, R1, by)
    return op(ebpf.LOAD_64, R1, COUNTS, offset) + add + op(ebpf.STORE_64, COUNTS, R1, offset)


def _access(command: int, map_fd: int, index: int, value_address: int) -> None:
    key = ctypes.c_uint32(index)
    _bpf(command, struct.pack("IQQQ", map_fd, ctypes.addressof(key), value_address, 0))


def _bpf(command: int, request: bytes) -> int:
    # The kernel takes the fields of union bpf_attr that are left off the end as zeros.
    return checked(libc.syscall(SYS_BPF, command, request, len(request)))
