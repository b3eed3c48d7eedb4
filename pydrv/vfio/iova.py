"""I/O virtual addresses (IOVAs): what a device puts on the bus, for the IOMMU to translate.

Using a buffer's virtual address as its IOVA is tempting and fails on many machines: an IOMMU
may have only 39 address bits, and has holes, such as the one where x86 takes interrupts.
"""

from ctypes import sizeof

from pydrv.errors import SetupError
from pydrv.vfio import abi

# With nothing mapped below 4 GiB, a null or truncated address faults instead of hitting data.
LOWEST = 1 << 32


def usable_ranges(container: abi.Handle) -> list[range]:
    """Ask the kernel which addresses this IOMMU can translate."""
    info = abi.IommuInfo()
    container.ioctl(abi.Request.IOMMU_GET_INFO, info)  # The first call only reports the size.
    reply = bytearray(info).ljust(info.argsz, b"\0")
    container.ioctl(abi.Request.IOMMU_GET_INFO, reply)
    offset = abi.IommuInfo.from_buffer(reply).cap_offset
    while offset:
        header = abi.CapHeader.from_buffer(reply, offset)
        if header.id == abi.IOMMU_TYPE1_INFO_CAP_IOVA_RANGE:
            count = abi.CapIovaRange.from_buffer(reply, offset).nr_iovas
            spans = (abi.IovaRange * count).from_buffer(reply, offset + sizeof(abi.CapIovaRange))
            return [range(span.start, span.end + 1) for span in spans]
        offset = header.next
    raise SetupError(
        "this kernel does not report the IOMMU's address ranges: use Linux 5.4 or later"
    )


def find_room(usable: list[range], taken: list[range], size: int, alignment: int) -> int:
    """The lowest aligned address with `size` free bytes; below 4 GiB only as a last resort."""
    taken = sorted(taken, key=lambda span: span.start)
    for lowest in (LOWEST, alignment):
        for span in usable:
            start = _round_up(max(span.start, lowest), alignment)
            for other in taken:
                if other.start < start + size and start < other.stop:
                    start = _round_up(other.stop, alignment)
            if start + size <= span.stop:
                return start
    raise SetupError(f"the IOMMU has no room for {size} more bytes: use a smaller UMEM")


def _round_up(address: int, alignment: int) -> int:
    return -(-address // alignment) * alignment
