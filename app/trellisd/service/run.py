"""Starting the server."""

import gc
import os
import resource
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from multiprocessing import forkserver, set_forkserver_preload

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from trellisd.errors import InvalidRequest
from trellisd.service.config import Config, read_config
from trellisd.service.link import Link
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
            uvicorn.Server(_options(config)).run([listener])
        else:
            os.mkdir(metrics := os.path.join(folder, "metrics"))
            os.environ.update(PROMETHEUS_MULTIPROC_DIR=metrics, TMPDIR=folder)
            Multiprocess(_options(config), [listener]).run()


def _options(config: Config) -> uvicorn.Config:
    return uvicorn.Config(
        _Application(config),
        factory=True,
        workers=config.workers,
        lifespan="on",
        ws=Link,
        log_config=None,
        log_level="warning",  # below this uvicorn logs query strings
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # A message somewhat over the limit gets an error reply; only a far larger one gets 1009.
        ws_max_size=2 * config.max_message_bytes + 2**16,
        ws_per_message_deflate=False,  # it triples a stream's memory and defeats backpressure
        ws_ping_timeout=60,
        timeout_keep_alive=75,  # longer than proxies keep theirs
        timeout_graceful_shutdown=config.shutdown_seconds,
        timeout_worker_healthcheck=60,
    )


class _Application:
    """Builds the app inside a worker. A class, so that it can be sent to one."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def __call__(self) -> ASGIApp:
        configure_logs(self._config.log_level)
        # The template of the job processes loads its kernels while this process imports.
        set_forkserver_preload(["trellisd.service.job_template"])
        forkserver.ensure_running()
        gc.set_threshold(100_000)  # until the worker is warm: loading makes little garbage
        from trellisd.service.app import create_app

        return create_app(self._config)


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
