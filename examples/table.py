"""A hash table that looks up a whole column at once, for the switch, the router and the NAT."""

import numpy as np

CACHE_BITS = 20
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it mixes a key into the top bits.
NO_KEY = 2**64 - 1


class Table:
    """Gives each key a slot, by which to index arrays of values. Slot 0 means "not here".

    A dict holds the truth, and an array in front of it answers for whole batches, so that only
    new and colliding keys cost any Python. When it is full, the oldest key gives way.
    """

    def __init__(self, size):
        self.keys = np.full(size, NO_KEY, np.uint64)
        self.slots = {}
        self.cache = np.zeros(1 << CACHE_BITS, np.int32)
        self.newest = 0

    def find(self, keys, add=False):
        lines = (keys * GOLDEN_RATIO >> 64 - CACHE_BITS).view(np.int64)
        slots = self.cache.take(lines)
        [missed] = (self.keys.take(slots) != keys).nonzero()
        if len(missed):
            look_up = self._add if add else self.slots.get
            found = [look_up(key) or 0 for key in keys[missed].tolist()]
            slots[missed] = self.cache[lines[missed]] = found
        return slots

    def _add(self, key):
        if key not in self.slots:
            self.newest = self.newest % (len(self.keys) - 1) + 1
            self.slots.pop(int(self.keys[self.newest]), None)
            self.keys[self.newest], self.slots[key] = key, self.newest
        return self.slots[key]
