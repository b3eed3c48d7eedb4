"""Lesson 1: find out what a PCI device can do."""


def capabilities(device):
    """{id: offset in configuration space} for each capability in the device's list."""
    found = {}
    offset = device.read_config(0x34, 1)
    while offset:
        found[device.read_config(offset, 1)] = offset
        offset = device.read_config(offset + 1, 1)
    return found
