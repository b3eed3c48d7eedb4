"""The benchmarks of RFC 2544: throughput, latency, loss and back-to-back bursts."""

from pydrv.apps.rfc2544.plan import Plan, Report, Row
from pydrv.apps.rfc2544.procedure import benchmark
from pydrv.apps.rfc2544.tester import PortTester

__all__ = ["Plan", "PortTester", "Report", "Row", "benchmark"]
