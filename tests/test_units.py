"""What people type."""

import pytest

from pydrv.errors import UsageError
from pydrv.units import (
    Rate,
    parse_count,
    parse_duration,
    parse_mac,
    parse_multiple,
    parse_rate,
    parse_sizes,
)


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (parse_rate, "1.5Mpps|1.5 mpps|1500kpps|1,500,000 pps|1.5e6pps", Rate(1.5e6, "pps")),
        (parse_rate, "10Gbit|10 Gbit/s|10gbps|10GBPS|10Gb/s|10000MBit", Rate(1e10, "bit/s")),
        (parse_rate, "50%| 50.0 % ", Rate(50, "%")),
        (parse_duration, "90|90s|1.5m|1.5 min|90000ms|90 S", 90),
        (parse_count, "2500000|2,500,000|2_500_000|2.5M|2500k|2.5e6", 2_500_000),
        (parse_multiple, "0.5|.5|0.5x|0.50 X", 0.5),
        (
            parse_mac,
            "02:00:00:00:00:0a|2:0:0:0:0:A|02-00-00-00-00-0A|0200.0000.000a",
            b"\2\0\0\0\0\n",
        ),
        (parse_sizes, "64-66|64..66|64, 65,66|64B-66B", (64, 65, 66)),
    ],
)
def test_spellings_of_one_value(parse, spellings, value):
    assert {parse(text) for text in spellings.split("|")} == {value}


@pytest.mark.parametrize(
    ("parse", "spellings"),
    [
        (parse_rate, "|fast|1000|10G|0pps|-1pps|1,5Mpps|1,500Mpps|101%|1GB/s|nanpps|1e999pps"),
        (parse_duration, "|0|-1|1,5|soon|10x|inf"),
        (parse_count, "|0|1.5|1,5k|ten|1e30|10s"),
        (parse_multiple, "|0|0,5|2s"),
        (parse_mac, "|02:00|02::00:00:00:01|02:00:00:00:00:0g|02:00:00:00:00:001"),
        (parse_sizes, "|60|9729|128-64|64-|64,,65|big|1,500"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_an_example(parse, spellings):
    for text in spellings.split("|"):
        with pytest.raises(UsageError, match=r"as in|such as"):
            parse(text)


def test_imix_is_seven_to_four_to_one():
    assert sorted(parse_sizes("IMIX")) == [64] * 7 + [594] * 4 + [1518]


@pytest.mark.parametrize("rate", ["10Gbit", "100%"])
def test_bits_are_counted_as_on_the_wire(rate):
    per_packet, per_byte = parse_rate(rate).packet_time(link_speed=10_000)
    assert 1 / (per_packet + 60 * per_byte) == pytest.approx(14_880_952)


def test_a_percentage_needs_a_link_speed():
    with pytest.raises(UsageError, match="link's speed"):
        parse_rate("50%").packet_time(link_speed=0)
