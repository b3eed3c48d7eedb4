"""The machine as sysfs and procfs show it: PCI devices, their drivers, and memory limits."""
