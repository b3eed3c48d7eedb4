"""Memory for DMA."""

import mmap

from pydrv._fast.memory import Memory

__all__ = ["Memory", "allocate"]


def allocate(size: int, *, hugepages: bool | None = None, node: int | None = None) -> Memory:
    """At least `size` zeroed bytes, page-aligned."""
    return Memory(-(-size // mmap.PAGESIZE) * mmap.PAGESIZE)
