"""The kernel's own stack talks to the examples, which run unchanged over VFIO and over xdp:."""

import hashlib
import random

import pytest


@pytest.fixture(params=["vfio", "xdp"])
def ports(request, igb):
    """The two middle ports. The host `left` is behind the first, and `right` the second."""
    for name, interface, net in [("left", "eth0", "10.0.1"), ("right", "eth3", "10.0.2")]:
        igb.namespace(name, interface, f"{net}.2/24")
    igb.run("ip -n left route add default via 10.0.1.1")
    if request.param == "xdp":
        return ["xdp:eth1", "xdp:eth2"]
    igb.run("pydrv bind 02:00.0 03:00.0")
    return ["02:00.0", "03:00.0"]


def start(lab, example, ports):
    job = lab.start(["python", f"examples/{example}.py", *ports])
    job.wait_for("running on")
    lab.wait_for_link("eth0", "left")
    # Python may not have opened its sockets yet.
    lab.run("until ping -c1 -W1 10.0.1.1; do :; done", namespace="left")
    return job


def ping(lab, address, *options):
    done = lab.run(["ping", "-c10", "-i0.05", "-W60", *options, address], namespace="left")
    assert " 0% packet loss" in done.stdout
    assert not any(complaint in done.stdout for complaint in ("BAD CHECKSUM", "wrong data", "DUP"))
    return done.stdout


def echo_over_tcp(lab):
    """Send 2 MB from left to right and back. Returns the address that `right` saw."""
    data = random.Random(1).randbytes(2_000_000)
    (lab.folder / "data").write_bytes(data)
    server = lab.start("socat -d -d -t300 TCP-LISTEN:5000,reuseaddr EXEC:cat", namespace="right")
    server.wait_for("listening on")
    client = f"socat -t300 - TCP:10.0.2.2:5000 < {lab.folder}/data | sha256sum"
    assert lab.run(client, namespace="left").stdout.split()[0] == hashlib.sha256(data).hexdigest()
    return server.wait_for(r"accepting connection from AF=2 ([\d.]+)")[1]


def test_the_kernel_uses_the_responder_the_nat_and_the_router(igb, ports):
    responder = start(igb, "responder", ports[:1])
    ping(igb, "10.0.1.1", "-s1471")
    responder.stop()

    nat = start(igb, "nat", ports)  # So far, `right` has no route to `left`.
    ping(igb, "10.0.2.2")
    assert echo_over_tcp(igb) == "10.0.2.1"
    nat.stop()

    igb.run("ip -n right route add default via 10.0.2.1")
    router = start(igb, "router", ports)
    assert "ttl=63" in ping(igb, "10.0.2.2", "-s4000")
    assert echo_over_tcp(igb) == "10.0.1.2"
    router.stop()
