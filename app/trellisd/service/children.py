"""Child processes that need no file, end when their parent does, and talk to it in frames.

A frame is a length and a pickle. A child's standard input is its lifeline: a pipe that only the
parent holds open, so that reading it returns when the parent has ended, however it ended.
"""

import asyncio
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from trellisd.service.logs import configure_logs, give_up

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LENGTH = struct.Struct("!I")


class Child(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: socket.socket


def spawn(
    module: str,
    argument: object,
    keep: tuple[int, ...] = (),
    defaults: dict[str, str] | None = None,
) -> Child:
    """Run `main(channel, argument)` of `module` in a new interpreter.

    It shares the descriptors in `keep`, and `defaults` fill its environment. The stop signals are
    blocked in it, as a terminal or systemd sends them to every process, and the parent decides.
    """
    # It imports what this interpreter does, and not whatever lies in the current folder.
    env = {**(defaults or {}), **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", "-m", __name__, module, str(theirs.fileno())]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with theirs:
            shared = (theirs.fileno(), *keep)
            process = subprocess.Popen(command, stdin=_lifeline(), pass_fds=shared, env=env)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    with suppress(ConnectionError):  # its end shows on the channel
        ours.sendall(frame(argument))
    return Child(process, ours)


def end_with_parent(grace: float = 0) -> None:
    """Once the parent has gone, this process gets SIGTERM, and is ended after `grace` seconds."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace)
        os._exit(0)

    threading.Thread(target=watch, name="trellisd-lifeline", daemon=True).start()


def frame(content: object) -> bytes:
    data = pickle.dumps(content)
    return _LENGTH.pack(len(data)) + data


async def receive(reader: asyncio.StreamReader) -> Any:
    """The next frame's content. Raises `EOFError` or `ConnectionError` if the sender has ended."""
    (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
    return pickle.loads(await reader.readexactly(length))


def read_frame(channel: socket.socket) -> Any:
    """As `receive`, for a process with no event loop."""
    (length,) = _LENGTH.unpack(read_exactly(channel, _LENGTH.size))
    return pickle.loads(read_exactly(channel, length))


def read_exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:  # once, unless a signal cuts the wait short
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


@cache
def _lifeline() -> int:
    return os.pipe()[0]  # the other end stays open, and is never written to


if __name__ == "__main__":
    configure_logs("warning")  # before anything that could warn or fail
    parent = socket.socket(fileno=int(sys.argv[2]))
    try:
        with suppress(EOFError):
            import_module(sys.argv[1]).main(parent, read_frame(parent))
    except Exception as error:
        give_up(error)
