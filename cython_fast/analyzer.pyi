from collections.abc import Iterable

from pydrv._fast.receiver import Receiver
from pydrv._fast.socket import Socket

class Analyzer(Receiver):
    received: int
    reordered: int
    duplicated: int
    foreign: int
    least: int
    most: int
    def __init__(self, sockets: Iterable[Socket], offset: int, magic: int) -> None: ...
    def percentile(self, percent: float) -> int: ...
