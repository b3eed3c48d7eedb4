"""A userspace driver for Intel NICs, with the rings of AF_XDP as its API."""
