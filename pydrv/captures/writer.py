"""Writes pcap, with nanosecond times."""

import os
import struct
from contextlib import ExitStack, suppress
from errno import ECANCELED
from typing import Self

from pydrv._fast.loops.pcap import pack_records, whole_records
from pydrv.captures.block import ETHERNET, Block
from pydrv.errors import SetupError, UsageError
from pydrv.host.files import Output, Path

NANOSECOND_MAGIC = 0xA1B23C4D
VERSION = 2, 4
MAX_SNAP_LENGTH = 262144
COMPRESSORS = {".gz": "gzip", ".xz": "xz", ".bz2": "bzip2", ".zst": "zstd"}


class Writer:
    """Writes a pcap file with times in nanoseconds. The path "-" is standard output.

    Nothing is buffered, so write large blocks. If a write fails in the middle of a packet, that
    part is removed, so the file stays readable. `snap_length` is the limit that the file's header
    declares. With `start=False` an existing file is left as it is until `start()` or the first
    write.
    """

    name: str  # the path, or "standard output"

    def __init__(
        self, path: Path, snap_length: int = MAX_SNAP_LENGTH, *, start: bool = True
    ) -> None:
        self.packets = 0  # how many packets the file holds
        self._snap_length = snap_length
        suffix = os.path.splitext(path)[1]
        if compressor := COMPRESSORS.get(suffix.lower()):
            raise UsageError(
                f"{path} would not be compressed, as pydrv writes plain pcap: "
                f"leave out {suffix}, or write to - and pipe that into {compressor}"
            )
        with ExitStack() as undo:
            self._output = undo.enter_context(Output(path))
            self.name, self._file = self._output.name, self._output.file
            if self._file.isatty():
                raise UsageError(
                    f"{self.name} is a terminal, which cannot show pcap: "
                    "pipe it, or give a file's name"
                )
            if start:
                self.start()
            undo.pop_all()

    def start(self) -> None:
        """Replace what the file held with an empty capture, unless that has been done."""
        if not self._output.started:
            fields = NANOSECOND_MAGIC, *VERSION, 0, 0, self._snap_length, ETHERNET
            try:
                self._output.write(struct.pack("=IHHiIII", *fields))
            except OSError as error:
                raise self._failure(error) from error

    @property
    def is_pipe(self) -> bool:
        """Whether the output is a pipe rather than a file."""
        return not self._file.seekable()

    def write(self, block: Block) -> None:
        """Append the block's packets."""
        block.check()
        columns = block.offsets, block.lengths, block.original_lengths, block.times
        done = 0
        while done < len(block):
            records, count = pack_records(block.data, *columns, done)
            self.write_records(records.data, count)
            done += count
        self.start()  # An empty block is a first write too.

    def write_records(self, records: memoryview, count: int) -> None:
        """Write `count` packets that are already laid out as in the file."""
        self.start()
        written = 0
        try:
            while written < len(records):
                written += self._output.write_some(records[written:])
        except OSError as error:
            count, whole = whole_records(records[:written])
            self.packets += count
            with suppress(OSError):  # A pipe cannot take anything back.
                self._file.truncate(self._file.seek(whole - written, os.SEEK_CUR))
            raise self._failure(error) from error
        self.packets += count

    def _failure(self, error: OSError) -> SetupError:
        remedy = "Make room, or write somewhere else."
        if isinstance(error, BrokenPipeError):
            remedy = "See why the program that reads it has ended."
        elif error.errno == ECANCELED:
            remedy = "See why the program that reads it has stopped reading."
        return SetupError(
            f"cannot write {self.name}: {error.strerror}. It ends after {self.packets:,} whole "
            f"packets. {remedy}"
        )

    def close(self) -> None:
        """Close the file."""
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
