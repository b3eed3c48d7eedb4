"""The exercises' checks. Each is given the module with the answer, and raises if it is wrong."""

from collections import namedtuple
from contextlib import contextmanager

import kit

Exercise = namedtuple("Exercise", ["lesson", "name", "file", "check"])
EXERCISES = []


def exercise(lesson, file=None):
    def register(check):
        EXERCISES.append(Exercise(lesson, check.__name__, file or check.__name__, check))

    return register


def expect(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def expect_packets(actual, wanted, what):
    for number, (one, other) in enumerate(zip(actual, wanted, strict=False)):
        expect(
            len(one) == len(other),
            f"{what}, number {number} has {len(one)} bytes, not {len(other)}",
        )
        expect(one == other, f"{what}, number {number} says {_label(one)}, not {_label(other)}")
    expect(len(actual) == len(wanted), f"{what}, there are {len(actual)}, not {len(wanted)}")


def _label(packet):
    return repr(bytes(packet[42:54]).rstrip(b".").decode("ascii", "replace"))


def packets(first, count):
    return [kit.udp(number, size=60 + number * 7 % 1400) for number in range(first, first + count)]


@contextmanager
def started(Driver):
    with kit.open_82599() as device:
        driver = Driver(device)
        driver.start()
        driver.wait_for_link()
        yield driver, device
