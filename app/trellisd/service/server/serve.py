"""Starting the server."""

import asyncio
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkstemp

from trellisd.errors import InvalidRequest
from trellisd.service.children import STOP_SIGNALS
from trellisd.service.config import Config, read_config
from trellisd.service.logs import configure_logs, log
from trellisd.service.server.worker_process import run_worker


def serve(host: str | None = None, port: int | None = None, workers: int | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C. `None` means the `TRELLISD_*` variable, or its default."""
    config = read_config(host=host, port=port, workers=workers)
    _fill_closed_streams()
    configure_logs(config.log_level)
    _allow_many_sockets()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until they can be heeded in order
    with _listen(config) as listener, _database(config.database_url) as config.database_url:
        address = f"[{config.host}]" if ":" in config.host else config.host
        log("listening", url=f"http://{address}:{listener.getsockname()[1]}")
        if config.workers == 1:
            run_worker(config, listener)
        else:
            from trellisd.service.server.supervisor import Supervisor

            sys.exit(asyncio.run(Supervisor(config, listener).run()))


@contextmanager
def _database(url: str | None) -> Iterator[str | None]:
    """The URL for all processes to use."""
    if url in ("sqlite://", "sqlite:///", "sqlite:///:memory:"):
        try:  # as fleeting as memory, but every process can reach it
            descriptor, path = mkstemp(prefix="trellisd-")
        except OSError as error:
            raise InvalidRequest(
                f"The database {url} needs a temporary file: {error.strerror}. "
                "Set TMPDIR, or name a file in TRELLISD_DATABASE_URL."
            ) from None
        os.close(descriptor)
        try:
            yield f"sqlite:///{path}"
        finally:
            Path(path).unlink(missing_ok=True)  # a cleaner may have removed it
        return
    if url and not url.startswith("sqlite:///"):
        from trellisd.store.engines import open_engine

        open_engine(url, timeout=1, connections=1)  # refuses a bad URL or a missing driver
    yield url


def _listen(config: Config) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise InvalidRequest(
            f"Cannot listen on {config.host} port {config.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None
    # Connections inherit this. It drops a peer that has stopped reading, which closing cannot:
    # a close first waits for everything unsent.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        milliseconds = min(int(config.transfer_seconds * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def _fill_closed_streams() -> None:
    """Or a socket could get the number of a standard stream, which a child's own would replace."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _allow_many_sockets() -> None:
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it will not grant
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
