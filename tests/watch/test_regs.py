import pytest

import pydrv
from pydrv import sim
from pydrv.watch.dump import read_registers
from tests.traffic import numbered


@pytest.mark.parametrize("chip", sim.CHIPS)
def test_a_dump_empties_no_counter_and_takes_no_semaphore(chip):
    with pydrv.open(f"sim:{chip}") as port:
        socket = port.socket(pydrv.Umem(64))
        sim.inject(port, numbered(5))
        socket.send(socket.receive())
        readings = {reading.register.name: reading.value for reading in read_registers(port)}
        assert (readings["GPRC"], readings["SWSM"], readings["TDT[0]"]) == (None, None, 5)
        assert (port.counters().rx_packets, port.counters().tx_packets) == (5, 5)
        assert port.regs.SWSM.get("SMBI") == 0


@pytest.mark.parametrize(
    "names, found",
    [
        (["links"], ["LINKS"]),
        (["rdt[1]", " Fctrl"], ["FCTRL", "RDT[1]"]),
        (["go?cl"], ["GORCL", "GOTCL"]),
        (["*pbsize[7]"], ["RXPBSIZE[7]", "TXPBSIZE[7]"]),
    ],
)
def test_filters(names, found, command):
    assert [row["register"] for row in command("regs", "sim:82599", *names, "--json").json] == found


def test_the_listing(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = command("regs", "sim:82599").out.splitlines()
    assert max(map(len, lines)) <= 80
    words = [line.split() for line in lines]
    links = words.index(["0x042a4", "LINKS", "0x70000080", "Link", "status"])
    assert words[links + 1] == ["SPEED=3", "UP=1"]
    assert ["0x01058", "RDT[1-15]", "0x00000000"] in words
    assert any(line[1:4] == ["GPRC", "(not", "read)"] for line in words)


def test_mistakes(command):
    assert "try LINKS" in command("regs", "sim:82599", "lnks").status
    assert "the kernel drives" in command("regs", "xdp:lo").status
