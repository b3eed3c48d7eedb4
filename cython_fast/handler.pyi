class Handler:
    def __init__(self, address: int, context: int = 0, owner: object = None) -> None: ...

swap_macs: Handler
drop: Handler
