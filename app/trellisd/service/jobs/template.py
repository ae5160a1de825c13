"""Inside the template: a process that loads the kernels once, so that its forks start warm.

It loads or compiles them between requests, and an early fork does so itself for those it lacks.

The server sends it what to fork, or the id of a fork to end and reap. With that comes a socket for
the answer: the id of a new fork that serves on that socket, or the old one's exit status. None is
reaped unasked, so its id cannot pass to a stranger while the server may still signal it.
"""

import gc
import os
import select
import signal
import socket
import struct
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any

from trellisd.service.children import end_with_parent, frame
from trellisd.service.config import Config
from trellisd.service.logs import configure_logs, give_up

REQUEST = struct.Struct("!i")
FORK_JOB, FORK_FLEETS = 0, -1
_FORKS = {FORK_JOB: "jobs", FORK_FLEETS: "fleets"}  # the package whose orders each answers


def import_kernels() -> Any:
    """Import every module that has kernels, and give `trellisd.compiled`."""
    for module in ("service.jobs.answering", "evaluation", "fleets", "learning", "tuning"):
        import_module(f"trellisd.{module}")
    return import_module("trellisd.compiled")


def load() -> None:
    """Compile, or load, every kernel there is."""
    import_kernels().warm()


def main(server: socket.socket, config: Config) -> None:
    end_with_parent()
    configure_logs(config.log_level)
    gc.set_threshold(100_000)  # loading makes many objects, and little garbage
    compiled = import_kernels()
    compiled.watch_compiling(nullcontext)  # the worker says so
    while True:
        gc.freeze()
        request, descriptors, _, _ = socket.recv_fds(server, REQUEST.size, 1)
        if not request:
            os._exit(0)
        (pid,) = REQUEST.unpack(request)
        with socket.socket(fileno=descriptors[0]) as channel, suppress(ConnectionError):
            if pid in _FORKS:
                _fork(server, channel, config, _FORKS[pid])
            else:
                os.kill(pid, signal.SIGKILL)
                channel.sendall(frame(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        # Not before the first request, which comes once the worker can decode.
        compiled.warm(until=lambda: select.select([server], [], [], 0)[0])


def _fork(server: socket.socket, channel: socket.socket, config: Config, package: str) -> None:
    try:
        if os.fork():
            return
    except OSError as error:
        channel.sendall(frame(error))
        return
    try:
        server.close()
        channel.sendall(frame(os.getpid()))  # not left to the template, which may be killed now
        end_with_parent()  # which is still the server: the lifeline is inherited
        import_module(f"trellisd.service.{package}.answering").answer_orders(channel, config)
    except EOFError, ConnectionError:
        pass
    except BaseException as error:
        give_up(error)
    os._exit(0)
