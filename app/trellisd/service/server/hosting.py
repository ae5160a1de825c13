"""Running the app in uvicorn, with one worker or several."""

import gc
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from trellisd.service.config import Config
from trellisd.service.jobs.forking import start_template
from trellisd.service.logs import configure_logs


def host_app(config: Config, listener: socket.socket) -> None:
    if config.workers == 1:
        uvicorn.Server(_options(config)).run([listener])
    else:
        Multiprocess(_options(config), [listener]).run()


def _options(config: Config) -> uvicorn.Config:
    return uvicorn.Config(
        _Application(config),
        factory=True,
        workers=config.workers,
        lifespan="on",
        ws="trellisd.service.socket.link:Link",  # by name, as only workers may load the metrics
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
        start_template()
        gc.set_threshold(100_000)  # until the worker is warm: loading makes little garbage
        from trellisd.service.app import create_app

        return create_app(self._config)
