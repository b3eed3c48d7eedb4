"""Runs handlers among software NICs."""

import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pydrv
from pydrv import sim


@contextmanager
def sockets(count, mtu=1500, frames=1024, **geometry):
    """On one UMEM, no byte of which is zero to begin with, and from which no frame may leak."""
    with ExitStack() as stack:
        ports = [stack.enter_context(pydrv.open("sim:82599", mtu=mtu)) for _ in range(count)]
        umem = pydrv.Umem(frames, hugepages=False, **geometry)
        umem.data[:] = 0xEE
        yield [port.socket(umem) for port in ports]
        assert umem.audit()["application"] == 0


def run_until_received(routes, handler, total, **options):
    deadline = time.monotonic() + 60
    while sum(socket.totals().received for socket in routes) < total:
        assert time.monotonic() < deadline
        pydrv.run(routes, handler, duration=0.002, **options)


def drops(all_sockets):
    return dict(sum((Counter(socket.totals().drops) for socket in all_sockets), Counter()))


def forward(handler, frames, batch=256, **options):
    """What comes out of port 1 when these arrive at port 0, and the drops."""
    with sockets(2, **options) as (left, right):
        sim.inject(left.port, frames)
        run_until_received({left: right}, handler, len(frames), batch=batch)
        return sim.drain(right.port), drops([left, right])


def from_source(source, **names):
    """The function `f` that this text defines."""
    exec(source, names)
    return names["f"]


def build_library(path, source, *options):
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return path
