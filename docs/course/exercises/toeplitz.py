"""Lesson 7: compute the hash that the NIC computes."""


def toeplitz(key, data):
    """The 32-bit Toeplitz hash of the bytes `data`, under the 40 bytes of `key`."""
    raise NotImplementedError
