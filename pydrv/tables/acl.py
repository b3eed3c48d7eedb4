"""An access control list."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np

from pydrv._fast.batch.batch import Batch
from pydrv._fast.tables.acl import Classifier
from pydrv.errors import UsageError
from pydrv.packets.addresses import Network, parse_prefix
from pydrv.packets.flows import WITH_PORTS, Flow, parse_port, parse_protocol
from pydrv.tables.sections import lay_out

MOST_RULES = 250_000
Range = tuple[int, int]


@dataclass(frozen=True, kw_only=True, slots=True, repr=False)
class Rule:
    """What a flow must be like to match. A part that is left out matches anything.

    So `Rule()` matches every packet, even one without IP. A malformed rule raises `UsageError`, and
    so does one that no packet could match, such as ICMP with a port.
    """

    src: Any = None
    """A prefix that holds the source address. It matches only packets of its own IP version."""
    dst: Any = None
    """The same for the destination address."""
    protocol: Any = None
    """A number, a range `(low, high)`, or a name as for `Flow`. It matches IPv4 and IPv6."""
    sport: Any = None
    """The source port, or a range `(low, high)` that includes both ends.

    It matches only TCP and UDP, and of a fragmented packet only the first fragment.
    """
    dport: Any = None
    """The same for the destination port."""

    def __post_init__(self) -> None:
        try:
            src, dst = (None if end is None else parse_prefix(end) for end in (self.src, self.dst))
            if src and dst and src.version != dst.version:
                raise UsageError("src and dst are of different IP versions: write a rule for each")
            protocol = _range(self.protocol, parse_protocol)
            sport, dport = _range(self.sport, parse_port), _range(self.dport, parse_port)
            low, high = protocol or (0, 0xFF)
            if (sport or dport) and not any(low <= number <= high for number in WITH_PORTS):
                raise UsageError("only flows of TCP and UDP have ports: leave the ports out")
        except UsageError as error:
            raise UsageError(f"{self!r}: {error}") from None
        for field, value in zip(fields(self), (src, dst, protocol, sport, dport), strict=True):
            plain = value[0] if isinstance(value, tuple) and value[0] == value[1] else value
            object.__setattr__(self, field.name, plain)

    def __repr__(self) -> str:
        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        shown = (
            f"{name}={str(value) if isinstance(value, Network) else value!r}"
            for name, value in given
            if value is not None
        )
        return f"Rule({', '.join(shown)})"


class Acl(Classifier):
    """An access control list: up to 250,000 rules, of which the first that matches counts."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._lock = Lock()
        self.replace(rules)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules, in order."""
        return self._rules

    def replace(self, rules: Iterable[Rule]) -> None:
        """Change all rules at once. A match in another thread uses all old or all new rules."""
        if not isinstance(rules, Iterable):
            raise UsageError(f"{rules!r} is no list of rules: write [pydrv.Rule(...), ...]")
        listed = tuple(islice(rules, MOST_RULES + 1))
        if len(listed) > MOST_RULES:
            raise UsageError(
                f"an Acl holds up to {MOST_RULES:,} rules: keep long lists of prefixes in an Lpm"
            )
        for number, rule in enumerate(listed, 1):
            if not isinstance(rule, Rule):
                raise UsageError(f"rule {number} is {rule!r}: make it with pydrv.Rule(...)")
        ranges = np.fromiter((end for rule in listed for end in _ranges(rule)), np.uint16)
        layout = lay_out(listed)
        with self._lock:
            self._replace(ranges, *layout)
            self._rules = listed

    def match(self, flows: Any) -> Any:
        """Return the number of the first rule that a `Flow` matches, counted from 1, or else 0.

        For a batch or a column of flows it returns an array.
        """
        if isinstance(flows, Batch):
            flows = flows.flows
        elif isinstance(flows, list | tuple) and all(isinstance(each, Flow) for each in flows):
            return np.array([self.match(each) for each in flows], np.intp)
        found = None
        if isinstance(flows, np.ndarray | np.void | Flow):
            found = self._match(np.asarray(flows))
        if found is None:
            raise UsageError(
                f"match() cannot take this {type(flows).__name__}: "
                "give it a batch, batch.flows or a pydrv.Flow"
            )
        return found if found.ndim else int(found)

    def __len__(self) -> int:
        """The number of rules."""
        return len(self._rules)

    def __repr__(self) -> str:
        return f"<Acl of {len(self):,} rules>"


def _range(value: Any, parse: Callable[[object], int]) -> Range | None:
    if value is None:
        return None
    if isinstance(value, range) and value and value.step == 1:
        value = value[0], value[-1]
    if isinstance(value, list | set):
        raise UsageError(f"{value!r} is no range: write (low, high), or a rule for each")
    low, high = map(parse, value if isinstance(value, tuple) and len(value) == 2 else [value] * 2)
    if low > high:
        raise UsageError(f"{value!r} is no range: write ({high}, {low})")
    return low, high


def _ranges(rule: Rule) -> list[int]:
    """The low and high end for each part of a flow, as in the Classifier's struct Rule."""
    network = rule.src or rule.dst
    needs_ports = rule.sport is not None or rule.dport is not None
    versions = [network.version] * 2 if network else [0 if rule.protocol is None else 4, 6]
    ends = [*versions, needs_ports, True]
    ends += _range(rule.protocol, parse_protocol) or (0, 0xFF)
    for ports in rule.sport, rule.dport:
        ends += _range(ports, parse_port) or (0, 0xFFFF)
    for prefix in rule.src, rule.dst:
        address = bytearray(b"\x00\xff" * 16)
        if prefix:
            size = 2 * prefix.max_prefixlen // 8
            address[0:size:2] = prefix.network_address.packed
            address[1:size:2] = prefix.broadcast_address.packed
        ends += address
    return ends
