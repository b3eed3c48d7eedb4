"""A real PCI device, reached through the kernel's VFIO interface."""

from pydrv.vfio.device import VfioDevice

__all__ = ["VfioDevice"]
