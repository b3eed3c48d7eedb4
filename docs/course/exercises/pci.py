"""Lesson 1: find out what a PCI device can do."""


def capabilities(device):
    """{id: offset in configuration space} for each capability in the device's list."""
    raise NotImplementedError
