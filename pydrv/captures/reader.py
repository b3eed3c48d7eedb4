"""Reads pcap and pcapng as blocks of Ethernet packets."""

import os
import shlex
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from pydrv._fast.captures.parser import FormatError, Parser
from pydrv.captures.block import Block
from pydrv.captures.source import OtherCompressionError, Source
from pydrv.errors import UsageError
from pydrv.host.files import STDIN, Claim, Path
from pydrv.lifetime import Deadline

LINK_NAMES = {
    "802.11": (105, 119, 127, 163),
    "802.15.4": (191, 195, 215, 230, 283),
    "Bluetooth": (187, 201, 251, 254, 255, 256, 272),
    "CAN": (190, 227),
    "Cisco HDLC": (104, 112),
    "D-Bus": (231,),
    "ERF": (197,),
    "Frame Relay": (107,),
    "Linux cooked": (113, 276),
    "loopback": (0, 108),
    "netlink": (253,),
    "NFLOG": (239,),
    "PPI": (192,),
    "PPP": (9, 50, 51, 204),
    "raw IP": (12, 14, 101, 228, 229),
    "USB": (186, 189, 220, 249, 266, 288),
    "Wireshark's exported PDUs": (252,),
}


class Reader:
    """Reads a capture file or a pipe, block by block. The path "-" is standard input."""

    name: str  # the path, or "standard input"
    is_pipe: bool  # whether the input is a pipe rather than a file

    def __init__(self, path: Path) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self.packets = 0  # how many packets it has returned so far
        self.cut_short = False  # whether the file ended in the middle of a packet
        self._parser = Parser()
        self._reading = threading.Lock()
        self._ended = False
        self._failure: Exception | None = None  # It waits until the packets before it are out.
        with ExitStack() as opened, self._explaining_errors():
            opened.enter_context(Claim(STDIN if path == "-" else path, self.name))
            self._source = Source(path)
            self.is_pipe = not opened.enter_context(self._source.file).seekable()
            self._first = self._read(0)  # What is no capture is refused now, if it has come.
            self._opened = opened.pop_all()

    def __iter__(self) -> Self:
        """Each `Block` in turn. None of them is empty."""
        return self

    def __next__(self) -> Block:
        while (block := self.read()) is not None:
            if len(block):
                return block
        raise StopIteration

    def read(self, timeout: float | None = None) -> Block | None:
        """Return the next block, or None at the end.

        The block may be empty, as it is when a pipe stays silent for `timeout` seconds.
        """
        if self._source.file.closed:
            raise UsageError(f"{self.name} has been closed: make a new Reader")
        if self._reading.locked():
            raise UsageError(f"{self.name} is being read already: give each thread its own Reader")
        with self._reading, self._explaining_errors():
            block = self._first or self._read(timeout)
            self._first = None
            self.packets += len(block or ())
        return block

    def _read(self, timeout: float | None) -> Block | None:
        self._fill(Deadline(timeout))
        block = Block(*self._parser.take())
        if len(block) or not self._ended:
            return block
        if not self._source.stopped:
            if self._failure:
                raise self._failure
            if not self._parser.started:
                raise EOFError
            self.cut_short |= bool(self._parser.pending)
        return None

    def _fill(self, deadline: Deadline) -> None:
        """Wait for some bytes, and then take only what is there, up to a block's worth."""
        try:
            while not self._ended and (room := self._parser.room()):
                if (size := self._source.readinto(room, deadline)) is None:
                    break
                self._parser.add(size)
                self._ended, deadline = not size, Deadline(0)
        except EOFError:
            self._ended, self.cut_short = True, not self._source.stopped
        except (FormatError, OtherCompressionError, OSError) as error:
            self._ended, self._failure = True, error

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise UsageError(
                f"{self.name} is empty or ends inside its header. Give a pcap or pcapng file."
            ) from None
        except OtherCompressionError as error:
            compression, command = error.args
            file = "FILE" if self.is_pipe else shlex.quote(self.name)
            raise UsageError(
                f"{self.name} is compressed with {compression}, and pydrv reads gzip, xz, bzip2 "
                f"and zstd. Unpack it with `{command} {file}`, into a file or a pipe."
            ) from None
        except FormatError as error:
            if self.packets:
                raise UsageError(
                    f"cannot read {self.name} past packet {self.packets:,}: {error}. "
                    "`editcap IN OUT` saves the packets before the damage."
                ) from None
            raise UsageError(
                f"cannot read {self.name} as a capture: {error}. Give a pcap or pcapng file; "
                "`editcap IN OUT` makes one of whatever Wireshark can read."
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot read {self.name}: {error.strerror}. Check the path and its permissions."
            ) from None

    @property
    def skipped(self) -> Counter[str]:
        """How many packets were left out so far, by the names in docs/drops.md."""
        return +Counter(not_ethernet_or_ip=sum(dict.copy(self._parser.skipped).values()))

    @property
    def warning(self) -> str:
        """What the user should be told about the file, or ""."""
        remarks = []
        if self.cut_short:
            remarks.append(f"is cut short: its {self.packets:,} whole packets were read")
        if counts := dict.copy(self._parser.skipped):  # Another thread may be counting.
            links = ", ".join(map(_link_name, sorted(counts)))
            remarks.append(
                f"has {sum(counts.values()):,} packets that show neither Ethernet nor IP, "
                f"which are left out (not_ethernet_or_ip): link type {links}"
            )
        return "; ".join(f"{self.name} {remark}" for remark in remarks)

    def stop(self) -> None:
        """End the iteration soon, even while a pipe is silent. Any thread may call this."""
        self._source.stopped = True

    def close(self) -> None:
        """Close the file."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _link_name(link_type: int) -> str:
    names = [f" ({name})" for name, numbers in LINK_NAMES.items() if link_type in numbers]
    return f"{link_type}{''.join(names)}"
