"""The main job: `pydrv fwd` over real VFIO joins two of the kernel's own network stacks."""

import hashlib
import json
import random

MIDDLE = "02:00.0 03:00.0"


def join_the_outer_ports(lab, user):
    lab.run("ip link set eth1 up; ip link set eth2 up")  # so that the kernel's driver has used them
    lab.namespace("left", "eth0", "10.0.0.1/24")
    lab.namespace("right", "eth3", "10.0.0.2/24")
    lab.run(f"pydrv bind {MIDDLE} --user {user}")
    fwd = lab.start(f"exec pydrv fwd {MIDDLE} --json", user=user)
    while lab.run("ping -c 1 -W 1 10.0.0.2", namespace="left", check=False).returncode:
        assert fwd.process.status is None, fwd.stderr
    return fwd


def assert_no_ping_is_lost(lab, count):
    # One at a time, each with all the time that a slow guest may need.
    script = f"""
        import socket
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP) as ping:
            ping.settimeout(60)
            for number in range({count}):
                payload = number.to_bytes(2) * (1 + number % 736)
                ping.sendto(bytes([8, 0, 0, 0, 0, 0, 0, 0]) + payload, ("10.0.0.2", 0))
                assert ping.recv(2000)[8:] == payload, number
    """
    lab.run("sysctl -w net.ipv4.ping_group_range='0 0'", namespace="left")
    lab.python(script, namespace="left")


def assert_tcp_arrives_intact(lab, size):
    data = random.Random(0).randbytes(size)
    (lab.folder / "data").write_bytes(data)
    receiver = lab.start("socat -u -b 65536 TCP-LISTEN:5001 - | sha256sum", namespace="right")
    target = "TCP:10.0.0.2:5001,retry=500,interval=0.2"
    lab.run(["socat", "-u", "-b", "65536", lab.folder / "data", target], namespace="left")
    assert receiver.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_ping_and_tcp_cross_pydrv_and_the_kernel_gets_its_ports_back(lab):
    fwd = join_the_outer_ports(lab, "root")
    assert_no_ping_is_lost(lab, 1000)
    assert_tcp_arrives_intact(lab, 50_000_000)
    totals = json.loads(fwd.stop().stdout.splitlines()[-1])
    assert totals["sent"] == totals["received"] > 2000 + 50_000_000 // 1500

    lab.run(f"pydrv unbind {MIDDLE}")
    second, third = lab.run("basename -a /sys/bus/pci/devices/0000:0[23]:00.0/net/*").stdout.split()
    lab.namespace("second", second, "10.0.0.3/24")
    lab.namespace("third", third, "10.0.0.4/24")
    for namespace, address in ("second", "10.0.0.1"), ("third", "10.0.0.2"):
        lab.run(f"until ping -c 1 -W 1 {address}; do sleep 0.2; done", namespace=namespace)


def test_an_ordinary_user_forwards(lab):
    fwd = join_the_outer_ports(lab, "student")
    assert_no_ping_is_lost(lab, 1000)
    assert_tcp_arrives_intact(lab, 2_000_000)
    fwd.stop()
