"""Runs commands inside the guest for the host, and defines the messages between the two.

It is the guest's first process, started as a script, and uses the standard library alone.
"""

import fcntl
import json
import os
import select
import struct
import subprocess
import termios
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from io import BufferedIOBase
from queue import SimpleQueue

HEADER = struct.Struct("<IBI")  # the command's number, the kind, the length of the payload
CHUNK = 1 << 16


class Kind(IntEnum):
    # To the guest.
    START = 0  # JSON: the arguments of Command
    STDIN = 1  # empty at the end of input
    SIGNAL = 2
    RESIZE = 3  # a struct winsize
    # To the host.
    READY = 4
    STDIN_TAKEN = 5  # the host waits for this, so that unread input cannot pile up
    STDOUT = 6
    STDERR = 7
    EXIT = 8


class Link:
    """Either end of the serial line between host and guest."""

    def __init__(self, reader: BufferedIOBase, writer: BufferedIOBase) -> None:
        self._reader, self._writer = reader, writer
        self._sending = threading.Lock()

    def send(self, number: int, kind: Kind, payload: bytes = b"") -> None:
        with self._sending:
            self._writer.write(HEADER.pack(number, kind, len(payload)) + payload)
            self._writer.flush()

    def __iter__(self) -> Iterator[tuple[int, Kind, bytes]]:
        while len(header := self._reader.read(HEADER.size)) == HEADER.size:
            number, kind, length = HEADER.unpack(header)
            yield number, Kind(kind), self._reader.read(length)


class Command:
    def __init__(
        self, link: Link, number: int, argv: list[str], cwd: str, env: dict[str, str], tty: bool
    ) -> None:
        self.link, self.number = link, number
        self.input: SimpleQueue[bytes] = SimpleQueue()
        if tty:
            terminal, child_end = os.openpty()
            self.stdin, self.outputs = os.dup(terminal), {terminal: Kind.STDOUT}
            child_ends = [child_end, os.dup(child_end), os.dup(child_end)]
        else:
            (in_r, self.stdin), (out_r, out_w), (err_r, err_w) = os.pipe(), os.pipe(), os.pipe()
            self.outputs = {out_r: Kind.STDOUT, err_r: Kind.STDERR}
            child_ends = [in_r, out_w, err_w]
        # The shell reports a missing program in the usual words, with the usual status.
        launcher = ["setsid", "--ctty"] if tty else []
        self.process = subprocess.Popen(
            [*launcher, "sh", "-c", 'exec "$@"', "lab", *argv],
            cwd=cwd,
            env=env,
            stdin=child_ends[0],
            stdout=child_ends[1],
            stderr=child_ends[2],
            start_new_session=not tty,
        )
        for descriptor in child_ends:
            os.close(descriptor)
        threading.Thread(target=self._feed, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def _feed(self) -> None:
        with suppress(OSError), open(self.stdin, "wb") as stdin:
            while data := self.input.get():
                stdin.write(data)
                stdin.flush()
                self.link.send(self.number, Kind.STDIN_TAKEN)

    def _close_on_exit(self, descriptor: int) -> None:
        os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
        os.close(descriptor)

    def _watch(self) -> None:
        exited, running = os.pipe()  # Not a pidfd, which not every Python can open.
        threading.Thread(target=self._close_on_exit, args=[running], daemon=True).start()
        while exited not in (ready := select.select([exited, *self.outputs], [], [])[0]):
            self._relay(ready)
        # A child left in the background may keep the pipes open, so there is no end to wait for.
        # What the command itself wrote is in them by now, and a terminal yields it 4 KiB at a time.
        for _ in range(32):
            self._relay(select.select(list(self.outputs), [], [], 0)[0])
        os.close(exited)
        status = self.process.wait()
        self.input.put(b"")
        os.sync()
        self.link.send(self.number, Kind.EXIT, b"%d" % (status if status >= 0 else 128 - status))
        while self.outputs:
            self._relay(select.select(list(self.outputs), [], [])[0])

    def _relay(self, descriptors: list[int]) -> None:
        for descriptor in descriptors:
            data = b""
            with suppress(OSError):  # a terminal ends with EIO
                data = os.read(descriptor, CHUNK)
            if data:
                self.link.send(self.number, self.outputs[descriptor], data)
            else:
                del self.outputs[descriptor]
                os.close(descriptor)


def serve(link: Link) -> None:
    commands: dict[int, Command] = {}
    link.send(0, Kind.READY)
    for number, kind, payload in link:
        if kind == Kind.START:
            commands[number] = Command(link, number, **json.loads(payload))
            continue
        command = commands[number]
        if command.process.returncode is not None:
            continue
        with suppress(OSError):  # it may end at any moment
            if kind == Kind.STDIN:
                command.input.put(payload)
            elif kind == Kind.SIGNAL:
                os.killpg(command.process.pid, int(payload))
            elif kind == Kind.RESIZE:
                fcntl.ioctl(command.stdin, termios.TIOCSWINSZ, payload)


def main() -> None:
    if agent := os.fork():
        # The first process inherits every orphan and has to reap it. Its exit stops the guest.
        while os.wait()[0] != agent:
            pass
        return
    (name,) = os.listdir("/sys/class/virtio-ports")
    port = os.open(f"/dev/{name}", os.O_RDWR)
    select.select([], [port], [])  # until the host is connected, a read would look like the end
    with open(port, "rb") as reader, open(os.dup(port), "wb") as writer:
        serve(Link(reader, writer))


if __name__ == "__main__":
    main()
