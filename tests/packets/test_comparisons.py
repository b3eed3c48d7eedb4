"""Columns compared with addresses as people write them, against the `ipaddress` module."""

import copy
import operator
import pickle
from collections import deque
from ipaddress import ip_address, ip_interface, ip_network

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Ether

import pydrv
from tests.packets.frames import ETHER, batch_of, number

V4 = ["10.0.0.2", "9.255.255.255", "10.0.0.3", "200.0.0.2", "10.0.0.2"]
V6 = ["fd00::2", "fc00::ffff:0:0:3", "fd00::8000:0:0:0", "fe80::2", "fd00::2"]
MACS = [f"02:00:00:00:{end}" for end in ("01:02", "00:ff", "01:03", "ff:02", "01:02")]
COLUMNS = {
    "ipv4.dst": (V4, lambda a: ETHER / IP(src="1.1.1.1", dst=a) / UDP(dport=53)),
    "arp.tpa": (V4, lambda a: ETHER / ARP(hwsrc=MACS[0], psrc="1.1.1.1", pdst=a)),
    "ipv6.dst": (V6, lambda a: ETHER / IPv6(src="::1", dst=a)),
    "eth.dst": (MACS, lambda a: Ether(src=MACS[0], dst=a)),
    "arp.sha": (MACS, lambda a: ETHER / ARP(hwsrc=a, psrc="1.1.1.1")),
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
each_column = pytest.mark.parametrize("name", COLUMNS)


def read(name, other=None):
    texts, make = COLUMNS[name]
    return batch_of([make(text) for text in texts])[other or name], texts


def spellings(text):
    if text in MACS:
        digits = text.replace(":", "")
        return [text, text.upper().replace(":", "-"), bytes.fromhex(digits), np.str_(text)]
    return [text, ip_address(text), ip_address(text).packed, ip_interface(text), np.array(text)]


@each_column
@pytest.mark.parametrize("compare", COMPARISONS)
def test_every_comparison_either_way_round(name, compare):
    column, texts = read(name)
    for value in spellings(texts[0]):
        mask = compare(column, value)
        assert type(mask) is np.ndarray
        assert mask.tolist() == [compare(number(text), number(texts[0])) for text in texts]
        assert [compare(item, value) for item in column] == mask.tolist()
    for value in spellings(texts[0])[:3]:
        expected = [compare(number(texts[0]), number(text)) for text in texts]
        assert compare(value, column).tolist() == expected
    expected = [compare(number(a), number(b)) for a, b in zip(texts, texts[::-1], strict=True)]
    assert compare(column, texts[::-1]).tolist() == expected
    assert compare(column[::-1], np.array(texts[::-1])).tolist() == [compare(0, 0)] * 5


@each_column
def test_what_is_made_of_a_column_still_compares(name):
    column, texts = read(name)
    first = column == texts[0]
    for same in (
        column.copy(),
        copy.deepcopy(column),
        pickle.loads(pickle.dumps(column)),
        column[np.ones(5, bool)],
        column[[0, 1, 2, 3, 4]],
        column.take(range(5), axis=0),
        column.astype(np.uint64),
        column & column,
        np.concatenate([column[:2], column[2:]]),
        np.where(first, texts[0], column),
        np.where(first, column[::-1], column),
        np.stack([column, column])[0],
        np.roll(column, 5, axis=0),
        np.delete(column, [], axis=0),
        np.minimum(column, column),
        column >> 0 << 0,
        column + 1 - 1,
        np.invert(~column),
    ):
        assert (same == texts[0]).tolist() == [True, False, False, False, True]
    assert (column[~first] != texts[2]).tolist() == [True, False, True]
    assert (column[:0] == texts[0]).shape == (0,)
    assert (np.unique(column, axis=0) == texts[0]).sum() == 1
    addresses, counts = np.unique(column, axis=0, return_counts=True)
    assert counts[addresses == texts[0]].tolist() == [2]
    assert np.equal(column, spellings(texts[0])[1]).tolist() == first.tolist()
    assert np.array_equal(column, texts)


def test_a_mask_of_a_wider_type_leaves_addresses():
    column, _ = read("ipv4.dst")
    masks = np.array([0xFF00_0000] * 5)
    assert (column & masks == "10.0.0.0").tolist() == [True, False, True, False, True]
    assert (np.where(column == V4[1], column, masks) == V4[1]).sum() == 1


def test_a_whole_ipv6_address_may_be_a_number():
    column, texts = read("ipv6.dst")
    address, expected = int(ip_address(texts[0])), [text == texts[0] for text in texts]
    assert (column == address).tolist() == np.isin(column, [address]).tolist() == expected


def test_halves_of_ipv6_addresses_are_chosen_row_by_row():
    column, _ = read("ipv6.dst")
    mask, (high, low) = column == V6[0], column.T
    assert np.where(mask, high, low).tolist() == np.where(mask, *np.array(column).T).tolist()


def test_a_packets_own_bytes_are_an_address():
    batch = batch_of([Ether(src=MACS[0], dst=text) for text in [*MACS, MACS[1]]])  # Six of each.
    view = batch.packet(1)[:6]
    assert (batch["eth.dst"] == view).tolist() == [False, True, False, False, False, True]
    batch["eth.src"] = view
    assert (batch["eth.src"] == MACS[1]).all()


class Series:
    """As pandas makes of a column of text."""

    def __init__(self, texts):
        self.texts = texts

    def __iter__(self):
        return iter(self.texts)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.texts, object)


@each_column
@pytest.mark.parametrize("container", [iter, deque, Series, lambda texts: (t for t in texts)])
def test_membership_of_anything_that_lists_addresses(name, container):
    column, texts = read(name)
    assert np.isin(column, container(texts[1:3])).tolist() == [False, True, True, False, False]


@each_column
def test_membership(name):
    column, texts = read(name)
    expected = [False, True, True, False, False]
    for wanted in (texts[1:3], set(texts[1:3]), np.array(texts[1:3]), dict.fromkeys(texts[1:3])):
        assert np.isin(column, wanted).tolist() == expected
        assert (~np.isin(column, test_elements=wanted, invert=True)).tolist() == expected
    assert np.isin(column, spellings(texts[1])[:3]).sum() == 1
    assert np.isin(column, [pydrv.address(text) for text in texts[1:3]]).tolist() == expected
    assert np.isin(column, texts[0]).sum() == 2
    assert np.isin(column, []).tolist() == [False] * 5
    assert np.isin(texts, column[1:3]).tolist() == expected
    assert [text in column[1:3] for text in texts] == expected
    assert [pydrv.address(text) in column[1:3] for text in texts] == expected
    assert [item in texts[1:3] for item in column] == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [("ipv4.dst", net) for net in ("10.0.0.0/8", "10.0.0.3/32", "0.0.0.0/0", "128.0.0.0/1")]
    + [("ipv6.dst", net) for net in ("fd00::/8", "fd00::/65", "::/0", "fe80::2/128")],
)
def test_a_network_equals_its_addresses(name, text):
    column, texts = read(name)
    network = ip_network(text)
    expected = [ip_address(address) in network for address in texts]
    for value in (text, network):
        assert (column == value).tolist() == (~(value != column)).tolist() == expected
        assert np.isin(column, [value]).tolist() == np.isin(column, value).tolist() == expected
        assert np.isin(column, [value, texts[1]]).tolist() == [expected[0], True, *expected[2:]]
        assert value in column
    assert (column & network.netmask == network.network_address).tolist() == expected
    assert (column & pydrv.address(network.netmask) == str(network[0])).tolist() == expected


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ipv4.dst", "::1", "no address for a column of IPv4 addresses: write it like '10.0.0.1'"),
        ("ipv4.dst", ip_address("::1"), "no address for"),
        ("ipv4.dst", "10.0.0", "no address for"),
        ("ipv4.dst", MACS[0], "no address for"),
        ("ipv4.dst", ["10.0.0.1", "ten"], "'ten' is no address"),
        ("ipv4.dst", "10.0.0.1/8", "host bits set: write a network like"),
        ("ipv4.dst", ip_network("::/0"), 'column like "ipv6.dst"'),
        ("ipv6.dst", "10.0.0.1", "column of IPv6 addresses"),
        ("eth.dst", ip_address("10.0.0.1"), "column of MAC addresses"),
        ("eth.dst", "10.0.0.0/8", "no network for"),
        ("udp.dport", "53", "holds numbers, and .*'53'.* is none"),
        ("udp.dport", ["53"], "holds numbers"),
        ("ipv4.protocol", ip_network("10.0.0.0/8"), "holds numbers"),
    ],
)
def test_what_has_no_answer_is_refused(name, value, message):
    column, _ = read(name) if name in COLUMNS else read("ipv4.dst", name)
    for use in (operator.eq, operator.ne, operator.contains, np.isin, np.equal):
        with pytest.raises(pydrv.UsageError, match=message):
            use(column, value)


def test_other_questions_without_an_answer():
    (v4, _), (v6, _) = read("ipv4.dst"), read("ipv6.dst")
    for question, message in [
        (lambda: v4 < "10.0.0.0/8", "no order"),
        (lambda: v4 == {"10.0.0.2"}, r"np.isin\(column, addresses\)"),
        (lambda: v6[:2, 0] == "fd00::2", "holds numbers"),
        (lambda: v6.ravel() == "fd00::2", "compare whole rows"),
        (lambda: np.setdiff1d(v6, ["fd00::2"]), "use np.isin"),
    ]:
        with pytest.raises(pydrv.UsageError, match=message):
            question()


@pytest.mark.parametrize("name", ["ipv4.dst", "eth.dst", "udp.dport", "ipv4.ttl"])
def test_numbers_work_as_on_a_plain_array(name):
    column, _ = read("ipv4.dst", name)
    plain = np.array(column)
    arithmetic = [
        "add",
        "sub",
        "mul",
        "mod",
        "floordiv",
        "truediv",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
    ]
    operations = COMPARISONS + [getattr(operator, name) for name in arithmetic]
    values = [0, 1, 53, 255, 256, -1, 2**32, 2**64, 1.5, True, np.int8(3), plain, [1] * 5, None]

    def outcome(function, *arguments):
        try:
            with np.errstate(all="ignore", divide="raise"):
                result = function(*arguments)
        except (TypeError, OverflowError, FloatingPointError) as error:
            return type(error)
        return np.asarray(result).dtype, np.asarray(result).tolist(), np.isscalar(result)

    for operation in operations:
        for value in values:
            assert outcome(operation, column, value) == outcome(operation, plain, value)
            assert outcome(operation, value, column) == outcome(operation, value, plain)
    for function in (np.sum, np.max, np.any, np.sort, np.unique, np.diff, np.cumsum, repr):
        assert outcome(function, column) == outcome(function, plain)
    assert {column[0]: 1}[int(plain[0])] == 1
    assert (repr(column[0]), str(column[0])) == (repr(plain[0]), str(plain[0]))
    assert np.isin(column, {int(plain[0])}).tolist() == (plain == plain[0]).tolist()
    assert np.where(column, "yes", "no").tolist() == ["yes"] * 5
    assert np.where(column)[0].tolist() == [0, 1, 2, 3, 4]
    changed = same = column.copy()
    changed += 1
    assert changed is same
    assert changed.tolist() == (plain + 1).tolist()


@pytest.mark.parametrize("name", ["ipv4.ttl", "ipv4.id", "ipv4.src", "eth.src"])
@pytest.mark.parametrize("verb", ["eq", "ne", "lt", "le", "gt", "ge", "add", "sub"])
def test_a_column_and_a_number_give_what_numpy_gives(name, verb):
    given, apply = batch_of([bytes(60)])[name], getattr(operator, verb)
    top = int(np.iinfo(given.dtype).max)
    numbers = [0, 1, 2, top // 2, top // 2 + 1, top - 1, top]
    values = np.array(numbers * 11, given.dtype)
    for plain in values, values[:0], values[::-2], values.astype(given.dtype.newbyteorder()):
        for each in numbers:
            result, expected = apply(plain.view(type(given)), each), apply(plain, each)
            assert result.dtype == expected.dtype
            assert result.tolist() == expected.tolist() and result.flags.writeable
