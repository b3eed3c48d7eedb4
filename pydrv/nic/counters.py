"""A port's totals. The NIC's counters are narrow and clear when read, so only this reads them."""

from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress

from pydrv.errors import DeviceError
from pydrv.nic.driver import Nic, Queue
from pydrv.nic.observe import step
from pydrv.xsk.counting import packet_counts, sum_up
from pydrv.xsk.reports import Counters


class PortStats:
    def __init__(self, nic: Nic) -> None:
        self.nic = nic
        self.traffic: Counter[str] = Counter()  # as the NIC's MAC counts it
        self.mac_drops: Counter[str] = Counter()  # packets that never reached a queue
        self.drops: Counter[str] = Counter()  # other drops that belong to no socket
        self.retired: defaultdict[int, Counter[str]] = defaultdict(Counter)  # closed sockets'

    @step
    def discard(self) -> None:
        """Empty the counters of what they held before."""
        self.nic.take_mac_counts()
        for index in range(self.nic.settings.queues):
            self.nic.take_queue_drops(index)

    @step
    def collect(self, queues: Collection[Queue]) -> None:
        """Move the NIC's counters into the totals."""
        if self.nic.regs.error:
            return
        with suppress(DeviceError):  # A NIC that has vanished is the watchdog's to report.
            counts = self.nic.take_mac_counts()._asdict()
            self.mac_drops.update(counts.pop("drops"))
            self.traffic.update(counts)
            self._count_filtered()
            receivers = {queue.rx_index: queue for queue in queues}
            for index in range(self.nic.settings.queues):
                count = self.nic.take_queue_drops(index)
                if queue := receivers.get(index):
                    queue.backend.count_starved(count)
                else:
                    self.drops["rx_no_socket"] += count

    def _count_filtered(self) -> None:
        """No counter has what the MAC keeps from us, such as others' packets: it is the rest."""
        remainder = self.traffic["seen"] - self.traffic["received"] - self.mac_drops.total()
        self.drops["rx_filtered"] = max(self.drops["rx_filtered"], remainder)

    def retire(self, queue: Queue) -> None:
        """Keep the counts of a queue that has stopped."""
        self.retired[queue.index].update(packet_counts(queue.backend))

    def report(self, queues: Collection[Queue]) -> Counters:
        by_queue = {index: counts.copy() for index, counts in self.retired.items()}
        for queue in queues:
            by_queue.setdefault(queue.index, Counter()).update(packet_counts(queue.backend))
        traffic = Counter(
            rx_bytes=self.traffic["received_bytes"], tx_bytes=self.traffic["sent_bytes"]
        )
        return sum_up(by_queue, self.mac_drops + self.drops + traffic)
