from collections.abc import Iterable

from pydrv._fast.job import Job
from pydrv._fast.socket import Socket

class Receiver(Job):
    def __init__(
        self, sockets: Iterable[Socket], *, batch: int = 256, busy: bool = False
    ) -> None: ...
    def drain(self) -> None: ...
