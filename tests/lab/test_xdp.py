"""`xdp:` ports on the kernel's igb and ixgbe drivers."""

import signal

from tests.lab.test_forwarding import assert_no_ping_is_lost, assert_tcp_arrives_intact

SETTINGS = """
    for name in eth1 eth2; do
        ip -details link show $name | sed -E 's/qdisc [a-z_]+//'
        ethtool -k $name
        ethtool -l $name
        cat /sys/class/net/$name/{napi_defer_hard_irqs,gro_flush_timeout}
    done
"""


def test_tagged_tcp_crosses_fwd_and_a_kill_leaves_no_trace(lab):
    for namespace, interface, host in ("left", "eth0", 1), ("right", "eth3", 2):
        lab.namespace(namespace, interface, f"10.9.0.{host}/24")
        lab.run(f"""
            ip -n {namespace} link add tagged link {interface} up type vlan id 5
            ip -n {namespace} address add 10.0.0.{host}/24 dev tagged
        """)
    before = lab.run(SETTINGS).stdout
    fwd = lab.start(["pydrv", "fwd", "xdp:eth1,zero-copy", "xdp:eth2,zero-copy,busy-poll"])
    while lab.run("ping -c 1 -W 1 10.0.0.2", namespace="left", check=False).returncode:
        assert fwd.process.status is None, fwd.stderr
    assert_no_ping_is_lost(lab, 200)
    assert_tcp_arrives_intact(lab, 5_000_000)
    assert lab.run(SETTINGS).stdout != before

    fwd.stop(signal.SIGKILL, check=False)
    lab.run("while ss --listening --all --unix | grep pydrv-xdp; do sleep 0.2; done")
    assert lab.run(SETTINGS).stdout == before


def test_zero_copy_without_need_wakeup_and_with_busy_polling(lab):
    lab.run("sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1 net.ipv6.conf.eth1.disable_ipv6=1")
    code = """
        import time
        import pydrv
        from tests.traffic import numbered, packets

        names = ["xdp:eth0,no-need-wakeup", "xdp:eth1,busy-poll"]
        ports = pydrv.open_together(names, zero_copy=True, link_timeout=60)
        try:
            ports[0].socket(pydrv.Umem(frame_size=2048))
        except pydrv.Error as error:
            print(error)
        umem = pydrv.Umem()
        near, far = (port.socket(umem) for port in ports)
        while not pydrv.poll([near, far], 0.1):  # Until both NICs have their frames.
            near.send(umem.batch(numbered(1)))
        for first in range(1, 1000, 50):
            near.send(umem.batch(numbered(50, first=first)))
            returned = []
            while len(returned) < 50:
                assert pydrv.poll([near, far], 60)
                far.send(far.receive())
                returned += [data for data in packets(near.receive()) if [data] != numbered(1)]
            assert returned == numbered(50, first=first)
        # Unless Tx is woken, each of these waits two seconds for the driver's watchdog.
        deadline = time.monotonic() + 60
        for _ in range(200):
            far.send(umem.batch(numbered(1)))
            assert far.flush(max(deadline - time.monotonic(), 0))
        print(*(port.mode for port in ports))
    """
    refusal, modes = lab.python(code).stdout.splitlines()
    assert "use frame_size=4096" in refusal
    assert modes == "zero-copy zero-copy"
