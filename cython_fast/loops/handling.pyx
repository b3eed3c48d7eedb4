# distutils: extra_compile_args = -DCYTHON_INLINE=__attribute__((always_inline))inline
"""Handlers as run() calls them, once a batch; and those that need no Numba.

The first line leaves the compiler no choice about inlining, so that each gets a loop of its own.
"""

cimport cython
from libc.stdint cimport UINT64_MAX, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from pydrv._fast.base.cpu cimport cpu_relax, store_release, try_lock
from pydrv._fast.handler cimport Handler
from pydrv._fast.packet.headers cimport LINK
from pydrv._fast.xsk.ring cimport Desc

from pydrv.packets.faults import HandlerFault

COMMON_DROPS = ("handler_dropped", "handler_fault", "no_such_port")


@cython.final
cdef class BatchHandler(Handler):
    """A handler with handle_all() compiled around it, which is what `address` leads to.

    `drops` and `sites` give the meaning of the numbers in its verdicts. It `steers` if it may
    choose a port. `state` has its arrays and tables, by name.
    """

    @property
    def last_fault(self):
        """The latest packet that was counted as handler_fault, and where it was; or None."""
        while not try_lock(&self.fault.locked):  # A loop has it only for one copy.
            cpu_relax()
        cdef Fault fault = self.fault
        store_release(&self.fault.locked, False)
        if not fault.length:
            return None
        site = self.sites[fault.site if fault.site < len(self.sites) else 0]
        return HandlerFault(*site, fault.packet[:fault.length])

    cdef void note_fault(self, uint32_t site, const uint8_t *data, uint32_t length) noexcept nogil:
        if try_lock(&self.fault.locked):  # or another thread's fault will do
            self.fault.site, self.fault.length = site, min(length, <uint32_t>LONGEST_FAULT)
            memcpy(self.fault.packet, data, self.fault.length)
            store_release(&self.fault.locked, False)

    def _faults_on(self, uint8_t[::1] frame, uint32_t length):
        """For proving that it is confined: try it on a packet at the start of a frame."""
        cdef Desc row = Desc(0, length, 0)
        cdef const void *in_handler
        cdef uint32_t verdict
        cdef bytearray notes = bytearray(sizeof(Notes))
        cdef Work work = Work(
            base=&frame[0], rows=&row, count=1, frame_mask=UINT64_MAX, frame_size=len(frame),
            port=0, exit=0, stages=0, now=0, context=self.context, in_handler=&in_handler,
            notes=<Notes *><char *>notes, verdicts=&verdict, resized=False,
        )
        self.loop(&work)
        return verdict & ~NUMBER == FAULT


def batch_handler(uintptr_t address, context=0, owner=None, *, drops=COMMON_DROPS,
                  sites=(("", 0, "it failed"),), stages=0, steers=False, tells_time=False):
    cdef BatchHandler handler = BatchHandler(address, context, owner)
    handler.loop, handler.drops, handler.sites = <Loop>address, tuple(drops), tuple(sites)
    handler.stages, handler.steers, handler.tells_time = stages, steers, tells_time
    handler.state = {}
    return handler


cdef BatchHandler for_batches(Handler handler):
    if isinstance(handler, BatchHandler):
        return handler
    return batch_handler(<uintptr_t>call_all, <uintptr_t><void *>handler, handler)


cdef inline uint32_t call(Packet *packet) noexcept nogil:
    """A function of the user's, in C or Cython."""
    cdef uint32_t length = (<Handler>packet.work.context).function(
        packet.data, packet.length, packet.room, (<Handler>packet.work.context).context
    )
    if not 0 < length <= packet.room:
        return FAULT if length else DROP | HANDLER_DROPPED
    packet.length = length
    return SEND | packet.work.exit


cdef inline uint32_t swap(Packet *packet) noexcept nogil:
    cdef uint64_t source  # With two bytes too many, so that one load does.
    cdef uint32_t destination_start
    cdef uint16_t destination_end
    if packet.length >= 14:
        memcpy(&destination_start, packet.data, 4)
        memcpy(&destination_end, packet.data + 4, 2)
        memcpy(&source, packet.data + 6, 8)
        memcpy(packet.data, &source, 8)
        memcpy(packet.data + 6, &destination_start, 4)
        memcpy(packet.data + 10, &destination_end, 2)
    return SEND | packet.work.exit


cdef inline uint32_t refuse(Packet *packet) noexcept nogil:
    return DROP | HANDLER_DROPPED


cdef void call_all(Work *work) noexcept nogil:
    handle_all(work, call, LINK, True, NULL, NULL)


cdef void swap_all(Work *work) noexcept nogil:
    handle_all(work, swap, LINK, False, NULL, NULL)


cdef void refuse_all(Work *work) noexcept nogil:
    handle_all(work, refuse, LINK, False, NULL, NULL)


swap_macs = batch_handler(<uintptr_t>swap_all)
drop = batch_handler(<uintptr_t>refuse_all)
