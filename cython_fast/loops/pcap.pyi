import numpy as np
from numpy.typing import NDArray

def pack_records(
    data: NDArray[np.uint8],
    offsets: NDArray[np.uint64],
    lengths: NDArray[np.uint32],
    original_lengths: NDArray[np.uint32],
    times: NDArray[np.int64],
    first: int,
) -> tuple[NDArray[np.uint8], int]: ...
def whole_records(records: memoryview) -> tuple[int, int]: ...
