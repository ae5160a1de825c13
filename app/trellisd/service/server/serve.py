"""Starting the server."""

import os
import resource
import signal
import socket
import sys
import tempfile
from contextlib import suppress

from trellisd.errors import InvalidRequest
from trellisd.service.config import Config, read_config
from trellisd.service.jobs.forking import start_template
from trellisd.service.logs import configure_logs, log


def serve(host: str | None = None, port: int | None = None, workers: int | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C. `None` means the `TRELLISD_*` variable, or its default."""
    config = read_config(host=host, port=port, workers=workers)
    configure_logs(config.log_level)
    _allow_many_sockets()
    # Child interpreters import what this one does, and not whatever lies in the current folder.
    os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path))
    with (
        _listen(config) as listener,
        tempfile.TemporaryDirectory(prefix="trellisd-") as folder,
        suppress(KeyboardInterrupt),
    ):
        config.database_url = _checked_database(config.database_url, folder)
        address = f"[{config.host}]" if ":" in config.host else config.host
        log("listening", url=f"http://{address}:{listener.getsockname()[1]}")
        if config.workers == 1:
            # uvicorn raises the signal again after its shutdown, which would skip all clean-up.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            start_template()
        else:
            os.mkdir(metrics := os.path.join(folder, "metrics"))
            os.environ.update(PROMETHEUS_MULTIPROC_DIR=metrics, TMPDIR=folder)
        from trellisd.service.server.hosting import (
            host_app,  # only now, beside the template's imports
        )

        host_app(config, listener)


def _checked_database(url: str | None, folder: str) -> str | None:
    if url in ("sqlite://", "sqlite:///", "sqlite:///:memory:"):
        return f"sqlite:///{folder}/models.db"  # as fleeting, but every process can reach it
    if url and not url.startswith("sqlite:///"):
        from trellisd.store import ModelStore

        ModelStore(url).close()  # refuses a malformed URL or a missing driver, without connecting
    return url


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


def _allow_many_sockets() -> None:
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it will not grant
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
