"""The generator as a host on a link: it finds its gateway, and answers for its own addresses."""

import math
import time
from collections import deque
from collections.abc import Iterable
from ipaddress import IPv4Address, ip_address

from pydrv._fast.batch.socket import Socket
from pydrv._fast.batch.umem import Umem
from pydrv.apps import discovery
from pydrv.apps.discovery import Address, Message
from pydrv.errors import LinkError, UsageError
from pydrv.lifetime import Deadline
from pydrv.xsk.port import Port

GATEWAY_PATIENCE = 5.0  # Seconds. A link that has just come up may take 2 to get its IPv6 address.
ASK_INTERVAL = 0.25
PROBE_PATIENCE = 0.1  # Seconds for a host to say that an address is its own.
MAX_NOTED = 1 << 18  # addresses that were probed for
MAX_TAKEN = 3
NEVER = math.inf
LOOPBACK_TEST = b"\x90\x00"  # an Ethernet type that hosts ignore

Span = tuple[Address, Address]  # the first address and the last


def parse_host(value: object) -> Address:
    """A host's address. An IPv6 zone, as in fe80::1%eth0, adds nothing to the port's name."""
    try:
        address = ip_address(str(value).strip().partition("%")[0])
    except ValueError:
        address = None
    if address is None or not is_unicast(address):
        raise UsageError(
            f"{str(value)!r} is no host's IP address: write it as in 198.18.0.254 or 2001:2::fe"
        )
    return address


def is_unicast(address: Address) -> bool:
    is_broadcast = address == IPv4Address("255.255.255.255")
    return not (address.is_multicast or address.is_unspecified or is_broadcast)


class Host:
    """One port's part in ARP and neighbour discovery.

    It has the addresses in `spans`, except those of `gateways` and those that another host has.
    To find out, it probes for each address before it first uses it, as in RFC 5227.
    """

    def __init__(
        self,
        port: Port,
        mac: bytes,
        spans: Iterable[Span],
        gateways: Iterable[Address] = (),
        tags: bytes = b"",
    ) -> None:
        self.port, self.mac, self.tags, self.gateways = port, mac, tags, set(gateways)
        self.link_local = discovery.link_local(mac)
        spans = [*spans, (self.link_local,) * 2]
        self.firsts = dict.fromkeys(first for first, _ in spans)  # Templates may bring many.
        self.ranges = [(first, last) for first, last in spans if first != last]
        self.size = len(self.firsts) + sum(int(last) - int(first) for first, last in self.ranges)
        self.ours_from: dict[Address, float] = {}  # when each probe has gone unanswered; or NEVER
        self.held: deque[tuple[float, Address, bytes]] = deque()  # answers that wait for a probe
        self.unanswered: list[Address] = []  # what was asked for lately, and is not ours
        self.taken: list[Address] = []  # the first few that turned out to be another host's

    def has(self, address: Address) -> bool:
        """As far as is known."""
        return self._would_like(address) and self.ours_from.get(address) != NEVER

    def _would_like(self, address: Address) -> bool:
        is_covered = address in self.firsts or any(
            first.version == address.version and int(first) <= int(address) <= int(last)
            for first, last in self.ranges
        )
        return is_covered and is_unicast(address) and address not in self.gateways

    def hear(self, frame: bytes) -> bytes | None:
        """What to send at once in return for a packet: an answer, a probe or nothing."""
        if tunnel := discovery.unwrap(frame):
            if not self._is_meant(tunnel.end):
                return None
            frame = tunnel.frame

        def sendable(frame: bytes) -> bytes:
            return discovery.wrap(frame, tunnel, self.mac) if tunnel else frame

        message = discovery.read(frame)
        if message is None or message.mac == self.mac:
            return None
        sender, wanted = message.sender, message.wanted
        if self.has(sender):  # Whoever speaks from an address has it.
            self._note(sender, NEVER)
            self.taken = [*self.taken, sender][:MAX_TAKEN]
        # A host that probes for an address, or announces it, would give it up if it were answered.
        if not wanted or sender.is_unspecified or sender == wanted or not self._is_meant(wanted):
            return None
        answer = sendable(discovery.answer(message, self.mac))
        if wanted == self.link_local or self._is_free(wanted):
            return answer
        probe = None if wanted in self.ours_from else sendable(self._probe(wanted, message.tags))
        self.held.append((self.ours_from[wanted], wanted, answer))
        return probe

    @property
    def due(self) -> float:
        """When overdue() will next have an answer, by time.monotonic()."""
        return self.held[0][0] if self.held else NEVER

    def overdue(self) -> list[bytes]:
        """The answers that were held back for addresses which nobody has claimed since."""
        ripe = []
        while self.due <= time.monotonic():
            ripe.append(self.held.popleft())
        return [answer for _, address, answer in ripe if self._is_free(address)]

    def _is_free(self, address: Address) -> bool:
        return self.ours_from.get(address, NEVER) <= time.monotonic()

    def _probe(self, address: Address, tags: bytes) -> bytes:
        self._note(address, time.monotonic() + PROBE_PATIENCE)
        return discovery.ask(Message(self._anonymous(address), self.mac, address, tags))

    def _anonymous(self, to: Address) -> Address:
        """An address to ask from that cannot be another host's."""
        return self.link_local if to.version == 6 else IPv4Address(0)

    def _note(self, address: Address, ours_from: float) -> None:
        if len(self.ours_from) >= MAX_NOTED:
            self.ours_from.clear()  # They will be probed for again.
        self.ours_from[address] = ours_from

    def _is_meant(self, address: Address) -> bool:
        if not self._would_like(address) and address not in self.unanswered:
            self.unanswered = [*self.unanswered[-2:], address]
        return self.has(address)

    def learning_frame(self) -> bytes:
        """It shows a switch where we are. Being addressed to ourselves, it goes no further."""
        return (self.mac * 2 + self.tags + LOOPBACK_TEST).ljust(60, b"\0")

    def claim(self, address: Address) -> bool:
        """Probe for an address now, so that no question has to wait. True if it is ours."""
        if self.has(address):
            with self._socket() as socket:
                socket.send(socket.umem.batch([self._probe(address, self.tags)]))
                self._listen(socket, address, PROBE_PATIENCE)
        return self.has(address)

    def resolve(self, gateway: Address) -> bytes:
        """Ask for the MAC address of `gateway`, which notes where each question came from.

        So it is asked from one of our addresses only if it ignores an anonymous question.
        """
        for sender_for in self._anonymous, self._claimed:
            question = Message(sender_for(gateway), self.mac, gateway, self.tags)
            deadline = Deadline(GATEWAY_PATIENCE / 2)
            with self._socket() as socket:
                while deadline.remaining:
                    socket.send(socket.umem.batch([discovery.ask(question)]))
                    if mac := self._listen(socket, gateway, ASK_INTERVAL):
                        return mac
        protocol = "ARP" if gateway.version == 4 else "neighbour discovery"
        raise LinkError(
            f"the gateway {gateway} did not answer {protocol} from {question.sender} on "
            f"{self.port.name} within {GATEWAY_PATIENCE:g} s. Check the cable, and that the device "
            "has that address on this link and a route back; or give its MAC address instead."
        )

    def _claimed(self, gateway: Address) -> Address:
        ends = *self.firsts, *(last for _, last in self.ranges)
        ours = next((each for each in ends if each.version == 4 and self.has(each)), None)
        if gateway.version == 4 and ours and self.claim(ours):
            return ours
        return self._anonymous(gateway)

    def _socket(self) -> Socket:
        return self.port.socket(Umem(node=self.port.numa_node))

    def _listen(self, socket: Socket, address: Address, seconds: float) -> bytes | None:
        """The MAC address that is said to have `address`. Questions are answered meanwhile."""
        end = Deadline(seconds)
        while True:
            left, mac = end.remaining, None
            for frame in [bytes(view) for view in socket.receive(timeout=left)]:
                if reply := self.hear(frame):
                    socket.send(socket.umem.batch([reply]))
                message = discovery.read(frame)
                if message and (message.sender, message.wanted) == (address, None):
                    mac = message.mac
            if mac or not left:
                return mac
