"""Capture files, streamed in and out a block of packets at a time."""

from pydrv.captures.block import Block
from pydrv.captures.reader import Reader
from pydrv.captures.writer import Writer

__all__ = ["Block", "Reader", "Writer"]
