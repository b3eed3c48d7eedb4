"""Network namespaces of a test's own, so that XDP never touches this machine's interfaces."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from pydrv.host.findings import has_problem
from pydrv.host.namespaces import CLONE_NEWNET, OWN_NAMESPACE
from pydrv.host.syscalls import checked, libc
from pydrv.kernel.checks import examine

# Without IPv6 an interface sends nothing of its own accord.
SILENT = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6"


class Namespace:
    """It lives as long as a process that waits for this one's pipe, so it cannot be left over."""

    def __init__(self):
        if os.geteuid() or has_problem(examine("lo", 1 << 30)):
            pytest.skip("xdp: ports need root")
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", f"{SILENT}; echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            pytest.skip("this machine does not allow network namespaces")
        self.pid = self._holder.pid

    @contextmanager
    def entered(self):
        """Move this thread, and the processes that it starts, into the namespace."""
        with open(OWN_NAMESPACE) as home, open(f"/proc/{self.pid}/ns/net") as here:
            checked(libc.setns(here.fileno(), CLONE_NEWNET))
            try:
                yield self
            finally:
                checked(libc.setns(home.fileno(), CLONE_NEWNET))

    def run(self, script):
        with self.entered():
            return subprocess.check_output(["sh", "-ec", script], text=True)

    def veth(self, one, other, peer=None, options=""):
        """Make a pair, with the other end in `peer` if that is given, and set both ends up."""
        peer = peer or self
        self.run(
            f"ip link add {one} {options} type veth peer name {other} {options} netns {peer.pid}; "
            f"ip link set {one} up"
        )
        peer.run(f"ip link set {other} up")

    def describe(self, interface):
        return json.loads(self.run(f"ip -json -details link show {interface}"))[0]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._holder.kill()
        self._holder.communicate()
