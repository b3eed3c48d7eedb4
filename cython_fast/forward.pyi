from pydrv._fast.handler import Handler
from pydrv._fast.socket import Socket

class Loop:
    stopped: bool
    def __init__(
        self, routes: dict[Socket, Socket], handler: Handler | None, batch: int
    ) -> None: ...
    def spin(self, seconds: float, patience: float) -> bool: ...
