"""Inside the template: a process that loads the kernels once, so that its forks start warm.

The server sends it `FORK`, or the id of a job to end and reap. With that comes a socket for the
answer: the id of a new job that serves on that socket, or the old job's exit status. No job is
reaped unasked, so its id cannot pass to a stranger while the server may still signal it.
"""

import gc
import os
import signal
import socket
import struct
from contextlib import suppress
from importlib import import_module

from trellisd.service.children import end_with_parent, frame
from trellisd.service.config import Config
from trellisd.service.logs import configure_logs, give_up

REQUEST = struct.Struct("!i")
FORK = 0


def load() -> None:
    gc.set_threshold(100_000)  # loading makes many objects, and little garbage
    for module in ("service.jobs.answering", "evaluation", "learning", "tuning"):
        import_module(f"trellisd.{module}")
    import_module("trellisd.compiled").warm(backward=True)  # the server goes forward
    gc.freeze()


def main(server: socket.socket, config: Config) -> None:
    end_with_parent()
    configure_logs(config.log_level)
    load()
    while True:
        request, descriptors, _, _ = socket.recv_fds(server, REQUEST.size, 1)
        if not request:
            os._exit(0)
        (pid,) = REQUEST.unpack(request)
        with socket.socket(fileno=descriptors[0]) as channel, suppress(ConnectionError):
            if pid == FORK:
                _fork(server, channel, config)
            else:
                os.kill(pid, signal.SIGKILL)
                channel.sendall(frame(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))


def _fork(server: socket.socket, channel: socket.socket, config: Config) -> None:
    from trellisd.service.jobs.answering import answer_orders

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
        answer_orders(channel, config)
    except EOFError, ConnectionError:
        os._exit(0)
    except BaseException as error:
        give_up(error)
