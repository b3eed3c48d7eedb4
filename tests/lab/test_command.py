"""`pydrv lab run` and `shell`, from the outside. Each test is a boot, so each checks much."""

import os
import random
import re
import select
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from tests.lab.harness import DEADLINE

pytestmark = pytest.mark.usefixtures("lab_image")
LAB = [sys.executable, "-m", "pydrv", "lab"]


def read_until(descriptor, pattern):
    seen = b""
    while not re.search(pattern, seen):
        assert select.select([descriptor], [], [], DEADLINE)[0], seen
        data = os.read(descriptor, 4096)
        assert data, seen
        seen += data
    return seen


def children(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes() != b""  # a zombie has none
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_streams_arguments_folder_and_status_pass_through(tmp_path):
    folder = tmp_path / "it's, a $folder"
    folder.mkdir()
    data = random.Random(1).randbytes(1_000_000)
    words = ["two words", "$(reboot)", "'\"", "", "--help", "é\n"]
    script = """
        cat; printf '%s|' "$@" > /dev/stderr; pwd > written; pydrv --help > help
        sleep 1000 & exit 7
    """
    command = [*LAB, "run", "--", "sh", "-c", script, "sh", *words]
    done = subprocess.run(command, input=data, capture_output=True, cwd=folder)
    assert done.stderr.decode() == "".join(f"{word}|" for word in words)
    assert done.stdout == data
    assert done.returncode == 7
    assert (folder / "written").read_text() == f"{folder}\n"
    assert "Usage: pydrv" in (folder / "help").read_text()


def test_ctrl_c_reaches_the_command_and_leaves_nothing_behind(tmp_path):
    script = "trap 'echo totals; exit 3' INT; echo started; while :; do sleep 1; done"
    with subprocess.Popen(
        [*LAB, "run", "sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as lab:
        read_until(lab.stdout.fileno(), b"started\n")
        (qemu,) = children(lab)
        lab.send_signal(signal.SIGINT)
        assert lab.stdout.read() == b"totals\n"
    assert lab.returncode == 3
    assert not is_running(qemu)
    assert not list(tmp_path.iterdir())


def test_the_guest_does_not_outlive_a_killed_lab(tmp_path):
    with subprocess.Popen(
        [*LAB, "run", "--nic", "82599", "sh", "-c", "echo started; sleep 1000"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as lab:
        read_until(lab.stdout.fileno(), b"started\n")
        server_and_qemu = children(lab)
        lab.kill()
    assert len(server_and_qemu) == 2
    deadline = time.monotonic() + DEADLINE
    while any(map(is_running, server_and_qemu)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_shell_has_a_terminal_and_gives_ours_back():
    terminal, far_end = os.openpty()
    termios.tcsetwinsize(terminal, (31, 97))
    before = termios.tcgetattr(far_end)
    with subprocess.Popen([*LAB, "shell"], stdin=far_end, stdout=far_end, stderr=far_end) as lab:
        try:
            read_until(terminal, rb"root@lab.*# ")
            os.write(terminal, b"sh -c 'stty size; exec sleep 1000'\r")
            read_until(terminal, b"31 97")
            os.write(terminal, b"\x03")
            read_until(terminal, rb"root@lab.*# ")
            os.write(terminal, b"exit 5\r")
            assert lab.wait(DEADLINE) == 5
        finally:
            lab.kill()
    assert termios.tcgetattr(far_end) == before
    os.close(terminal)
    os.close(far_end)


def test_a_crash_of_the_guest_is_an_error():
    command = [*LAB, "run", "sh", "-c", "echo c > /proc/sysrq-trigger"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 1
    assert "the lab stopped before the command ended" in done.stderr
    assert "Kernel panic" in done.stderr


def test_a_failed_build_says_why_and_leaves_no_image(tmp_path):
    done = subprocess.run(
        [*LAB, "build", "--mirror", f"copy://{tmp_path}/no-mirror"],
        env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "name another Debian mirror" in done.stderr
    assert [path.name for path in (tmp_path / "pydrv").iterdir()] == ["lab.lock"]


def test_anybodys_device_server_is_attached(tmp_path):
    serve = [sys.executable, "-m", "pydrv.sim.serve", "a", "b"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(serve, cwd=tmp_path, **pipes) as server:
        assert server.stdout.readline() == b"ready\n"
        script = "cat /sys/class/net/eth*/device/device"
        command = [*LAB, "run", "--cpus", "1", "--nic", "vfio-user:a,b", "sh", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert done.stdout.split() == ["0x10fb", "0x10fb"], done.stderr


def test_dma_to_an_unmapped_address_fails_the_run():
    stray_ring = """if True:
        import pydrv
        from pydrv.host import binding, pci
        binding.bind([pci.find_device("01:00.0")])
        with pydrv.open("01:00.0") as port:
            # Transmit queue 1: its base, length, enable bit and tail.
            for offset, value in (0x6040, 0x5000), (0x6048, 1024), (0x6068, 1 << 25), (0x6058, 1):
                port.device.bar.write32(offset, value)
            port.device.sleep(0.1)
        print("the guest noticed nothing")
    """
    command = [*LAB, "run", "--cpus", "1", "--nic", "82599", "python", "-c", stray_ring]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.stdout == "the guest noticed nothing\n", done.stderr
    assert done.returncode == 1
    assert "the software 82599 caught its driver" in done.stderr
    assert "0x5000" in done.stderr
