"""The exercises' checks. Each is given the answer's module and a Trial, and raises if it is wrong.

They hold what the bug hunts are about, so do not read them before you have found those bugs.
"""

from collections import namedtuple
from contextlib import contextmanager
from random import Random

import kit
from spy import Spy

Exercise = namedtuple("Exercise", ["part", "name", "file", "check", "symptom"])
EXERCISES = []


class Wrong(BaseException):
    """A check's objection. It is no Exception, so an answer's `except` does not swallow it."""


class Spoiler(Wrong):
    """An objection that gives away a bug which the student is to find."""


def exercise(part, file=None, symptom=None):
    """Register a check. Unless a hint is asked for, the `symptom` is shown for any Spoiler."""

    def register(check):
        EXERCISES.append(
            Exercise(str(part), check.__name__, file or check.__name__, check, symptom)
        )

    return register


class Trial:
    """One run of one check: its random inputs, and the spy on the device that it used last."""

    def __init__(self, random, qemu):
        self.random, self.qemu = random, qemu
        self.spy = None
        self.numbered = 0

    @contextmanager
    def watching(self, device, chip="82599"):
        if device.simulated:
            scatter_mappings(device, Random(self.random.getrandbits(64)))
        self.spy = Spy(device, chip)
        close = device.close
        try:
            yield device, self.spy
            if device.simulated and device.violations:  # The answer has caught the exception.
                raise device.violations[0]
        finally:
            close()

    def nic(self):
        return self.watching(kit.open_82599())

    def packets(self, count, sizes=None, **fields):
        """New packets, numbered on from the last. Each ends in bytes that cannot be guessed."""
        made = []
        for number in range(self.numbered, self.numbered + count):
            size = self.random.choice(sizes or (60, 1514, *self.random.sample(range(61, 1514), 6)))
            made.append(kit.udp(number, size=size, **fields)[:-4] + self.random.randbytes(4))
        self.numbered += count
        return made

    def bursts(self, slots):
        """Sizes that go several times round a ring: none, all that fit, and up to its very end."""
        sizes = [1, 0, *(self.random.randrange(2, slots) for _ in range(4)), slots - 1, 0]
        sizes += [-sum(sizes) % slots, 1, slots - 2, 1, slots - 1]
        return sizes + [self.random.randrange(2, slots) for _ in range(2)]


def scatter_mappings(device, random):
    """Have both halves of each IOVA be new, so that a driver can neither guess nor reuse them."""
    map_at_next_iova = device.map

    def map_anywhere(memory):
        high = (device.next_iova >> 32) + random.randrange(2, 256)
        device.next_iova = high << 32 | random.randrange(1, 1 << 20) << 12
        return map_at_next_iova(memory)

    device.map = map_anywhere


def expect(condition, complaint, kind=Wrong):
    if not condition:
        raise kind(complaint)


def expect_packets(actual, wanted, verb, kind=Wrong):
    """`verb` is what should have happened to them, as in "have left"."""
    for one, other in zip(actual, wanted, strict=False):
        found, name = _name(one), _name(other)
        expect(found == name, f"{name} should have {verb} next, but {found} did", kind)
        expect(len(one) == len(other), f"{name} has {len(one)} bytes, not {len(other)}", kind)
        expect(one == other, f"{name} has the right length, but some bytes are wrong", kind)
    expect(
        len(actual) == len(wanted),
        f"{len(wanted)} packet{'s' * (len(wanted) != 1)} should have {verb}, but {len(actual)} did",
        kind,
    )


def _name(packet):
    label = bytes(packet[42:56]).rstrip(b".")
    known = label.startswith(b"packet ") and label[7:].isdigit()
    return label.decode() if known else f"something else, of {len(packet)} bytes,"


def expect_list_of_bytes(packets):
    expect(isinstance(packets, list), f"receive() must return a list, not {packets!r}")
    for packet in packets:
        expect(
            isinstance(packet, bytes),
            f"receive() returned a {type(packet).__name__}. Copy each packet into bytes, "
            "because the NIC will use its buffer again",
        )
    return packets


def expect_one_doorbell(spy, accesses, what, moved):
    """While packets flow, a driver reads no register, and writes one once for a batch."""
    for kind, register, *_ in accesses:
        expect(kind != "sleep", f"{what} sleeps, but it must never wait")
        if kind == "read":
            raise Wrong(
                f"{what} reads {spy.names()[register].name}, which is a slow trip over PCIe. "
                "Look at DD in the ring, and keep your own positions"
            )
    expect(moved or not accesses, f"{what} writes a register although it moved no packet")
    expect(
        len(accesses) <= 1,
        f"{what} writes registers {len(accesses)} times for {moved} packets. "
        "Write the tail once for the batch",
    )
