"""Imports and cimports point down the layers of docs/architecture.md, and form no circle."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# A name stands for everything under it, and the longest name that fits a module counts.
CLIENTS = {"xsk", "packets", "tables", "_fast.batch", "_fast.loops", "_fast.handler"}
CLIENTS |= {"_fast.packet", "_fast.tables", "_fast.captures", "_fast.relay", "service"}
DRIVERS = {"ixgbe", "igb", "igbvf", "igc", "intel", "nic", "kernel", "tap", "_fast.drivers"}
DRIVERS |= {"virtio"}
MODEL = {"sim", "_fast.sim"}
LAYERS = [
    {"cli", "__main__"},
    {"api"},
    {"apps", "exec", "lab", "router", "watch"},
    {"ports", "specs", "chips", "other_nics"},
    {"tap"},
    {"ixgbe", "igb", "igbvf", "igc", "virtio", "kernel"},
    {"intel"},
    {"nic"},
    {"vfio", "_fast.drivers", *MODEL},
    CLIENTS | {"captures"},
    {"_fast.xsk", "nic.registers", "nic.access", "nic.observe"},
    {"device"},
    {"memory", "units", "filters"},
    {"_fast.base", "host"},
    {"lifetime"},
    {"errors"},
]
HEIGHT = {name: height for height, layer in enumerate(reversed(LAYERS)) for name in layer}
# Who must not know whom, although the layers would allow it.
STRANGERS = [
    ({"ixgbe"}, {"igb", "igc", "kernel"}),
    ({"igb"}, {"ixgbe", "igc", "kernel"}),
    ({"igc"}, {"ixgbe", "igb", "kernel"}),
    ({"igbvf"}, {"ixgbe", "igb", "igc", "kernel"}),
    ({"kernel", "tap"}, {"ixgbe", "igb", "igbvf", "igc", "intel", "nic"}),
    ({"virtio"}, {"ixgbe", "igb", "igbvf", "igc", "intel", "kernel"}),
    ({"nic"}, {"_fast.drivers"}),  # no vendor and no descriptor format
    ({"_fast.drivers"}, CLIENTS),  # A backend knows no pool.
    (DRIVERS, {"_fast.batch", "_fast.loops", "vfio", *MODEL}),
    ({"vfio"}, MODEL),
    (
        MODEL,
        {"vfio", "_fast.xsk", "nic.registers", "nic.access", *DRIVERS},
    ),
]
STATEMENT = re.compile(
    r"^\s*(?:from (pydrv[\w.]*) c?import (?:\(([^)]*)\)|(.*))|c?import (pydrv[\w.]*))", re.MULTILINE
)


def sources():
    """Each module's files, under its name less "pydrv."."""
    modules = {}
    for folder, prefix in ("pydrv", ()), ("cython_fast", ("_fast",)):
        for path in (ROOT / folder).rglob("*"):
            parts = (*prefix, *path.relative_to(ROOT / folder).with_suffix("").parts)
            if path.suffix in (".py", ".pyx", ".pxd") and not path.is_relative_to(
                ROOT / "pydrv/_fast"
            ):
                modules.setdefault(".".join(parts).removesuffix(".__init__"), []).append(path)
    return modules


SOURCES = sources()


def imported_by(module):
    """Imports inside functions and under TYPE_CHECKING count too."""
    found = set()
    for path in SOURCES[module]:
        for package, wrapped, names, plain in STATEMENT.findall(path.read_text()):
            package = (package or plain).removeprefix("pydrv").lstrip(".")
            for name in (wrapped or names or "_").split(","):
                if name.strip():
                    submodule = f"{package}.{name.split()[0]}".lstrip(".")
                    found.add(submodule if submodule in SOURCES else package)
    return found - {module, ""}


IMPORTS = {module: imported_by(module) for module in SOURCES if module not in ("__init__", "_fast")}


def part_of(module):
    return max((name for name in HEIGHT if f"{module}.".startswith(f"{name}.")), key=len)


def test_the_imports_are_found():
    assert {"_fast.xsk.ring", "_fast.batch.pool"} <= IMPORTS["_fast.batch.pump"]
    assert "_fast.batch.shaping" in IMPORTS["_fast.batch.batch"]
    assert {"intel.rss", "_fast.drivers.advanced.queue"} <= IMPORTS["intel.family"]


def test_imports_point_down():
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if HEIGHT[part_of(other)] > HEIGHT[part_of(module)]
    ]
    assert upward == []


@pytest.mark.parametrize(("some", "others"), STRANGERS, ids=lambda names: min(names))
def test_strangers_stay_apart(some, others):
    meetings = [
        (module, other)
        for module, imported in IMPORTS.items()
        for other in imported
        if part_of(module) in some and part_of(other) in others
    ]
    assert meetings == []


def test_there_is_no_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def modules_loaded_by(code, *arguments):
    code = f"import sys\ntry: {code}\nfinally: print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "demo --duration 10ms",
        "doctor sim:82599",
        "fwd sim:82599 --duration 10ms",
        "gen sim:82599 --rx sim:i226 --count 1",
        "capture sim:82576 -w /dev/null --duration 10ms",
        "xdpsock -i sim:82599 --txonly -C 1",
        "trace sim:82599 --summary",
    ],
)
def test_a_command_on_software_nics_does_not_load_netlink(command):
    loaded = modules_loaded_by("from pydrv.cli import main; main()", *command.split())
    assert "typer" in loaded
    assert not loaded & {"pyroute2", "asyncio"}


def test_the_public_names_load_numpy_and_nothing_else_heavy():
    loaded = modules_loaded_by("from pydrv import *")
    assert "numpy" in loaded
    assert not loaded & {
        "asyncio",
        "cypcap",
        "numba",
        "prometheus_client",
        "pyroute2",
        "rich",
        "typer",
    }
