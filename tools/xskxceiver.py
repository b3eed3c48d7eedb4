"""Runs xskxceiver, the kernel's AF_XDP selftest, on two cabled igb ports of the lab.

The ports are on the kernel's zero-copy driver, or on pydrv's by way of `pydrv exec`. The program is
built once, from the Debian source of the lab's kernel, and kept in the user's cache. Its tests
give up after three seconds, so a busy host can fail them, except with --icount. The status is 1 if
any has no result.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pydrv.errors import SetupError
from pydrv.host.folders import cache_folder
from pydrv.lab import guest, image
from pydrv.lab.machine import Machine

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tools.script import run_script

SELFTESTS = "tools/testing/selftests"
WANTED = ("tools/arch", "tools/include", "tools/lib", f"{SELFTESTS}/bpf", f"{SELFTESTS}/*.h")
SOURCES = ("xskxceiver.c", "xsk.c", "network_helpers.c", "prog_tests/test_xsk.c")
INCLUDES = ("lib", "include", "include/uapi", "arch/x86/include", "testing/selftests")
RESULT = re.compile(r"^(?:not )?ok \d+ .*?(PASS|FAIL|SKIP): ZC ", re.MULTILINE)
RUN_SECONDS = 1800


class Driver(StrEnum):
    KERNEL = "kernel"
    PYDRV = "pydrv"


SET_UP = {
    # The tests count every packet, so Linux must send none, and all must arrive on one queue.
    # The emulated cable carries a burst in no time, which the default 256 slots cannot hold.
    Driver.KERNEL: """
        for port in eth0 eth1; do
            echo 1 > /proc/sys/net/ipv6/conf/$port/disable_ipv6
            ethtool -L $port combined 1
            ethtool -G $port rx 4096
            ip link set $port promisc on up
        done
        until ip link show eth0 | grep -q LOWER_UP && ip link show eth1 | grep -q LOWER_UP
        do sleep 0.2; done
    """,
    Driver.PYDRV: "pydrv bind 01:00.0 02:00.0 > /dev/null",
}
LAUNCHER = {
    Driver.KERNEL: "",
    Driver.PYDRV: "pydrv exec --port eth0=01:00.0 --port eth1=02:00.0 --",
}


def built(lab: image.Image) -> Path:
    """The program, in a folder of its own that the guest can share."""
    # The lab's own folder may be an export that cannot be written.
    program = cache_folder() / f"xskxceiver-{lab.folder.name}" / "xskxceiver"
    if not program.exists():
        release = re.search(rb"Linux version (\d+\.\d+)", lab.kernel.read_bytes())
        assert release
        package = f"linux-source-{release[1].decode()}"
        print(f"Building xskxceiver from {package} (about 200 MB)", file=sys.stderr)
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as work:
            tree = Path(work, "tree")
            packages = [package, "base-files", "libc6-dev", "libbpf-dev", "bpftool"]
            image.unpack_debian(packages, tree, image.default_mirror())
            unpack = ["tar", "-xf", f"usr/src/{package}.tar.xz", "--strip-components=1"]
            members = [f"{package}/{path}" for path in WANTED]
            subprocess.run([*unpack, "--wildcards", *members], cwd=tree, check=True)
            shutil.move(compile_in(tree), program)
    return program


def compile_in(tree: Path) -> Path:
    """Use the host's compilers, with the headers and libraries of the guest's Debian."""
    folder = tree / SELFTESTS / "bpf"

    def run(*command: str | Path) -> bytes:
        return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout

    headers = [f"-I{tree}/usr/include", f"-I{tree}/usr/include/x86_64-linux-gnu", "-I."]
    clang = [sys.executable, "-m", "ziglang", "clang", "--target=bpfel", "-O2", "-g", "-w"]
    run(*clang, *headers, "-c", "progs/xsk_xdp_progs.c", "-o", "xsk_xdp_progs.o")
    bpftool = image.program(tree, "usr/sbin/bpftool")
    skeleton = run(*bpftool, "gen", "skeleton", "xsk_xdp_progs.o")
    (folder / "xsk_xdp_progs.skel.h").write_bytes(skeleton)

    gcc = ["gcc", f"--sysroot={tree}", f"-B{tree / image.LIBRARIES}", "-O2", "-g", "-w", "-I."]
    gcc += [f"-I{tree}/tools/{path}" for path in INCLUDES]
    # network_helpers.c calls into the rest of the selftests, from functions that go unused here.
    gcc += ["-ffunction-sections", "-Wl,--gc-sections", "-pthread"]
    run(*gcc, *SOURCES, tree / "tools/lib/find_bit.c", "-lbpf", "-o", "xskxceiver")
    return folder / "xskxceiver"


def shell(running: guest.Guest, script: str, *, show: bool) -> str:
    """What a script printed, on either stream."""
    output = bytearray()

    def take(data: bytes) -> None:
        output.extend(data)
        if show:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()

    process = running.start(["sh", "-ec", script], take, take)
    process.close_input()
    if process.wait(RUN_SECONDS) is None:
        raise SetupError(f"no end after {RUN_SECONDS} s. Name single tests to find which hangs.")
    return output.decode(errors="replace")


def main(
    tests: Annotated[
        list[str] | None, typer.Argument(help="Names, each run by itself. All, if none is given.")
    ] = None,
    driver: Annotated[Driver, typer.Option(help="pydrv or kernel.")] = Driver.PYDRV,
    cpus: int = 2,
    icount: Annotated[
        bool, typer.Option(help="Let time follow instructions, not the host.")
    ] = False,
    verbose: Annotated[bool, typer.Option(help="Let xskxceiver print every packet.")] = False,
    path: Annotated[bool, typer.Option("--path", help="Only build it, and print where.")] = False,
) -> None:
    lab = image.build(lambda step: print(step, file=sys.stderr))
    program = built(lab)
    if path:
        print(program)
        return
    quoted = shlex.quote(str(program))
    machine = Machine(cpus=cpus, icount=icount)
    with guest.boot(lab, machine, [Path.cwd(), program.parent]) as running:
        known = re.findall(r"^\d+: (\w+)$", shell(running, f"{quoted} -l", show=False), re.M)
        chosen = [name.upper() for name in tests or known]
        if unknown := [name for name in chosen if name not in known]:
            raise typer.BadParameter(f"no test {unknown[0]}. There are {', '.join(known)}.")
        shell(running, SET_UP[driver], show=True)
        command = f"{LAUNCHER[driver]} stdbuf -oL {quoted} -i eth0 -i eth1 -m zc{' -v' * verbose}"
        commands = [f"{command} -t {known.index(name)}" for name in chosen] if tests else [command]
        output = "".join(shell(running, each, show=True) for each in commands)

    results = RESULT.findall(output)
    totals = Counter(results)
    unfinished = len(chosen) - len(results)
    print(
        f"\n{driver}: {totals['PASS']} passed, {totals['FAIL']} failed, {totals['SKIP']} skipped"
        + f", {unfinished} without a result" * bool(unfinished)
    )
    sys.exit(bool(unfinished))


if __name__ == "__main__":
    try:
        run_script(main)
    except SetupError as error:
        sys.exit(f"xskxceiver: {error}")
