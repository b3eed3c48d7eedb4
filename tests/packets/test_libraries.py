"""Handlers in C, loaded from shared libraries."""

import os
import shutil

import pytest

import pydrv
from pydrv.packets.handlers import load_handler
from tests.packets.handling import build_library, forward

PACKET = bytes(range(100))
CUT = "unsigned f(char *data, unsigned length, unsigned room, void *context) { return length - 2; }"
COUNT = "unsigned f(void) { static unsigned length = %d; return ++length; }"
ASK_ANOTHER = "unsigned length(void); unsigned f(void) { return length(); }"


def length_after(path):
    [packet], _ = forward(load_handler(f"{path}:f"), [PACKET])
    return len(packet)


def test_a_function_is_found_by_its_name(tmp_path):
    library = build_library(tmp_path / "cut.so", CUT)
    assert forward(load_handler(f"{library}:f"), [PACKET]) == ([PACKET[:98]], {})
    with pytest.raises(pydrv.UsageError, match=r"cut\.so has no trim"):
        load_handler(f"{library}:trim")


def test_variables_are_kept_only_while_the_same_file_is_unchanged(tmp_path):
    first, second = (build_library(tmp_path / f"{start}.so", COUNT % start) for start in (60, 70))
    live = tmp_path / "live.so"
    lengths = [length_after(shutil.copy(each, live)) for each in (first, first, second, first)]
    assert lengths == [61, 62, 71, 61]
    assert length_after(first) == 61


@pytest.mark.parametrize("size", [0, 30, 100, 1000, 4096, 8192])
def test_a_file_that_is_half_written_is_refused(tmp_path, size):
    os.truncate(library := build_library(tmp_path / "cut.so", CUT), size)
    with pytest.raises(pydrv.UsageError, match="not a whole 64-bit shared library"):
        load_handler(f"{library}:f")


@pytest.mark.parametrize("folder", ["{}/lib", "$ORIGIN/../lib"])
def test_the_remedies_for_a_missing_library_lead_to_one_that_loads(tmp_path, folder):
    name = f"length{len(folder)}"  # The loader would remember the other case's.
    build_library(tmp_path / f"lib/lib{name}.so", "unsigned length(void) { return 62; }")
    library, options = tmp_path / "bin/cut.so", []
    descriptors = os.listdir("/proc/self/fd")
    for message, remedy in [
        ("undefined symbol: length: link with -l", [f"-L{tmp_path}/lib", f"-l{name}"]),
        (f"lib{name}.so: cannot open .*-rpath", [f"-Wl,-rpath,{folder.format(tmp_path)}"]),
    ]:
        with pytest.raises(pydrv.UsageError, match=message):
            load_handler(f"{build_library(library, ASK_ANOTHER, *options)}:f")
        options += remedy
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    assert length_after(build_library(library, ASK_ANOTHER, *options)) == 62
    assert os.listdir(library.parent) == ["cut.so"]


def test_origin_works_in_a_folder_that_takes_no_link(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("pathlib.Path.symlink_to", refuse)  # No permission would stop root.
    build_library(tmp_path / "libbeside.so", "unsigned length(void) { return 62; }")
    options = f"-L{tmp_path}", "-lbeside", "-Wl,-rpath,$ORIGIN"
    for extra in 0, 1:
        source = ASK_ANOTHER.replace("length();", f"length() + {extra};")
        assert length_after(build_library(tmp_path / "cut.so", source, *options)) == 62 + extra


def test_a_library_for_another_processor_is_to_be_built_again(tmp_path):
    code = bytearray((library := build_library(tmp_path / "cut.so", CUT)).read_bytes())
    code[18] = 243  # e_machine: RISC-V
    library.write_bytes(code)
    with pytest.raises(pydrv.UsageError, match="build it for this machine"):
        load_handler(f"{library}:f")
