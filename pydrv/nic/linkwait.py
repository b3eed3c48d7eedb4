"""Waiting for a link, which can take eight seconds."""

from typing import TYPE_CHECKING

from pydrv.errors import LinkError
from pydrv.nic.observe import step
from pydrv.xsk.reports import Link

if TYPE_CHECKING:
    from pydrv.nic.port import NicPort


@step
def wait_for_link(port: "NicPort", timeout: float) -> Link:
    """Wait for the link, helping it along where the medium needs that."""
    regs, phy = port.regs, port.nic.phy
    deadline = port.device.now() + timeout

    def up() -> bool:
        with port.lock:
            if phy.link():
                return True
            phy.tend()
            return False

    # An 82599 gets one more reset, early enough to leave a slow link its eight seconds.
    if phy.reset_after and timeout > 2 * phy.reset_after and not regs.until(up, phy.reset_after):
        port.watchdog.restart()
    if not regs.until(up, deadline - port.device.now()):
        raise LinkError(
            f"{port.name} has no link after {timeout:g} s: {port.link.reason}. Check the cable "
            "and that the far end is up. link_timeout=0 opens a port without waiting."
        )
    with port.lock:
        port.watchdog.had_link = True
        phy.wait_for_partner()
    return port.link
