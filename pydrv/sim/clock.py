"""The software NIC's sense of time."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    """Time that moves only when it is told to, and what is to happen when."""

    def __init__(self) -> None:
        self.now = 0.0
        self.next_event = math.inf
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        if seconds <= 0:
            action()
        else:
            heapq.heappush(self._events, (self.now + seconds, next(self._order), action))
            self.next_event = self._events[0][0]

    def advance(self, seconds: float) -> None:
        end = self.now + seconds
        while self._events and self.next_event <= end:
            self.now, _, action = heapq.heappop(self._events)
            self.next_event = self._events[0][0] if self._events else math.inf
            action()
        self.now = end

    def cancel_all(self) -> None:
        self._events.clear()
        self.next_event = math.inf
