"""A handler that has not changed is not compiled again, and one that has always is."""

import inspect
import os
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

import pydrv
from pydrv.packets import cache
from pydrv.packets.fingerprint import describe_function
from pydrv.packets.numba import jit
from tests.packets.handling import forward, from_source

pytestmark = pytest.mark.slow

FRAME = bytes(60)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYDRV_HANDLER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    calls, real = [], jit.compile_handler
    monkeypatch.setattr(jit, "compile_handler", lambda *given: calls.append(1) or real(*given))
    return calls


def first_byte(handler):
    return forward(handler, [FRAME])[0][0][0]


def test_a_restart_does_not_load_numba(tmp_path):
    (tmp_path / "mine.py").write_text("""
import sys, numpy as np, pydrv
from tests.packets.handling import forward
routes, value = pydrv.Lpm(), np.array([int(sys.argv[1])])
routes.add("0.0.0.0/0", 1)
@pydrv.handler(routes, value)
def f(packet, routes, value):
    packet["eth.dst"] = value[0]
    packet.update_checksums()
    return packet.drop("named") if packet[6] else packet.send(routes.lookup(1))
[[sent], drops] = forward(f, [bytes(60), b"\\1" * 60])
print(sent[5], drops, "numba" in sys.modules)
""")
    environment = os.environ | {"PYTHONPATH": os.getcwd()}
    printed = [
        subprocess.check_output(
            [sys.executable, tmp_path / "mine.py", n], env=environment, text=True
        )
        for n in "12"
    ]
    assert printed == ["1 {'named': 1} True\n", "2 {'named': 1} False\n"]


def test_a_handler_loads_where_the_free_pages_are_gigabytes_apart():
    """As they may be beside a large UMEM or table. Linux fills the highest gap first."""
    program = """
import mmap, numpy as np, pydrv
from tests.packets.handling import forward
def f(packet, seen):
    seen[0] += 1
def pages():
    return [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(4000)]
pydrv.handler(seen := np.zeros(1, int))(f)
above, wide, below = pages(), mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, prot=0), pages()
above[-1].close()
forward(pydrv.handler(seen)(f), [bytes(60)])
print(seen[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


WAYS = {
    "constant": "def f(p):\n    p[0] = {n}",
    "slice": "def f(p):\n    p[0] = len(p[:{n}])",
    "global": "N = {n}\ndef f(p):\n    p[0] = N",
    "closure": "def g(n):\n    def f(p):\n        p[0] = n\n    return f\nf = g({n})",
    "helper": "def f(p):\n    g(p)\ndef g(p):\n    h(p)\ndef h(p):\n    p[0] = {n}",
    "default": "def f(p):\n    g(p)\ndef g(p, n={n}):\n    p[0] = n",
    "inner": "N = {n}\ndef f(p):\n    def g():\n        return N\n    p[0] = g()",
    "module": "m = type(sys)('m')\nm.N = {n}\ndef f(p):\n    p[0] = m.N",
    "module in a module": "m = type(sys)('m')\nm.k = type(sys)('k')\nm.k.N = {n}\n"
    "def f(p):\n    p[0] = m.k.N",
    "module that holds its own name": "import socket\n"
    "def f(p):\n    p[0] = socket.IPPROTO_ICMP * {n}",
    "array": "A = np.frombuffer(bytes([{n}]), np.uint8)\ndef f(p):\n    p[0] = A[0]",
    "tuple": "T = ((0, {n}),)\ndef f(p):\n    p[0] = T[0][1]",
    "enum": "E = enum.IntEnum('E', dict(A={n}))\ndef f(p):\n    p[0] = E.A + 0",
    "unnamed flag": "N = enum.IntFlag('E', dict(A=4))({n})\ndef f(p):\n    p[0] = N",
    "sign of a NaN": "N = math.copysign(math.nan, {n} - 1.5)\n"
    "def f(p):\n    p[0] = 1 + (math.copysign(1.0, N) > 0)",
    "modules of one name": "a, b = type(sys)('m'), type(sys)('m')\na.N, b.N = 1, 2\n"
    "m = (a, b)[{n} - 1]\ndef f(p):\n    p[1] = a.N + b.N\n    p[0] = m.N",
    "fields": "T = collections.namedtuple('T', 'a b' if {n} == 1 else 'b a')\n"
    "def f(p):\n    p[0] = T(1, 2).a",
    "library function": "g = (min, max)[{n} - 1]\ndef f(p):\n    p[0] = g(1, 2)",
    "declared type": "@numba.njit(['u1(i8)', 'i8(i8)'][{n} - 1])\ndef g(x):\n    return x\n"
    "def f(p):\n    p[0] = 1 + (g(256) >> 8)",
}


@pytest.mark.parametrize("source", WAYS.values(), ids=WAYS)
def test_whatever_changes_is_noticed(source, compilations):
    for n in 1, 2, 1, 2:
        text = "import collections, enum, math, sys, numba, numpy as np\n" + source.format(n=n)
        assert first_byte(pydrv.handler(from_source(text))) == n
    assert len(compilations) == 2


@pytest.mark.parametrize("condition", ["m.N is None", "hasattr(m, 'N')"])
def test_a_name_that_has_gone_is_missed(condition):
    before, after = ModuleType("settings"), ModuleType("settings")
    before.N = None
    source = f"def f(p):\n    p[0] = 1 if {condition} else 2"
    assert first_byte(pydrv.handler(from_source(source, m=before))) == 1
    with pytest.raises(pydrv.UsageError, match="attribute 'N'"):
        pydrv.handler(from_source(source, m=after))


def test_the_sign_of_a_nan_among_the_constants_is_described():
    plus, minus = (from_source(f"def f(p):\n    return {sign}(1e999 - 1e999)") for sign in "+-")
    assert describe_function(plus) != describe_function(minus)


@pytest.mark.parametrize("place", [lambda part: part, lambda part: (0, part)])
def test_a_slice_among_the_constants_is_described(place):
    """Python 3.14 puts it there. Done here, that is tested with any version."""

    def described(stop):
        function = from_source("def f(p):\n    def g():\n        return p[7]\n    return g()")
        constants = list(function.__code__.co_consts)
        [at] = [i for i, constant in enumerate(constants) if inspect.iscode(constant)]
        inner = constants[at]
        constants[at] = inner.replace(co_consts=(*inner.co_consts, place(slice(stop))))
        function.__code__ = function.__code__.replace(co_consts=tuple(constants))
        return describe_function(function)

    assert described(1) == described(1) != described(2)


def last_of(packet, state):
    packet[0] = state[-1]


def test_the_shape_of_the_state_is_part_of_the_code(compilations):
    row = np.arange(8, dtype=np.uint8)
    for state in row, row + 1, row[:4], row[::2], row[:4].astype(np.uint16):
        assert first_byte(pydrv.handler(state)(last_of)) == state[-1]
    assert len(compilations) == 4


def test_an_entry_that_cannot_be_trusted_is_not_used(folder, compilations):
    def check():
        assert first_byte(pydrv.handler(np.array([7]))(last_of)) == 7

    pydrv.handler(lambda packet: False)
    [other] = folder.iterdir()
    check()
    [entry] = set(folder.iterdir()) - {other}
    good = entry.read_bytes()
    flipped = good[:-200] + bytes([good[-200] ^ 1]) + good[-199:]
    for damaged in b"", good[:20], good[:-1], flipped, other.read_bytes():
        entry.write_bytes(damaged)
        check()
    entry.chmod(0o666)
    check()
    check()
    assert len(compilations) == 8


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    folder.touch()
    assert first_byte(pydrv.handler(np.array([7]))(last_of)) == 7


def test_old_entries_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 2)
    for size in 1, 2, 3:
        pydrv.handler(np.zeros(size, int))(last_of)
    assert len(list(folder.iterdir())) == 2


def test_handlers_that_need_numba_in_order_to_run(capfd):
    large = np.frombuffer(bytes([5]) * 2_000_000, np.uint8)

    def f(packet):
        packet[0] = large[packet[0]] + np.random.randint(1, 2)
        print("saw", packet[0])

    def g(packet):
        packet[0] = np.random.randint(6, 7)

    assert [first_byte(pydrv.handler(each)) for each in (f, f, g, g)] == [6] * 4
    assert capfd.readouterr().out == "saw 6\n" * 2
