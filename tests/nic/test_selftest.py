import json

import pytest
from typer.testing import CliRunner

import pydrv
from pydrv.apps import selftest
from pydrv.cli.app import app
from pydrv.cli.commands import selftest as command
from pydrv.intel import counters
from pydrv.ixgbe.driver import Ixgbe


def run(*arguments):
    assert command.selftest in [each.callback for each in app.registered_commands]
    return CliRunner().invoke(app, ["selftest", *arguments])


@pytest.mark.parametrize("chip", ["82599", "x550", "82576", "i350", "i211", "i226"])
def test_it_passes_with_no_cable(chip, monkeypatch):
    class Unplugged(pydrv.sim.SoftwareNic):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            if chip == "82599":
                self.insert_module("empty")
            self.faults.unplugged = True

    monkeypatch.setattr(pydrv.sim, "SoftwareNic", Unplugged)
    done = run(f"sim:{chip}", "--json")
    report = json.loads(done.stdout)
    assert [check["result"] for check in report["checks"]] == ["pass"] * 5, report
    assert report["facts"]["link after 1 s"].startswith("down")
    assert (done.exit_code, report["passed"]) == (0, True)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "line"),
    [
        (
            Ixgbe,
            "start_receiving",
            lambda self: None,
            "loopback    fail     of 256 packets, 0 came",
        ),
        (counters, "CRC", 0, "counters    fail     rx_bytes is"),
        (Ixgbe, "set_up_interrupts", lambda self: None, "interrupts  fail     queue 0 raised no"),
    ],
)
def test_a_failure_gives_a_report_with_the_registers(monkeypatch, owner, name, broken, line):
    monkeypatch.setattr(selftest, "PATIENCE", 0.1)
    monkeypatch.setattr(owner, name, broken)
    done = run("sim:82599")
    assert done.exit_code == 1
    for text in line, "82599 (8086:10fb, simulated)", "shutdown    not run", "RXDCTL[0]", "FAILED":
        assert text in done.stdout


@pytest.mark.parametrize("chip", ["82599", "x550", "i350", "i225"])
def test_a_link_that_a_management_controller_has_claimed_is_not_looped(chip, monkeypatch):
    class Shared(pydrv.sim.SoftwareNic):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.faults.firmware_veto = True

    monkeypatch.setattr(pydrv.sim, "SoftwareNic", Shared)
    report = selftest.selftest(f"sim:{chip}")
    assert [check.result for check in report.checks] == ["pass", *["skipped"] * 3, "pass"]
    assert report.passed and "management" in report.checks[1].detail


def test_a_kernel_port_is_sent_to_ethtool():
    with pytest.raises(pydrv.UsageError, match="ethtool -t"):
        selftest.selftest("xdp:eth0")
