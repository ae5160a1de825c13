"""The server's hold on a job process, and on the template that forks it."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import ExitStack, closing, suppress

from trellisd.service.children import receive, spawn
from trellisd.service.config import Config
from trellisd.service.jobs import memory, template
from trellisd.service.logs import give_up, log


class JobProcess:
    def __init__(
        self,
        pid: int,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        parent: socket.socket,
    ) -> None:
        self.reader, self.writer = reader, writer
        self._pid, self._parent = pid, parent
        self._born_with = memory.resident_bytes(pid)
        self._before_compiling: int | None = None

    def grown_bytes(self) -> int:
        """Other than by compiling."""
        if self._before_compiling is not None:
            return self._before_compiling
        return memory.resident_bytes(self._pid) - self._born_with

    def note_compiling(self, compiling: bool) -> None:
        grown = self.grown_bytes()
        self._born_with = memory.resident_bytes(self._pid) - grown
        self._before_compiling = grown if compiling else None

    def has_ended(self) -> bool:
        return self.reader.at_eof() or self.writer.is_closing()

    def kill(self) -> None:
        if not self.has_ended():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def discard(self) -> None:
        self.kill()
        self.writer.transport.abort()
        with suppress(OSError):
            _request(self._parent, self._pid).close()

    async def exit_status(self) -> int | None:
        """Takes the place of `discard` once it has ended. Only a living template can tell."""
        self.writer.transport.abort()
        with suppress(OSError, EOFError):
            reader, writer = await asyncio.open_connection(sock=_request(self._parent, self._pid))
            with closing(writer):
                return int(await receive(reader))
        return None


class Template:
    """Starts at once, to load its kernels while the server imports, and is replaced if it ends."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._turn = asyncio.Lock()
        self._start()

    async def fork(self, kind: int = template.FORK_JOB) -> JobProcess:
        """Waits for the kernel in hand, and raises `OSError` if the system lacks room."""
        async with self._turn:
            return await self._fork_or_replace(kind)

    async def _fork_or_replace(self, kind: int) -> JobProcess:
        if job := await self._fork(kind):
            return job
        log("job template replaced", logging.WARNING, status=self.stop())
        self._start()
        if job := await self._fork(kind):
            return job
        if (status := self.stop()) != -signal.SIGKILL:
            give_up(RuntimeError(f"The job template cannot start: it ended with status {status}."))
        raise ChildProcessError("The job template was killed.")

    def stop(self) -> int:
        """Gives its exit status. Its jobs go on."""
        self._child.process.kill()
        self._child.channel.close()
        return self._child.process.wait()

    def _start(self) -> None:
        # Jobs spread their own work over their share of the cores, which libraries know nothing of.
        one_thread = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
        self._child = spawn(template.__name__, self._config, defaults=one_thread)
        self._child.channel.setblocking(False)

    async def _fork(self, kind: int) -> JobProcess | None:
        """Gives `None` if the template has ended, or its fork did before it had answered."""
        if self._child.process.poll() is not None:
            return None
        with suppress(EOFError, ConnectionError):
            channel = _request(self._child.channel, kind)
            reader, writer = await asyncio.open_connection(sock=channel, limit=2**20)
            with ExitStack() as unless_forked:
                unless_forked.callback(writer.close)
                if isinstance(answer := await receive(reader), OSError):
                    raise answer
                unless_forked.pop_all()
            return JobProcess(answer, reader, writer, self._child.channel)
        return None


def _request(to: socket.socket, number: int) -> socket.socket:
    """Send the template a request, and give the socket on which it will answer."""
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(to, [template.REQUEST.pack(number)], [theirs.fileno()])
    return ours
