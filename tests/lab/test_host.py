"""Setting a machine up, on a real kernel."""

import json


def findings(done):
    report = json.loads(done.stdout)
    assert report["ready"] == (done.returncode == 0)
    return {each["topic"]: each for each in report["findings"] if each["level"] != "ok"}


def test_vfio_memory_and_binding(igb):
    assert igb.pytest("--noconftest", "tests/lab/vfio_in_guest.py")


def test_an_unprivileged_user_is_led_to_a_working_port(igb):
    pool = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
    reserved = igb.run(f"cat {pool}").stdout.strip()
    limited = ["prlimit", "--memlock=65536"]
    assert "igb (eth1) -> vfio-pci" in igb.run("pydrv bind eth1").stdout
    igb.run(f"echo 0 > {pool}")
    try:
        doctor = igb.run([*limited, "pydrv", "doctor", "--json"], user="student", check=False)
        found = findings(doctor)
        assert list(found) == ["access", "locked memory", "huge pages"]
        assert "denied" in found["access"]["text"]

        command = [*limited, "pydrv", "fwd", "02:00.0", "sim:82599"]
        refused = igb.run(command, user="student", check=False)
        assert refused.returncode == 1 and "Traceback" not in refused.stderr
        assert all(finding["text"] in refused.stderr for finding in found.values())

        igb.run(found["access"]["fix"].removeprefix("$ sudo "), env={"USER": "student"})
        holder = igb.start(
            f"""
            ulimit -Sl 64; ulimit -Hl {64 << 10}
            exec setpriv --reuid student --regid student --clear-groups python -c '
            import pydrv, signal
            socket = pydrv.open("02:00.0", link_timeout=0).socket(pydrv.Umem())
            print("open", flush=True)
            signal.pause()'
            """
        )
        holder.wait_for("(?m)^open")
        holder.wait_for("on ordinary pages")
    finally:
        igb.run(f"echo {reserved} > {pool}")

    busy = findings(igb.run("pydrv doctor 02:00.0 --json", check=False))
    assert list(busy) == ["busy"]
    assert "another process holds this group" in busy["busy"]["text"]
    assert "python (pid " in busy["busy"]["text"]
    holder.stop(check=False)
    assert "vfio-pci -> igb (eth1)" in igb.run("pydrv unbind 02:00.0").stdout


def test_without_an_iommu(boot_lab):
    lab = boot_lab(iommu=False)
    refused = lab.run("pydrv bind 02:00.0", check=False)
    assert refused.returncode == 1
    assert "nothing was changed" in refused.stderr and "firmware settings" in refused.stderr
    # Past that check, it is the kernel that refuses, halfway through.
    undone = lab.python("""
        from pydrv import SetupError
        from pydrv.host import binding, pci
        binding._refuse_if_unsafe = lambda *arguments, **options: None
        try:
            binding.bind([port := pci.find_device("eth1")])
        except SetupError as error:
            print(error, port.driver, (port.path / "driver_override").read_text())
    """)
    assert "Invalid argument" in undone.stdout
    assert undone.stdout.split()[-2:] == ["igb", "(null)"]


def test_two_ports_in_one_group(boot_lab):
    lab = boot_lab(shared_group=True)
    lab.run("modprobe -r vfio-pci; ip link set eth2 up; ip route add default dev eth2")
    warning = lab.run("pydrv bind 02:00.0").stderr
    assert "0000:03:00.0 (eth2) is bound to igb and is IN USE: eth2 has the default" in warning
    lab.python("""
        import pydrv
        from pydrv.host import binding, memlock, pci
        try:
            pydrv.open("02:00.0")
            raise SystemExit("it opened")
        except pydrv.SetupError as error:
            assert [finding.topic for finding in error.findings] == ["group"], error
        blocker = pci.find_device("eth2")
        assert "pcieport" in {member.driver for member in blocker.group_members}
        binding.bind([blocker], force=True)
        umem = pydrv.Umem()
        ports = [pydrv.open(name, link_timeout=0) for name in ("02:00.0", "03:00.0")]
        sockets = [port.socket(umem) for port in ports]
        assert umem.memory.size < memlock.locked() < 2 * umem.memory.size
    """)
