"""What `make` does on a system that is not Debian, without root, or with the wrong Python."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual import CHECKOUT

BASICS = "env find grep id ls make rm sh uname"
OLD_PYTHON = '[ "$1" = --version ] && echo Python 3.10.12'
VENV = ".venv/pyvenv.cfg"


class System:
    """A checkout's set-up, and a PATH with only the programs that a test puts on it."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        for name in "bin", "cython_fast", "tools":
            (folder / name).mkdir(parents=True)
        for name in "Makefile", "tools/install-packages", "tools/make-venv":
            shutil.copy(CHECKOUT / name, folder / name)
        for name in BASICS.split():
            (self.bin / name).symlink_to(shutil.which(name))

    def add(self, name, script=""):
        program = self.bin / name
        program.parent.mkdir(parents=True, exist_ok=True)
        program.unlink(missing_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def add_python(self, name):
        (self.bin / name).symlink_to(Path(sys.executable).resolve())

    def run(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # Under qemu-user, Python cannot start without the emulator's settings.
        environment = {name: os.environ[name] for name in os.environ if name.startswith("QEMU_")}
        environment["PATH"] = str(self.bin)
        done = subprocess.run(command, cwd=self.folder, env=environment, **pipes)
        return done.returncode, done.stdout


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_another_operating_system_is_sent_to_the_container(system):
    system.add("uname", "echo Darwin")
    status, output = system.run("make", "demo")
    assert status and "Linux only" in output and "container" in output


def test_without_apt_only_what_is_missing_is_named(system):
    system.add("ping")
    system.add("tshark")
    wanted = "iputils-ping", "tshark", "chromium"
    message = "This system has no apt, and lacks what Debian calls: chromium\n"
    assert system.run("tools/install-packages", *wanted) == (0, message)


@pytest.mark.parametrize("sudo", [None, '[ "$1" = -n ] || echo asked for a password; exit 1'])
def test_without_root_what_is_missing_is_named(system, sudo):
    system.add("id", '[ "$1" = -u ] && echo 1000 || echo students')
    system.add("apt-get", "echo apt-get was run")
    if sudo:
        system.add("sudo", sudo)
    message = "Some packages are missing. Root can add them with: apt-get install tshark\n"
    assert system.run("tools/install-packages", "tshark") == (0, message)


def test_an_old_python_or_no_compiler_is_refused_before_anything_is_made(system):
    system.add("python3", OLD_PYTHON)
    status, output = system.run("make", VENV)
    assert status and "needs Python 3.11 or later, and the PATH has none" in output
    system.add_python("python3.12")
    status, output = system.run("make", VENV, "PYTHON=python3")
    assert status and "PYTHON=python3 gives: Python 3.10.12" in output
    system.add("no-python")
    for wrong in "no-python", "absent":
        status, output = system.run("make", VENV, f"PYTHON={wrong}")
        assert status and f"PYTHON={wrong} is not a Python that runs" in output
    status, output = system.run("make", VENV)
    # The Python that runs the tests may lack its own packages too.
    assert status and re.search("cannot be compiled without:.* gcc libc6-dev", output)
    assert not (system.folder / ".venv").exists()


@pytest.mark.slow
def test_a_venv_of_an_old_python_is_replaced_and_a_good_one_kept(system):
    for name in "python3", "../.venv/bin/python", "../.venv/bin/pip":
        system.add(name, OLD_PYTHON)
    system.add("gcc")
    system.add_python("python3.12")
    status, output = system.run("make", VENV)
    assert status == 0 and "Replacing .venv" in output
    assert system.run(".venv/bin/pip", "--version")[0] == 0
    made = (system.folder / VENV).stat()
    for choice in [], ["PYTHON=python3.12"]:
        assert system.run("make", VENV, *choice) == (0, "")
    assert (system.folder / VENV).stat().st_mtime_ns == made.st_mtime_ns


@pytest.mark.slow
@pytest.mark.parametrize("original_stays", [False, True])
def test_a_venv_that_came_from_another_folder_is_replaced(tmp_path, original_stays):
    """Its scripts name their Python by its path, and would fail or run the other checkout."""
    first, second = System(tmp_path / "first"), System(tmp_path / "second one")
    for system in first, second:
        system.add("gcc")
        system.add_python("python3")
    assert first.run("make", VENV) == (0, "")
    shutil.copytree(first.folder / ".venv", second.folder / ".venv", symlinks=True)
    if not original_stays:
        shutil.rmtree(first.folder / ".venv")
    status, output = second.run("make", VENV)
    assert status == 0 and "Replacing .venv" in output
    assert "second one/.venv" in second.run(".venv/bin/pip", "--version")[1]
    assert second.run("make", VENV) == (0, "")
