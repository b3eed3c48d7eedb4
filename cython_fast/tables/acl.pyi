from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_RULES: int

class Part(IntEnum):
    DST = 0
    SRC = 1
    DPORT = 2
    SPORT = 3

class Classifier:
    @property
    def address(self) -> int: ...
    def _replace(
        self,
        ranges: NDArray[np.uint16],
        part: Part,
        ends: NDArray[np.uint64],
        numbers: NDArray[np.uint32],
    ) -> None: ...
    def _match(self, flows: NDArray[Any]) -> NDArray[np.intp] | None: ...
