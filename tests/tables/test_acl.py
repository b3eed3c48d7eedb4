"""Acl, against trying each rule in turn."""

import random
import threading
from ipaddress import IPv4Address, IPv6Address, ip_network

import numpy as np
import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, Ether
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP

import pydrv
from pydrv import Acl, Flow, Rule
from pydrv.tables.sections import lay_out, span_of
from tests.tables.test_lpm import near, network_at, resident

CENTRES = {32: [0, 0x0A010203, 2**32 - 1], 128: [0, 0x20010DB8 << 96 | 0xABCDEF, 2**128 - 1]}
PORTS = [0, 1, 53, 255, 256, 1023, 1024, 65534, 65535]


def some_port(rng):
    return rng.choice([rng.choice(PORTS), rng.randrange(65536)])


def some_rule(rng, longest):
    bits, parts = rng.choice([32, 128]), {}
    for end in "src", "dst":
        length = rng.randint(0, min(bits, longest))
        parts[end] = network_at(near(rng, bits, CENTRES[bits]), length, bits)
    for end in "sport", "dport":
        parts[end] = tuple(sorted([some_port(rng), some_port(rng)]))
    parts["protocol"] = rng.choice([(6, 6), (17, 17), (0, 6), (7, 255)])
    return {name: parts[name] for name in rng.sample(sorted(parts), rng.choice([3, 4, 5, 5, 5]))}


def some_flow(rng, rule):
    """One at the edges of a rule, or just outside."""
    network = rule.get("src") or rule.get("dst")
    bits = network.max_prefixlen if network else rng.choice([32, 128])
    kind = IPv4Address if bits == 32 else IPv6Address

    def edge(ends, size):
        if not ends:
            return rng.randrange(size)
        return rng.choice([int(ends[0]), int(ends[-1])] * 5 + [int(ends[-1]) + 1]) % size

    src, dst = (kind(edge(rule.get(end), 2**bits)) for end in ("src", "dst"))
    protocol = rng.choice([6, 6, 17, 17, edge(rule.get("protocol"), 256)])
    ports = [edge(rule.get(end), 65536) for end in ("sport", "dport")]
    return (
        src,
        dst,
        protocol,
        *(ports if protocol in (6, 17) and rng.random() < 0.9 else [None] * 2),
    )


def first_match(rules, flow):
    parts = dict(zip(["src", "dst", "protocol", "sport", "dport"], flow, strict=True))

    def holds(wanted, part):
        if isinstance(wanted, tuple):
            return part is not None and wanted[0] <= part <= wanted[1]
        return part in wanted

    matches = (all(holds(rule[name], parts[name]) for name in rule) for rule in rules)
    return next((number for number, match in enumerate(matches, 1) if match), 0)


def column(flows):
    return np.stack([np.asarray(flow) for flow in flows])


@pytest.mark.parametrize(("count", "longest"), [(1, 128), (33, 20), (200, 48), (1100, 128)])
def test_the_first_rule_is_the_reference_s(count, longest):
    rng = random.Random(count)
    rules = [some_rule(rng, longest) for _ in range(count)]
    flows = [some_flow(rng, rng.choice(rules)) for _ in range(400)]
    answers = [first_match(rules, flow) for flow in flows]
    acl = Acl(Rule(**rule) for rule in rules)
    assert acl.match(column(Flow(*flow) for flow in flows)).tolist() == answers
    assert [acl.match(Flow(*flow)) for flow in flows] == answers


def narrow_rule(rng, part):
    """Of `part` it allows little, and now and then the very same as many others do."""
    bits, rule = rng.choice([32, 128]), {"protocol": (0, 255)}
    crowded = rng.random() < 0.3
    if part in ("src", "dst"):
        address = CENTRES[bits][1] if crowded else rng.getrandbits(bits)
        rule[part] = network_at(address, bits if crowded else rng.randint(7, bits), bits)
    else:
        low = 53 if crowded else some_port(rng)
        rule[part] = low, low if crowded else min(low + rng.randrange(300), 65535)
    other = "sport" if part == "dport" else "dport"
    rule[other] = (rng.randrange(1500) if crowded else rng.randrange(3),) * 2
    return rule


@pytest.mark.parametrize("part", ["src", "dst", "sport", "dport"])
def test_rules_in_sections_keep_their_order(part):
    rng = random.Random(part)
    rules = [narrow_rule(rng, part) for _ in range(5000)]
    for place in rng.sample(range(5000), 20):
        rules[place] = some_rule(rng, 48)
    acl = Acl(Rule(**rule) for rule in rules)
    layout = lay_out(acl.rules)
    assert layout.part.name == part.upper() and len(set(layout.ends)) > 2
    # A rule that opens or closes a section is the likeliest to be missed.
    ends, spans = set(layout.ends.tolist()), [span_of(getattr(r, part)) for r in acl.rules]
    edges = [rule for rule, (low, high) in zip(rules, spans, strict=True) if {low - 1, high} & ends]
    flows = [some_flow(rng, rng.choice(some)) for some in (rules, edges) for _ in range(80)]
    answers = [first_match(rules, flow) for flow in flows]
    assert acl.match(column(Flow(*flow) for flow in flows)).tolist() == answers


def test_keys_on_both_sides_of_each_cut_find_their_rules():
    acl = Acl(Rule(dport=(2 * n, 2 * n + 1)) for n in range(3000))
    flows = column(Flow("::1", "::2", "udp", 1, port) for port in range(6000))
    assert acl.match(flows).tolist() == [port // 2 + 1 for port in range(6000)]


def test_a_section_may_have_several_blocks():
    parts = [{"src": IPv4Address(n)} if n % 2 else {"sport": n} for n in range(9000)]
    rules = [Rule(dst=f"10.0.{n % 3}.1", **part) for n, part in enumerate(parts)]
    assert len(ends := lay_out(rules).ends) > len(set(ends)) > 1
    flows = [Flow(IPv4Address(n), f"10.0.{n % 3}.1", "udp", n, 1) for n in range(9100)]
    assert Acl(rules).match(column(flows)).tolist() == [*range(1, 9001), *[0] * 100]


def test_wide_rules_are_not_copied_without_bound():
    rules = [Rule(dport=(n, n + 3000)) for n in range(8000)]
    assert len(lay_out(rules).ends) <= 13


def test_each_of_many_rules_is_reached_also_after_others_have_been_there():
    acl = Acl([Rule()] * 3000)
    address = acl.address
    flows = column(Flow("::1", "::2", "udp", 1, 2 * n) for n in range(3000))
    for count in 2049, 3000, 1024, 0, 1025:
        acl.replace(Rule(dport=2 * n) for n in range(count))
        assert acl.match(flows).tolist() == [*range(1, count + 1), *[0] * (3000 - count)]
        assert (len(acl), acl.address) == (count, address)


@pytest.mark.parametrize(
    ("rule", "matched"),
    [
        (Rule(), "arp icmp udp fragment tcp6"),
        (Rule(protocol=(0, 255)), "icmp udp fragment tcp6"),
        (Rule(protocol=0), ""),
        (Rule(src="0.0.0.0/0"), "icmp udp fragment"),
        (Rule(dst="::/0"), "tcp6"),
        (Rule(protocol=" UDP "), "udp fragment"),
        (Rule(sport=(0, 65535)), "udp tcp6"),
        (Rule(dport=0), ""),
        (Rule(dst="10.0.0.2", dport=np.uint16(53)), "udp"),
        (Rule(dport=range(53, 80)), "udp"),
    ],
    ids=str,
)
def test_what_a_rule_names_must_be_in_the_packet(rule, matched):
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    ends = {"src": "10.0.0.1", "dst": "10.0.0.2"}
    frames = {
        "arp": ether / ARP(hwsrc=ether.src, psrc="10.0.0.1"),
        "icmp": ether / IP(**ends) / ICMP(),
        "udp": ether / IP(**ends) / UDP(dport=53),
        "fragment": ether / IP(**ends, frag=1) / UDP(dport=53),
        "tcp6": ether / IPv6(src="::1", dst="::a00:2") / TCP(dport=80),
    }
    batch, acl = pydrv.Umem().batch(list(frames.values())), Acl([rule])
    answers = [int(name in matched.split()) for name in frames]
    assert acl.match(batch).tolist() == acl.match(list(batch.flows)).tolist() == answers
    assert acl.match(batch.flows[::-1]).tolist() == answers[::-1]


def test_a_rule_is_a_value():
    rule = Rule(src=" 10.0.0.0/8", protocol="TCP", dport=(80, 80))
    assert {rule} == {Rule(src=ip_network("10.0.0.0/8"), protocol=6, dport=80)}
    assert repr(rule) == "Rule(src='10.0.0.0/8', protocol=6, dport=80)"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"src": "10.0.0.1/8"}, r"Rule\(src='10.0.0.1/8'\): .* host bits"),
        ({"dst": "ten"}, "'ten' is no prefix"),
        ({"src": "10.0.0.0/8", "dst": "::/0"}, "different IP versions"),
        ({"protocol": "tpc"}, "no protocol: use icmp, tcp"),
        ({"protocol": 256}, "no protocol"),
        ({"protocol": "icmp", "dport": 8}, "only flows of TCP and UDP"),
        ({"dport": 65536}, "no port"),
        ({"dport": (90, 80)}, r"write \(80, 90\)"),
        ({"dport": [80, 443]}, "a rule for each"),  # Two ports, or all between them?
    ],
)
def test_a_malformed_rule_is_named(parts, message):
    with pytest.raises(pydrv.UsageError, match=message):
        Rule(**parts)


def test_a_mistake_leaves_the_rules():
    acl = Acl([Rule()])
    for rules, message in (
        ([Rule(dport=1), "tcp"], "rule 2 is 'tcp'"),
        (Rule(), "no list of rules"),
        (iter(lambda: acl.rules[0], None), "up to 250,000 rules"),
    ):
        with pytest.raises(pydrv.UsageError, match=message):
            acl.replace(rules)
    for wrong in np.zeros(5, np.uint64), "10.0.0.1", None:
        with pytest.raises(pydrv.UsageError, match="give it a batch"):
            acl.match(wrong)
    assert (acl.rules, acl.match(Flow("::1", "::2", 0))) == ((Rule(),), 1)


def test_a_match_during_replacements_goes_by_the_old_rules_or_the_new():
    hit, miss = Rule(src="10.0.0.0/8", dport=53), Rule(src="11.0.0.0/8", dport=(1, 52))
    lists = [[hit], [miss, hit], [miss, miss, hit]]
    acl, done, found = Acl(lists[0]), threading.Event(), {1}
    flows = np.repeat(column([Flow("10.0.0.1", "10.0.0.2", "udp", 1, 53)]), 50_000)

    def look():
        while not done.is_set():
            found.update(np.flatnonzero(np.bincount(acl.match(flows))).tolist())

    readers = [threading.Thread(target=look) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        for turn in range(300):
            acl.replace(lists[turn % 3])
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert found <= {1, 2, 3}


def test_replacements_do_not_grow_memory():
    acl, before = Acl(), resident()
    for port in range(200):
        acl.replace([Rule(dport=port)])
    assert resident() - before < 4 << 20
