"""Real traffic through both drivers, read back by a reader that is not pydrv's."""

import pytest

from tests.test_captures import ETHERNET_CAPTURES, read_with_dpkt


@pytest.mark.parametrize(("first", "second"), [("82599", "82576"), ("82576", "82599")])
@pytest.mark.parametrize("name", ETHERNET_CAPTURES)
def test_a_capture_is_forwarded_byte_for_byte(command, captures, tmp_path, name, first, second):
    ports = f"sim:{first},rx={captures / name}", f"sim:{second},tx={tmp_path}/out.pcap"
    totals = command("fwd", *ports, "--json").json
    packets = read_with_dpkt(captures / name)[1]
    assert read_with_dpkt(tmp_path / "out.pcap")[1] == [p.ljust(60, b"\0") for p in packets]
    assert (totals["arrived"], totals["sent"], totals["dropped"]) == (len(packets),) * 2 + (0,)
