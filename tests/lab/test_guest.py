"""The guest is the machine that the docs describe."""

import json
import sys

import pytest

PORTS = [f"0000:0{bus}:00.0" for bus in (1, 2, 3, 4)]


def groups(lab):
    links = [f"/sys/bus/pci/devices/{port}/iommu_group" for port in PORTS]
    return lab.run(["realpath", "-e", *links]).stdout.split()


def test_four_isolated_ports_and_no_other_network(lab):
    links = json.loads(lab.run("ip -d -j link").stdout)
    assert {link["ifname"]: link.get("parentdev") for link in links} == {
        "lo": None,
        **{f"eth{index}": port for index, port in enumerate(PORTS)},
    }
    assert len(set(groups(lab))) == 4


def test_cables_join_neighbours_only(lab):
    for index in range(4):
        lab.namespace(f"n{index}", f"eth{index}", f"10.0.0.{index + 1}/24")
    for index in range(4):
        lab.wait_for_link(f"eth{index}", f"n{index}")
    lab.run("ping -c 1 -w 60 10.0.0.2", namespace="n0")
    lab.run("ping -c 1 -w 60 10.0.0.4", namespace="n2")
    assert lab.run("ping -c 1 -W 1 10.0.0.3", namespace="n1", check=False).returncode == 1


def test_the_callers_python_runs_for_any_user(igb):
    code = "import sys, ctypes, numpy, pydrv; print(sys.version, pydrv.__file__)"
    expected = f"{sys.version} {sys.modules['pydrv'].__file__}\n"
    assert igb.python(code, user="student").stdout == expected


def test_the_student_can_be_become_and_can_lock_memory(igb):
    done = igb.run("su student -c 'id -un; ulimit -l'; runuser -u student -- id -un")
    assert done.stdout.split() == ["student", "unlimited", "student"]


def test_an_edit_on_the_host_is_seen_at_once(igb):
    file = igb.folder / "edited"
    for text in ("before", "after, and longer", "later, and longer"):
        file.write_text(text)
        assert igb.run(["cat", file]).stdout == text


def test_the_callers_libraries_are_read_only(igb):
    done = igb.python("import os; open(os.__file__ + '.new', 'w')", check=False)
    assert "Read-only file system" in done.stderr


def test_the_compiler_and_dpdk_work(igb):
    igb.run("echo '#include <xdp/xsk.h>\nint main() {}' | cc -xc - -lxdp -o /tmp/a && /tmp/a")
    done = igb.run("dpdk-testpmd --no-pci --in-memory --vdev net_af_packet0,iface=lo -- "
                   "--total-num-mbufs 2048")  # fmt: skip
    assert "Forward statistics for port 0" in done.stdout


def test_a_skip_inside_the_guest_is_a_failure(igb):
    file = igb.folder / "test_inside.py"
    file.write_text("import pytest\ndef test_runs(): pass\ndef test_skips(): pytest.skip()\n")
    assert igb.pytest(file, "-k", "runs") == ["test_runs"]
    with pytest.raises(AssertionError, match="1 skipped"):
        igb.pytest(file)


def test_other_hardware(boot_lab):
    lab = boot_lab(shared_group=True, cpus=3)
    first, second, third, fourth = groups(lab)
    assert second == third
    assert len({first, second, fourth}) == 3
    assert lab.run("nproc").stdout == "3\n"
