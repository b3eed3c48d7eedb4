"""Many packets in a few arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

ETHERNET = 1  # pcap's number for the link type


@dataclass(frozen=True, eq=False)
class Block:
    """Packet i is data[offsets[i] : offsets[i] + lengths[i]]."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.uint64]
    lengths: NDArray[np.uint32]
    original_lengths: NDArray[np.uint32]  # more than `lengths` where a snap length cut the packet
    times: NDArray[np.int64]  # nanoseconds since 1970

    @classmethod
    def of(cls, packets: Sequence[bytes], times: ArrayLike = 0) -> Self:
        """A block of whole packets, with one time for all or one for each."""
        lengths = np.fromiter(map(len, packets), np.uint32, len(packets))
        return cls(
            np.frombuffer(b"".join(packets), np.uint8),
            np.cumsum(lengths, dtype=np.uint64) - lengths,
            lengths,
            lengths,
            np.full(len(packets), times, np.int64),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: NDArray[np.bool_] | slice) -> Self:
        """Some of the packets, over the same data."""
        columns: list[NDArray[Any]] = [
            self.offsets,
            self.lengths,
            self.original_lengths,
            self.times,
        ]
        return type(self)(self.data, *(np.ascontiguousarray(column[rows]) for column in columns))

    def packets(self) -> list[bytes]:
        """A copy of each packet."""
        spans = zip(self.offsets.tolist(), self.lengths.tolist(), strict=True)
        return [self.data[start : start + length].tobytes() for start, length in spans]
