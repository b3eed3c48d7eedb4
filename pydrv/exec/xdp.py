"""The XDP program that is attached to a tap: the program's *filter*. What kind is it?"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pydrv.host.syscalls import checked, libc
from pydrv.kernel import ebpf
from pydrv.kernel.program import SYS_BPF

# From linux/bpf.h.
PROG_GET_FD_BY_ID, MAP_GET_FD_BY_ID, OBJ_GET_INFO_BY_FD = 13, 14, 15
LINK_GET_FD_BY_ID, LINK_GET_NEXT_ID = 30, 31
LINK_TYPE_TRACING = 2
DEVICE_AND_CPU_MAPS = {14, 16, 25}
PROGRAM_INFO = struct.Struct("20xI8xQ12xIQ16s")  # the code and the maps (size, place), the name
LINK_INFO = struct.Struct("I4xI8xI")  # the type, the program, and the program that it extends
MOST_MAPS = 64

INSTRUCTION = struct.Struct("BBhi")  # operation, registers, offset, constant
CLASS, STORE_CLASSES = 0x7, (0x2, 0x3)
DATA_END = 8  # its offset in struct xdp_buff

DEFAULT_NAME = b"xsk_def_prog"  # libxdp's default filter: every packet to its queue's socket
LONGEST_DEFAULT = 64 * ebpf.SIZE
DISPATCHER_NAME = b"xdp_dispatcher"  # libxdp's too. It calls the programs that extend it.


class Description(NamedTuple):
    name: bytes
    code: bytes  # as the kernel has rewritten it; empty if it is long, or is kept secret
    map_types: set[int]

    @property
    def is_blind(self) -> bool:
        """People edit the default filter and keep its name, so the code has to bear it out.

        No packet can be read without its end, and the one call has to be the redirect.
        """
        calls = 0
        for operation, registers, offset, _ in INSTRUCTION.iter_unpack(self.code):
            keeps_state = operation & CLASS in STORE_CLASSES and registers & 0xF != ebpf.STACK
            if keeps_state or (operation, offset) == (ebpf.LOAD_64, DATA_END):
                return False
            calls += operation == ebpf.CALL
        return self.name == DEFAULT_NAME and calls == 1


class Filter(NamedTuple):
    id: int = 0
    fd: int = -1
    is_blind: bool = False  # It does not look at the packet.
    is_ambiguous: bool = False  # It has a map of devices or CPUs to redirect to.

    def close(self) -> None:
        if self.id:
            os.close(self.fd)


def open_filter(program_id: int) -> Filter:
    """No filter if the id is 0, or if that one has just gone."""
    with suppress(FileNotFoundError):
        parts = [_describe(program_id)]
        if parts[0].name == DISPATCHER_NAME:
            parts = [_describe(each) for each in _extensions(program_id)] or parts
        return Filter(
            program_id,
            _bpf(PROG_GET_FD_BY_ID, bytearray(struct.pack("I", program_id))),
            all(part.is_blind for part in parts),
            any(part.map_types & DEVICE_AND_CPU_MAPS for part in parts),
        )
    return Filter()


def _describe(program_id: int) -> Description:
    map_ids = (ctypes.c_uint32 * MOST_MAPS)()
    code = ctypes.create_string_buffer(LONGEST_DEFAULT)
    places = len(code), ctypes.addressof(code), MOST_MAPS, ctypes.addressof(map_ids)
    info = _info(PROG_GET_FD_BY_ID, program_id, PROGRAM_INFO.pack(*places, b""))
    length, _, maps, _, name = PROGRAM_INFO.unpack(info)
    types = [_info(MAP_GET_FD_BY_ID, each, bytes(4)) for each in map_ids[:maps]]
    return Description(
        name.rstrip(b"\0"),
        code.raw[:length] if length <= len(code) else b"",
        {struct.unpack("I", each)[0] for each in types},
    )


def _extensions(program_id: int) -> Iterator[int]:
    link_id = 0
    while True:
        try:
            _bpf(LINK_GET_NEXT_ID, request := bytearray(struct.pack("II", link_id, 0)))
        except FileNotFoundError:
            return
        link_id = struct.unpack("II", request)[1]
        with suppress(FileNotFoundError, BlockingIOError):  # It is going, or still being made.
            info = _info(LINK_GET_FD_BY_ID, link_id, bytes(LINK_INFO.size))
            kind, program, target = LINK_INFO.unpack(info)
            if kind == LINK_TYPE_TRACING and target == program_id:
                yield program


def _info(opener: int, object_id: int, request: bytes) -> bytes:
    info = ctypes.create_string_buffer(request, len(request))
    fd = _bpf(opener, bytearray(struct.pack("I", object_id)))
    try:
        where = struct.pack("IIQ", fd, len(request), ctypes.addressof(info))
        _bpf(OBJ_GET_INFO_BY_FD, bytearray(where))
    finally:
        os.close(fd)
    return info.raw


def _bpf(command: int, request: bytearray) -> int:
    """The kernel writes some of its answers into the request."""
    buffer = (ctypes.c_char * len(request)).from_buffer(request)
    return checked(libc.syscall(SYS_BPF, command, buffer, len(request)))
