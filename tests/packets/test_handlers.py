"""Compiled handlers of each kind, run between two software NICs."""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap
import weakref
from pathlib import Path

import numba
import numpy as np
import pytest

import pydrv
from pydrv import handler
from pydrv.packets.handlers import load_handler
from tests.packets.handling import forward

FRAME = bytes(range(64))
U32 = ctypes.c_uint32
POINTER = ctypes.CFUNCTYPE(U32, ctypes.POINTER(ctypes.c_uint8), U32, U32, ctypes.c_void_p)


def test_a_python_function_filters_rewrites_and_counts():
    counts = np.zeros(256, np.uint64)
    blocked = np.zeros(256, bool)

    @handler(counts, blocked=blocked)
    def count(frame, counts, blocked):
        counts[frame[0]] += len(frame)
        frame[-1] = 99
        return not blocked[frame[0]]

    frames = [FRAME, b"\x07" + bytes(8999)]
    assert forward(count, frames, mtu=9000) == ([frame[:-1] + b"c" for frame in frames], {})
    blocked[7] = True
    assert forward(count, frames, mtu=9000) == ([FRAME[:-1] + b"c"], {"handler_dropped": 1})
    assert (counts[0], counts[7], counts.sum()) == (128, 18000, 18128)


def byte_at(data, i):
    return data[i]


@numba.njit("u1(u1[::1], i8)")
def compiled_byte_at(data, i):
    return data[i]


@pytest.mark.slow
def test_every_way_out_of_bounds_is_a_counted_drop(capfd):
    guarded = np.zeros((3, 4, 4), np.uint8)

    @handler(table=guarded[1])
    def reach(frame, table):
        way, i = frame[0], np.int8(frame[1])
        if way == 0:
            frame[i] = 1
        elif way == 1:
            frame[2] = frame[i]
        elif way == 2:
            frame[60:i] = 1
        elif way == 3:
            frame[2] = frame[i:].sum()
        elif way == 4:
            frame[2] = frame[60:][i]
        elif way == 5:
            table[i, 0] += 1
        elif way == 6:
            table[0][i] = 1
        elif way == 7:
            table[1, :] = frame[:i]
        elif way == 8:
            frame[2] = byte_at(frame, i)
        elif way == 9:
            frame[2] = compiled_byte_at(frame, i)
        elif way == 10:
            frame[np.uint64(np.int64(i))] = 1
        elif way == 11:
            frame[2] = 8 // i
        elif way == 12:
            frame[2] = b"abc"[i] + (1, 2, 3, 4)[i]
        elif way == 13:
            frame[20:26] = frame[i : i - 6 : -1]
        elif i <= 0:
            raise ValueError("the handler's own objection")

    def frames(cases):
        return [bytes([way, i % 256]) + FRAME[2:] for way, values in cases for i in values]

    inside = [(63, -64), (63, -64), (64,), (64, -64), (3, -4), (3, -4), (3, -4), (4,), (63,)]
    inside += [(63,), (63,), (1,), (2,), (31,), (1,)]
    outside = [(64, -65), (64, -65), (65,), (65, -65), (4, -5), (4, -5), (4, -5), (3, 5), (64,)]
    outside += [(64,), (64, -1), (0,), (3,), (25,), (0,)]
    bad = frames(enumerate(outside))
    assert forward(reach, bad) == ([], {"handler_fault": len(bad)})
    assert not guarded.any()
    good = frames(enumerate(inside))
    sent, drops = forward(reach, good)
    assert (len(sent), drops) == (len(good), {})
    assert guarded.any(axis=(1, 2)).tolist() == [False, True, False]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_the_result_is_the_new_length():
    @handler
    def resize(frame):
        if frame[0] == 2:
            return frame[1] == 0
        if frame[0]:
            return np.int16(frame[1] << 8 | frame[2])

    def asking(length):
        return b"\x01" + length.to_bytes(2, signed=True) + FRAME[3:]

    frames = [FRAME, b"\x02" + bytes(63), b"\x02" * 64, *map(asking, (61, 100, 0, 1, -1, 5000))]
    expected = [*frames[:2], asking(61)[:61], asking(100) + bytes(36)]
    assert forward(resize, frames) == (expected, {"handler_dropped": 2, "handler_fault": 3})


@pytest.mark.slow
def test_slices_and_records_work_as_in_numpy():
    def edit(frame, table):
        table[0]["mac"][:] = frame[0:6]
        table[0]["seen"] += 1
        table["seen"][1] = 7
        frame[0:6] = frame[6:12]
        frame[6:12] = table[0]["mac"]
        frame[22:30] = frame[20:28]
        frame[30:38] = frame[32:40]
        frame[40:42] = (1, 2)
        frame[44:48] = frame[53:49:-1]
        return True

    tables = np.zeros((2, 2), [("mac", "u1", 6), ("seen", "u8")])
    expected = np.frombuffer(FRAME, np.uint8).copy()
    edit(expected, tables[0])
    assert forward(handler(tables[1])(edit), [FRAME]) == ([expected.tobytes()], {})
    assert tables[0].tobytes() == tables[1].tobytes()


@pytest.mark.slow
def test_the_handler_keeps_its_state_alive():
    state = np.arange(4, dtype=np.uint8)
    alive = weakref.ref(state)

    @handler(state)
    def stamp(frame, state):
        frame[0] = state[3]

    del state
    gc.collect()
    assert alive() is not None
    assert forward(stamp, [FRAME])[0] == [b"\x03" + FRAME[1:]]


TABLE = np.zeros(4)


def uses_a_global(frame):
    return TABLE[0] > 0


def allocates(frame):
    return frame[0:6].copy().sum()


def misspells(frame):
    return lenn(frame)  # noqa: F821


def opens_a_file(frame):
    return open("log")


def returns_a_float(frame):
    return len(frame) / 2


def takes_state(frame, counts):
    return True


def indexes_flat(frame):
    return frame.flat[99]


def indexes_with_an_array(frame):
    frame[frame] = 0


def recurses(frame):
    return recurses(frame[1:])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (uses_a_global, r"frozen.*write @pydrv.handler\(TABLE=TABLE\)"),
        (misspells, r"test_handlers.py, line \d+\).*'lenn' is not defined"),
        (takes_state, r"write @pydrv.handler\(counts=array\)"),
        pytest.param(allocates, "makes a new array", marks=pytest.mark.slow),
        pytest.param(opens_a_file, "open", marks=pytest.mark.slow),
        pytest.param(returns_a_float, "returns a float.*divide with //", marks=pytest.mark.slow),
        pytest.param(indexes_flat, "index the array itself", marks=pytest.mark.slow),
        pytest.param(indexes_with_an_array, "use whole numbers or slices", marks=pytest.mark.slow),
        pytest.param(recurses, "use a loop", marks=pytest.mark.slow),
    ],
)
def test_what_does_not_compile_says_what_to_write(function, message):
    with pytest.raises(pydrv.UsageError, match=message) as error:
        handler(function)
    assert len(str(error.value).splitlines()) <= 4


def test_state_must_be_an_array():
    with pytest.raises(pydrv.UsageError, match="'counts' is no numpy array"):
        handler(counts={})(takes_state)


def shorten(data, length, room, context):
    data[0] = 42
    return length - 4


@pytest.mark.parametrize(
    "wrap",
    [
        POINTER,
        pytest.param(numba.cfunc("u4(CPointer(u1), u4, u4, voidptr)"), marks=pytest.mark.slow),
    ],
    ids=["ctypes", "cfunc"],
)
def test_function_pointers(wrap):
    assert forward(wrap(shorten), [FRAME]) == ([b"*" + FRAME[1:60]], {})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (shorten, r"write @pydrv.handler above `def shorten\(packet\):`"),
        (numba.njit(shorten), "write @pydrv.handler"),
        (ctypes.CFUNCTYPE(U32, U32)(abs), r"declare `uint32_t f\(uint8_t"),
        (POINTER(), "null pointer"),
        (1234, r"pydrv.Handler\(address\)"),
    ],
)
def test_what_is_no_handler_says_what_to_write(wrong, message):
    with pytest.raises(pydrv.UsageError, match=message):
        forward(wrong, [FRAME])


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "", "write FILE:FUNCTION"),
        ("", "x:keep", "there is no file"),
        ("from pydrv import drop", ":keep", "has no keep: use one of drop"),
        ("def keep(frame): pass", ":keep", "write @pydrv.handler"),
        ("def keep(frame:", ":keep", "SyntaxError.*line 1"),
        ("\n1 / 0", ":keep", "mine.py, line 2: ZeroDivisionError"),
    ],
)
def test_a_file_that_gives_no_handler(tmp_path, source, name, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(pydrv.UsageError, match=message):
        load_handler(f"{tmp_path}/mine.py{name}")


@pytest.mark.slow
def test_cython_against_the_shipped_declarations(tmp_path):
    source = """
        from libc.stdint cimport uint8_t, uint32_t
        from pydrv._fast.handler cimport make_handler

        cdef uint8_t mark = 42

        cdef uint32_t f(uint8_t *data, uint32_t n, uint32_t room, void *context) noexcept nogil:
            data[0] = (<uint8_t *>context)[0]
            return n

        stamp = make_handler(f, &mark)
    """
    (tmp_path / "stamping.pyx").write_text(textwrap.dedent(source))
    (tmp_path / "mine.py").write_text("from stamping import stamp")
    # Cython looks along sys.path, which an editable install is not on.
    environment = os.environ | {"PYTHONPATH": str(Path(pydrv.__file__).parents[1]), "CFLAGS": "-O0"}
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "stamping.pyx"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert forward(load_handler(f"{tmp_path}/mine.py:stamp"), [FRAME]) == ([b"*" + FRAME[1:]], {})
