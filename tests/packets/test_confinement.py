"""What a handler may do works as in Python, and the rest is refused with its line."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import pydrv
from pydrv.packets.numba import TESTED, jit, packet
from pydrv.packets.numba.code import verb
from tests.packets.handling import forward
from tests.packets.test_handlers import FRAME

pytestmark = pytest.mark.slow

PRELUDE = """
import collections, ctypes, enum, math, random
import numba, numpy as np
from numba.extending import intrinsic, overload, register_jitable
import helpers
Pair = collections.namedtuple("Pair", "verdict count")
"""
RECORD = np.dtype([("mac", "u1", 6), ("seen", "u8")])


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Makes `f(frame, row, table, records)` from its body, in a file, with another of helpers."""

    def run(name, source):
        module = type(sys)(name)
        monkeypatch.setitem(sys.modules, name, module)
        (tmp_path / f"{name}.py").write_text(source)
        exec(compile(source, tmp_path / f"{name}.py", "exec"), vars(module))
        return module

    def make(body, helpers=""):
        run("helpers", PRELUDE + helpers)
        head = PRELUDE + "from helpers import *\ndef f(frame, row, table, records):\n"
        return run("mine", head + textwrap.indent(body, "    ")).f

    return make


def state():
    row, table = np.arange(1, 5, dtype=np.uint8), np.arange(16).reshape(4, 4)
    return row, table, np.zeros(2, RECORD).view(np.recarray)


ORDINARY = {
    "in place": (
        "frame[14:18] ^= row\nframe[20:] += np.uint8(1)\nrow += row\n"
        "table[1] += table[2]\ntable *= 2\ntable[:, 0] -= row",
        "",
    ),
    "reductions": (
        "table[0, 0] = frame[2:9].sum() + np.sum(row)\ntable[0, 1] = row.prod() + np.argmin(row)\n"
        "table[0, 2] = row.argmax() + frame.any() + 2 * np.all(frame) + row.mean()\n"
        "table[0, 3] = max(row) + min(3, frame[9]) + sum(row) + frame.size + table.shape[1]\n"
        "table[1, 0] = np.searchsorted(row, 3)\nrow.fill(9)\ntable[2:] = 0",
        "",
    ),
    "reductions of a given type, and look-ups": (
        "table[0, 0] = frame[14:34].sum(dtype=np.int64) + np.sum(row, dtype=np.uint32)\n"
        "table[0, 1] = np.asarray(row)[1] + np.digitize(3, row) + table.reshape(table.size)[5]\n"
        "table[0, 2] = np.random.choice(row[2:3])",
        "",
    ),
    "helpers that declare their types": (
        "table[0, 0], table[0, 1] = narrow(70000), mixed(frame)",
        "@numba.njit('uint16(int64)')\ndef narrow(x):\n    return x\n"
        "@numba.njit(locals={'h': numba.uint32})\ndef mixed(a):\n"
        "    h = a[9] * 2654435761\n    return h",
    ),
    "loops": (
        "for i, byte in enumerate(frame[:4]):\n    table[i, 0] = byte\n"
        "for a, b in zip(row, frame):\n    table[1, 1] += a * b\n"
        "for line in table:\n    line[3] = 7\nfor port in (1, 2):\n    row[port] = 0\n"
        "a, b = frame[2:4]\n"
        "row[0] = (a in row) + 2 * (b in (3, 4)) + 4 * (a in range(9)) + 8 * (a not in [1, 2])",
        "",
    ),
    "the packet among arrays": (
        "for each in (frame, row):\n    each[1] += 1\ntable[0, 0] = np.sum(a=frame)",
        "",
    ),
    "views": (
        "table[0, 0] = frame[26:30].view(np.uint32)[0]\nframe[:4].view(np.uint16)[1] = 515\n"
        "table.T[1, 2] = 99\nframe[4:6] = frame[:12].reshape(-1, 2)[5]\n"
        "frame[6:8] = frame[9], frame[8]",
        "",
    ),
    "records": (
        "records[0]['mac'] = frame[:6]\nrecords[1].mac = frame[6:12]\nrecords['seen'] = 3\n"
        "records[1].seen += 1\nrecords.seen[0] += 5\nfor i in range(2):\n"
        "    record = records[i]\n    record['seen'] *= 2\nrecords[0] = records[1]",
        "",
    ),
    "numbers": (
        "table[0, 0] = int(math.sqrt(17)) + abs(-3) + divmod(9, 2)[0] + np.minimum(3, 4)\n"
        "table[0, 1] = np.iinfo(np.int16).max + round(2.6) + Kind.UDP + ord('a')\n"
        "assert 0 <= random.random() <= 1 + np.random.randint(0, 2), 'text'\n"
        "table[0, 2] = Pair(1, count=2).count + ((frame[0], frame[1]) == (0, 1)) + FIXED[2]",
        "class Kind(enum.IntEnum):\n    UDP = 17\nFIXED = np.frombuffer(b'abc', np.uint8)",
    ),
    "stores beside an inner function": (
        "def inner(i):\n    frame[8:12].view(np.uint16)[i] = 9\n    records[i].mac[1] = 9\n"
        "inner(1)\nframe[:4].view(np.uint16)[1] = 515\nfor line in table:\n    line[3] = 7\n"
        "def other():\n    records[1]['seen'] = row[0]\n    frame[30:32] = row[1:3]\nother()\n"
        "a, b = row[:2], row[2:]\nb[0] = 77\nrecords[0]['seen'] = 5\ntable[0].fill(3)\n"
        "part = frame[20:24]\npart += row\n"
        "def outer(n=2):\n    def nested():\n        frame[40:44].view(np.uint16)[0] = n\n"
        "    nested()\nfor _ in range(2):\n    outer()",
        "",
    ),
    "helpers": (
        "def inner(i):\n    return frame[i]\n"
        "row[0] = inner(5) + helpers.plain(frame, at=3) + jitable(frame) + jitted(frame)[1]",
        "def plain(data, at=1):\n    return data[at]\n"
        "@register_jitable\ndef jitable(data):\n    return plain(data)\n"
        "@numba.njit(inline='always')\ndef jitted(data):\n    return data[1], data[2]",
    ),
}


@pytest.mark.parametrize(("body", "helpers"), ORDINARY.values(), ids=ORDINARY)
def test_ordinary_code_does_what_it_does_in_python(write, body, helpers):
    function, ours, theirs = write(body, helpers), state(), state()
    frame = np.frombuffer(FRAME, np.uint8).copy()
    function(frame, *theirs)
    assert forward(pydrv.handler(*ours)(function), [FRAME]) == ([frame.tobytes()], {})
    assert [array.tobytes() for array in ours] == [array.tobytes() for array in theirs]


def test_overruns_that_are_no_subscripts_of_the_handler_are_faults(write):
    ways = [
        "frame[14:] ^= row",
        "row += frame",
        "table[0] += table[1, :3]",
        "frame[1:9] += frame[0:8]",
        "records[0]['mac'] = row",
        "records[0].mac = frame",
        "records['seen'] = row",
        "jitable(row, frame[32])",
        "helpers.inlined(row, frame[32])",
        "row[0] = frame[:7].view(np.uint32)[1]",
        "row[0] = frame[:8].view(np.uint32)[2]",
        "row[0] = frame[:0].argmax()",
        "row[0], row[1] = frame[:1]",
        "row[0] = frame[:7].reshape(2, 4)[1, 3]",
        "row[0] = row.reshape(len(frame))[9]",
        "typed(row, 4)",
        "row[0] = np.random.choice(row[:0])",
        "row[0] = (lambda i: row[i])(4)",
        "row[0] = (lambda: row[4])()",
        "row[0] = (lambda: row[:5].sum())()",
        "def store():\n        row[4] = 1\n    store()",
        "frame[0:6] = table[3, 3] << 8",
        "def fill():\n        records[0]['mac'] = row\n    fill()",
    ]
    body = "".join(f"if frame[0] == {n}:\n    {way}\n" for n, way in enumerate(ways))
    helpers = "@register_jitable\ndef jitable(a, i):\n    a[i] += 1\n"
    helpers += "@numba.njit(inline='always')\ndef inlined(a, i):\n    a[i] += 1\n"
    helpers += "@numba.njit('void(uint8[:], int64)')\ndef typed(a, i):\n    a[i] += 1"
    arrays = state()
    handler = pydrv.handler(*arrays)(write(body, helpers))
    frames = [bytes([n]) + FRAME[1:] for n in range(len(ways) + 1)]
    assert forward(handler, frames) == (frames[-1:], {"handler_fault": len(ways)})
    assert [array.tobytes() for array in arrays] == [array.tobytes() for array in state()]


@pytest.mark.parametrize(
    "attempt",
    [
        "row[frame[6]] = 1",
        "row[0] = row[frame[6]]",
        "row[:] += frame[:8]",
        "row[:] = frame[:8]",
        "g(row)",
        "row[0] = h(row)",
        "row[0] = row.reshape(len(frame))[6]",
    ],
)
@pytest.mark.parametrize("inner", [False, True])
def test_nothing_runs_on_after_an_overrun_inside_try(write, attempt, inner):
    """In an inner function it is a fault, and otherwise it leads to the `except`."""
    body = f"def inner():\n    {attempt}\n" * inner
    body += (
        f"try:\n    {'inner()' if inner else attempt}\nexcept Exception:\n    return 61\nreturn 62"
    )
    guarded = np.full(16, 7, np.uint8)
    function = write(body, "def g(a):\n    a[6] = 1\ndef h(a):\n    return a[6]")
    sent, drops = forward(pydrv.handler(guarded[:4], *state()[1:])(function), [FRAME])
    assert sent == [FRAME[:61]] or (inner and drops == {"handler_fault": 1})
    assert guarded.tolist() == [7] * 16


UNCHECKED, FOREIGN, MIXED = "not known to stay inside", "cannot be checked", "True or a length"
EITHER = f"{UNCHECKED}|new array"  # Numba may object first.
HERE = "  # here"
C_ABS = "c = ctypes.CDLL(None).abs\nc.argtypes, c.restype = [ctypes.c_int], ctypes.c_int"
REFUSED = [
    ("np.add(frame, row, frame)", "", UNCHECKED),
    ("np.bitwise_not(row, frame)", "", UNCHECKED),
    ("np.add(1, 2, table)", "", UNCHECKED),
    ("frame[14:] ^= 255", "", r"write np.uint8\(number\)"),
    ("row[0] = np.take(frame, 99)", "", EITHER),
    ("row[0] = np.lib.stride_tricks.as_strided(row, (99,), (1,))[98]", "", EITHER),
    ("row[0] = frame.reshape(table[2, 0], 8)[1, 1]", "", UNCHECKED),
    ("row[0] = frame[::2].view(np.int8)[1]", "", UNCHECKED),
    ("table[0, 0] = frame.ctypes.data", "", UNCHECKED),
    ("row[0] = numba.carray(frame.ctypes, 99)[98]", "", "carray|cfarray"),
    ("row[0] = (frame[:4] + row)[0]", "", "whole arrays"),
    ("table += row", "", "two rows"),
    ("table[:] = row", "", "a row in a row"),
    ("row[0] = len([1, frame[0]])", "", "new array or other object"),
    ("row[0] = np.zeros(4)[0]", "", "new array or other object"),
    ("raise ValueError(frame[0])", "", "fixed text"),
    ("print(frame)", "", "print only"),
    ("c(1)", C_ABS, FOREIGN),
    ("c(1)", "@numba.cfunc('i8(i8)')\ndef c(x):\n    return x", FOREIGN),
    ("c(1)", "@numba.vectorize\ndef c(x):\n    return x", FOREIGN),
    ("c(row)", "def c(a): pass\n@overload(c)\ndef _(a):\n    return lambda a: a[99]", FOREIGN),
    (
        "c()",
        "@intrinsic\ndef c(_):\n    return numba.i8(), lambda c, *_: c.get_constant(numba.i8, 1)",
        FOREIGN,
    ),
    ("ALL[1](row)", "ALL = (1, numba.njit(lambda a: a[99]))", FOREIGN),
    (f"with numba.objmode():{HERE}\n    pass", "", FOREIGN),
    ("row[0] = ALL[0][0]", "ALL = (np.zeros(1),)", "frozen"),
    ("row[0] = helpers.ONE[0]", "ONE = np.zeros(1)", "frozen"),
    ("g()", "def g(a=np.zeros(1)):\n    return a[0]", "frozen"),
    (f"if frame[0]:\n    r = records[0]\nr['seen'] = 1{HERE}", "", "r may be used before"),
    ("g(frame, row)", f"def g(a, b):\n    a[0] = 1\n    np.add(a, b, a){HERE}", UNCHECKED),
    ("g(frame)", f"@register_jitable\ndef g(a):\n    a.take(99){HERE}", EITHER),
    ("g(frame)", f"def g(a):\n    h(a)\n@numba.njit\ndef h(a):\n    lenn(a){HERE}", "lenn"),
    ("g(3)", f"def g(n):\n    return h(n)\ndef h(n):\n    return g(n){HERE}", "calls itself"),
    ("for x in g():\n    pass", f"def g():\n    yield 1{HERE}", "yield"),
    (f"v = True\nif frame[0]:\n    v = 60\nreturn v{HERE}", "", MIXED),
    (f"v = frame[1] > 0 if frame[0] else 60\nw = v\nrow[0] = 1\nreturn w{HERE}", "", MIXED),
    (f"v = frame[0] == 0 or 60\nrow[0] = 1\nreturn v{HERE}", "", MIXED),
    (f"v = frame[0] == 0 or 60\nv &= frame[1] > 0\nreturn v{HERE}", "", MIXED),
    ("return g(frame)", "def g(a):\n    if a[0]:\n        return 60\n    return True", MIXED),
    ("return g(frame[0], b=60, a=True)", "def g(c, a, b):\n    return a if c else b", MIXED),
    (f"v = frame[0] == 0 or 60\nrow[0] = 1\nreturn g(v){HERE}", "def g(*a): return a[0]", MIXED),
    (f"v, n = g(frame)\nreturn v{HERE}", "def g(a):\n    return (a[0] == 0 or 60), 1", MIXED),
    ("return Pair(frame[0] == 0 or 60, 1).verdict", "", MIXED),
    ("return min(frame[0] == 0 or 60, 99)", "", MIXED),
    (f"for v in (frame[0] == 0 or 60, 99):\n    return v{HERE}", "", MIXED),
    ("return g(row)", "def g(a):\n    if a[0]:\n        return a[1] == 0 or 60", MIXED),
]


@pytest.mark.parametrize(("body", "helpers", "cause"), REFUSED)
def test_the_rest_is_refused_with_its_line(write, tmp_path, body, helpers, cause):
    function = write(body if HERE in body + helpers else body + HERE, helpers)
    with pytest.raises(pydrv.UsageError, match=cause) as error:
        pydrv.handler(*state())(function)
    file = tmp_path / ("helpers.py" if HERE in helpers else "mine.py")
    line = file.read_text().partition(HERE)[0].count("\n") + 1
    assert f"({file}, line {line})" in str(error.value)
    assert len(str(error.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("body", "helpers", "lengths"),
    [
        ("v = False\nif frame[0]:\n    v = 61\nreturn v", "", [61]),
        ("return frame[0] == 1 and 61", "", [61]),
        ("v = True\nif frame[0]:\n    v = frame[1] == 0\nreturn v", "", [64]),
        ("v = len(frame)\nif frame[0]:\n    v = 61\nreturn v", "", [64, 61]),
        ("return g(frame)", "def g(a):\n    if a[0]:\n        return False", [64]),
        ("return g(frame)", "def g(a):\n    if a[0]:\n        return 61", [64, 61]),
        ("return g(frame)", "def g(a):\n    if a[0]:\n        return 61\n    return False", [61]),
        ("v, n = g(frame)\nreturn n", "def g(a):\n    return (a[0] == 0 or 60), 62", [62, 62]),
        ("try:\n    return frame[99]\nexcept Exception:\n    return 61", "", [61, 61]),
        ("n = 60\nn += frame[0] == 1\nreturn n", "", [60, 61]),
    ],
)
def test_results_that_cannot_be_mistaken_keep_their_meaning(write, body, helpers, lengths):
    handler = pydrv.handler(*state())(write(body, helpers))
    sent, drops = forward(handler, [FRAME, b"\x01" + FRAME[1:]])
    assert list(map(len, sent)) == lengths
    assert drops == ({} if len(lengths) == 2 else {"handler_dropped": 1})


def test_a_handler_that_always_raises(write):
    handler = pydrv.handler(*state())(write("raise ValueError"))
    assert forward(handler, [FRAME]) == ([], {"handler_fault": 1})


def unchecked(code, container, index):
    return packet.bytes_of(code, container, False)


def test_a_compiler_that_loses_the_checks_is_found_out(monkeypatch):
    monkeypatch.setattr(packet, "subscripted", verb()(unchecked))
    jit._prove_confinement.cache_clear()
    with pytest.raises(pydrv.SetupError, match="could leave its arrays"):
        pydrv.handler(lambda frame: True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("numba.__version__ = '0.69.0'", "this is 0.69.0: pip install 'numba==0.68.*'"),
        ("numba.config.DISABLE_JIT = 1", "NUMBA_DISABLE_JIT"),
        ("sys.modules['numba'] = None", f"needs Numba: pip install 'numba=={TESTED}.*'"),
    ],
)
def test_a_numba_that_will_not_do_is_refused(change, message):
    script = f"import numba, pydrv, sys; {change}; pydrv.handler(lambda frame: True)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SetupError" in result.stderr
    assert message in result.stderr
