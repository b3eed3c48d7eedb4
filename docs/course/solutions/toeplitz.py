"""Lesson 7: compute the hash that the NIC computes."""


def toeplitz(key, data):
    """The 32-bit Toeplitz hash of the bytes `data`, under the 40 bytes of `key`."""
    key_bits, data_bits = int.from_bytes(key), int.from_bytes(data)
    result = 0
    for position in range(8 * len(data)):
        if data_bits >> (8 * len(data) - 1 - position) & 1:
            result ^= key_bits >> (8 * len(key) - 32 - position) & 0xFFFF_FFFF
    return result
