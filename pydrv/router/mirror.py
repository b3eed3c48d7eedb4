"""Keeps the handler's state equal to Linux's.

It reads everything once, and then follows the news. Where the news is not the whole story, it reads
everything again; if the handler could go wrong meanwhile, Linux forwards until then. Such a dump
can take seconds, so the news is followed during it too.
"""

import errno
import math
import select
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain, islice
from socket import AF_INET, AF_INET6, NETLINK_ROUTE
from typing import TypeVar

from pyroute2.netlink import NETLINK_NETFILTER, NETLINK_XFRM, NLM_F_REPLACE, rtnl
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP

from pydrv.router import netlink
from pydrv.router.handler import ROWS, V6, State
from pydrv.router.links import IFA_LOCAL, WORKING, Link, Survey, survey
from pydrv.router.neighbours import Neighbours
from pydrv.router.netlink import HEADER, Message
from pydrv.router.routes import LOCAL, MAIN, UNSURE, Prefix, Route, best, changed, parse, prefix_of
from pydrv.router.tables import Tables

# Links, neighbours, tc; addresses, routes, rules and settings of both families; nexthop objects.
ROUTE_GROUPS = (1, 3, 4, 5, 7, 8, 24, 9, 11, 19, 25, 32)
ALARMS = {NETLINK_NETFILTER: 7, NETLINK_XFRM: 4}  # The groups for nftables and for IPsec policies.
RTM_NEXTHOPS, NHA_ID, LOOPBACK = (104, 105), 1, 1
RTM_NEIGHBOURS = rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH
LINK_LOCAL = prefix_of("fe80::/64")  # Every interface has this route, and it forwards nothing.
AT_ONCE = 20_000  # Messages. If more are waiting, Linux forwards until they have been read.
SLICE = 2000  # routes of a dump, between looks at the news
ROUND = 1.0  # Seconds between looks at what changes without a message, such as most sysctls.
# A dump or a round is not begun again until so many times its own CPU time has passed.
REST, HURRIED_REST = 10, 2

T = TypeVar("T")


class Mirror(ExitStack):
    def __init__(
        self, state: State, taps: dict[int, int], mtus: dict[int, int], say: Callable[[str], object]
    ) -> None:
        """For the index of a tap, `taps` gives the socket of its port, and `mtus` the MTU."""
        super().__init__()
        self.state, self.tables = state, Tables(state, taps)
        self.reasons: list[str] = []  # why something is left to Linux
        self.dumps = 0
        self._taps, self._mtus, self._say = taps, mtus, say
        self._neighbours = Neighbours(self.tables)
        self._main: dict[Prefix, tuple[Route, ...]] = {}
        self._in_use: Counter[Route] = Counter()  # how often each is in `_main`
        self._local: set[tuple[Prefix, Route]] = set()
        self._survey = Survey({}, [], [])
        self._wants_dump = self._wants_survey = True
        self._is_paused = True  # The handler's tables may be wrong, so Linux forwards.
        self._is_lost = True  # `_main` may be wrong too, until a dump that begins later.
        self._is_behind = False  # the news
        self._lacks_ipv6 = False  # The last dump may have skipped routes that are not in `_main`.
        self._meanwhile: list[Message] | None = None  # the news since a dump began, if it is valid
        self._last_dump = self._next_round = -math.inf
        self._dump_cost = self._clock_offset = 0.0
        self._news = self.enter_context(netlink.subscribe(NETLINK_ROUTE, ROUTE_GROUPS))
        self._alarms = []
        for protocol, group in ALARMS.items():
            try:
                self._alarms.append(self.enter_context(netlink.subscribe(protocol, [group])))
            except OSError as error:
                if error.errno != errno.EPROTONOSUPPORT:  # The kernel was built without it.
                    raise

    @property
    def is_current(self) -> bool:
        return not (self._wants_dump or self._wants_survey or self.wait(0))

    def wait(self, timeout: float) -> bool:
        """Until there is news."""
        poller = select.poll()
        for link in self._news, *self._alarms:
            poller.register(link, select.POLLIN)
        return bool(poller.poll(1000 * timeout))

    def step(self, now: float) -> None:
        """Do what is due at this time of the monotonic clock."""
        self._clock_offset = now - time.monotonic()
        self._attend()
        rest = self._dump_cost * (HURRIED_REST if self._is_paused or self._lacks_ipv6 else REST)
        if self._wants_dump and now >= self._last_dump + rest:
            self._last_dump, self._dump_cost = now, _cost(self._read_all)

    def _attend(self) -> None:
        """All that cannot wait for the end of a dump."""
        news = netlink.news(self._news, AT_ONCE)
        self._hear(news)
        for alarm in self._alarms:
            self._wants_survey |= netlink.news(alarm, AT_ONCE) != []
        if self._is_behind and len(news or ()) < AT_ONCE:
            self._is_behind, self._wants_survey = False, True
        if (now := time.monotonic() + self._clock_offset) >= self._next_round:
            self._next_round = now + max(ROUND, REST * _cost(self._look_round))
            self._in_use = +self._in_use  # less those that are no longer
            self._wants_dump |= self.tables.sweep() and self.tables.is_full
            if not self._is_paused and not self.wait(0):  # It must know which are permanent.
                self._neighbours.report_use()
        elif self._wants_survey:
            self._look_round()

    def _slices(self, items: Iterable[T]) -> Iterator[list[T]]:
        """A long job in pieces, with a look at the news after each."""
        rest = iter(items)
        while some := list(islice(rest, SLICE)):
            yield some
            self._attend()

    def _look_round(self) -> None:
        old, self._survey = self._survey, survey(self._taps, self._mtus, self._say)
        self._wants_survey = False
        if self._survey.conditions != old.conditions:
            self._pause()
        self._write_links()
        reasons = self._survey.reasons
        if self.tables.is_full:
            reasons.append(f"Linux forwards some routes: they have over {ROWS - 2:,} next hops")
        if self._lacks_ipv6:
            reasons.append("Linux gets all IPv6: routes were deleted while pydrv read them")
        for reason in reasons:
            if reason not in self.reasons:
                self._say(reason)
        for reason in self.reasons:
            if reason not in reasons:
                self._say(f"no longer so: {reason}")
        self.reasons = reasons

    def _write_links(self) -> None:
        for place, link in self._survey.links.items():
            is_stale = self._is_paused or self._is_behind or (self._lacks_ipv6 and place[1] == V6)
            row, link = self.state.links[place], Link() if is_stale else link
            if link.mtu:  # Otherwise they stay, for a packet that is half way through the handler.
                for name in "mac", "reverse", "redirects", "hashes_ports":
                    row[name] = getattr(link, name)
            row["mtu"], row["forwards"] = link.mtu, link.forwards and link.mtu > 0
        self.tables.refresh()

    def _pause(self) -> None:
        self._wants_dump = self._is_paused = self._is_lost = True
        self._meanwhile = None
        self._write_links()

    def _read_all(self) -> None:
        while (older := netlink.news(self._news, AT_ONCE)) != []:
            self._hear(older)
        self._wants_dump = self.tables.is_full = False
        self.dumps += 1
        # Linux announces that a link or an address has gone before it removes the routes, and a
        # dump takes no lock. A request that changes nothing waits for that lock.
        list(netlink.ask(NETLINK_ROUTE, rtnl.RTM_SETLINK, struct.pack("4xi8x", LOOPBACK), 0))
        self._neighbours.read_all()
        if self._is_lost:
            self._main, self._in_use = {}, Counter()
        meanwhile: list[Message] = []
        self._meanwhile = meanwhile
        main: dict[Prefix, tuple[Route, ...]] = {}
        local: set[tuple[Prefix, Route]] = set()
        self._dump(AF_INET6, main, local)
        # fib6_dump_table finds its place again by counting, so a deletion makes it skip a route.
        deletions = (m[HEADER.size] for kind, _, m in meanwhile if kind == rtnl.RTM_DELROUTE)
        may_have_skipped = AF_INET6 in deletions
        if may_have_skipped:  # What was known before fills the gaps.
            for prefix in chain.from_iterable(self._slices([*self._main])):
                if len(prefix) > 5 and prefix not in main and prefix in self._main:
                    main[prefix] = self._main[prefix]
            local |= {each for each in self._local if each[1].is_ipv6}
        self._dump(AF_INET, main, local)
        in_use: Counter[Route] = Counter()
        for some in self._slices(main.values()):
            in_use.update(chain.from_iterable(some))
        if self._meanwhile is None:
            return
        lacks_ipv6 = may_have_skipped and (self._is_lost or self._lacks_ipv6)
        self._wants_dump |= lacks_ipv6 or UNSURE in in_use
        self._main, self._local, self._in_use = main, local, in_use
        self._is_lost, self._meanwhile = False, None
        self._hear(meanwhile)
        self.tables.set_local(prefix for prefix, _ in self._local)
        for prefixes in self._slices([*main]):
            self._write(prefixes)
        for prefixes in self._slices([*self.tables.prefixes()]):
            if gone := [prefix for prefix in prefixes if prefix not in main]:
                self._write(gone)
        self._is_paused, self._lacks_ipv6 = self._is_lost, lacks_ipv6
        self._look_round()

    def _dump(
        self, family: int, main: dict[Prefix, tuple[Route, ...]], local: set[tuple[Prefix, Route]]
    ) -> None:
        messages = netlink.ask(NETLINK_ROUTE, rtnl.RTM_GETROUTE, bytes([family]).ljust(12, b"\0"))
        for table, prefix, route in map(parse, chain.from_iterable(self._slices(messages))):
            if table == LOCAL:
                local.add((prefix, route))
            elif table == MAIN and route not in (routes := main.get(prefix, ())):
                main[prefix] = (*routes, route)
        main.pop(LINK_LOCAL, None)
        self._attend()
        while self._meanwhile is not None and self._is_behind:
            self._attend()

    def _write(self, prefixes: list[Prefix]) -> None:
        choose = cache(partial(best, taps=self._taps))
        self.tables.set_routes((each, choose(self._main.get(each, ()))) for each in prefixes)

    def _hear(self, messages: list[Message] | None) -> None:
        if messages is None:  # an overrun
            self._wants_survey = True
            return self._pause()
        if len(messages) >= AT_ONCE:
            self._is_behind = True
            self._write_links()
        if self._meanwhile is not None:
            self._meanwhile += (each for each in messages if each[0] not in RTM_NEIGHBOURS)
        touched: dict[Prefix, None] = {}
        others, local_changed = [], False
        for kind, flags, message in messages:
            if kind not in (rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE):
                others.append((kind, message))
            elif not self._is_lost:  # or the dump will have it
                table, prefix, route = parse(message)
                deleted = kind == rtnl.RTM_DELROUTE
                if table == LOCAL:
                    (self._local.discard if deleted else self._local.add)((prefix, route))
                    local_changed = True
                elif table == MAIN and prefix != LINK_LOCAL:
                    touched[prefix] = None
                    self._change(prefix, route, deleted, bool(flags & NLM_F_REPLACE))
        if local_changed:
            self.tables.set_local(prefix for prefix, _ in self._local)
        if touched:
            self._write([*touched])
        for kind, message in others:
            self._hear_other(kind, message)
        if others:
            self.tables.refresh()

    def _change(self, prefix: Prefix, route: Route, deleted: bool, replaces: bool) -> None:
        old = self._main.pop(prefix, ())
        if new := changed(old, route, deleted=deleted, replaces=replaces):
            self._main[prefix] = new
            self._wants_dump |= UNSURE in new
        for each in old:
            self._in_use[each] -= 1
        for each in new:
            self._in_use[each] += 1

    def _hear_other(self, kind: int, message: bytes) -> None:
        if kind in RTM_NEIGHBOURS:
            self._neighbours.hear(message, deleted=kind == rtnl.RTM_DELNEIGH)
        elif kind in RTM_NEXTHOPS:  # remove_nexthop takes routes away without a word.
            [number] = struct.unpack("I", netlink.attributes(message[HEADER.size + 8 :])[NHA_ID])
            if any(route.nexthop == number for route in +self._in_use):
                self._pause()
        elif kind != rtnl.RTM_GETNEIGH:
            self._wants_survey = True
        if kind in (rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK, rtnl.RTM_DELADDR, rtnl.RTM_NEWADDR):
            self._hear_of_interface(kind, message)

    def _hear_of_interface(self, kind: int, message: bytes) -> None:
        """So do fib_netdev_event and fib_del_ifaddr."""
        family, index, flags = struct.unpack_from("B3xiI", message, HEADER.size)
        routes, address = [*+self._in_use], None
        if kind == rtnl.RTM_DELADDR:
            if family != AF_INET:
                return
            address = netlink.attributes(message[HEADER.size + 8 :]).get(IFA_LOCAL)
        elif kind == rtnl.RTM_NEWADDR or (kind == rtnl.RTM_NEWLINK and flags & WORKING == WORKING):
            paths = [path for route in routes for path in route.paths if path.interface == index]
            self._wants_dump |= any(path.is_dead for path in paths)  # They may be alive again.
            return
        elif kind == rtnl.RTM_NEWLINK and flags & IFF_UP:  # A lost carrier takes only these.
            routes = [route for route in routes if route.nexthop]
        paths = [
            path
            for route in routes
            for path in route.paths
            if path.interface == index or route.source == address
        ]
        # A lost route through another interface only leaves Linux more to do than it need.
        self._wants_dump |= bool(paths)
        if any(path.interface in self._taps for path in paths):
            self._pause()


def _cost(work: Callable[[], object]) -> float:
    """Do the work, and give its CPU time."""
    started = time.thread_time()
    work()
    return time.thread_time() - started
