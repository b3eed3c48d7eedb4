"""The same workloads on pydrv, on the kernel's AF_XDP and on DPDK, over two cabled ports."""

from pydrv.apps.compare.plan import Plan, Report, Result
from pydrv.apps.compare.run import compare

__all__ = ["Plan", "Report", "Result", "compare"]
