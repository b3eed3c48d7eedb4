"""The public names, all of which are reached as pydrv.NAME."""

from pydrv._fast.batch import Batch
from pydrv._fast.forward import Forwarder, run
from pydrv._fast.ring import XDP_DESC, XDP_PKT_CONTD
from pydrv._fast.socket import Socket
from pydrv._fast.umem import Umem
from pydrv._fast.verbs import Consumer, Producer
from pydrv.errors import ClosedError, DeviceError, Error, LinkError, SetupError, UsageError
from pydrv.ports import open, open_together
from pydrv.watch.recording import trace
from pydrv.xsk.fields import address
from pydrv.xsk.handlers import Handler, drop, handler, swap_macs
from pydrv.xsk.port import Port
from pydrv.xsk.reports import Counters, Link, Statistics, Totals
from pydrv.xsk.waiting import poll

__all__ = [
    "XDP_DESC",
    "XDP_PKT_CONTD",
    "Batch",
    "ClosedError",
    "Consumer",
    "Counters",
    "DeviceError",
    "Error",
    "Forwarder",
    "Handler",
    "Link",
    "LinkError",
    "Port",
    "Producer",
    "SetupError",
    "Socket",
    "Statistics",
    "Totals",
    "Umem",
    "UsageError",
    "address",
    "drop",
    "handler",
    "open",
    "open_together",
    "poll",
    "run",
    "swap_macs",
    "trace",
]
