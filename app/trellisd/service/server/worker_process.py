"""Running one worker in uvicorn: alone, or as a child of the supervisor."""

import gc
import signal
import socket
from functools import partial
from typing import Any

from trellisd.service.children import STOP_SIGNALS, end_with_parent
from trellisd.service.config import Config
from trellisd.service.jobs.process import Template
from trellisd.service.logs import configure_logs

EXIT_SECONDS = 3  # that a worker gets to exit, after the time that its calls get


def main(supervisor: socket.socket, argument: tuple[Config, int]) -> None:
    config, listener = argument
    end_with_parent(config.shutdown_seconds + EXIT_SECONDS)
    configure_logs(config.log_level)
    run_worker(config, socket.socket(fileno=listener), supervisor)


def run_worker(
    config: Config, listener: socket.socket, supervisor: socket.socket | None = None
) -> None:
    """Until a stop signal. They must be blocked until now."""
    template = Template(config)
    gc.set_threshold(100_000)  # until the worker is warm: loading makes little garbage
    # Only now, beside the template's own imports.
    import uvicorn

    from trellisd.service.app import create_app
    from trellisd.service.http.connection import HttpConnection

    connection: Any = partial(HttpConnection, config.start_seconds)
    options = uvicorn.Config(
        partial(create_app, config, template, supervisor),
        factory=True,
        lifespan="on",
        http=connection,
        ws="trellisd.service.socket.link:Link",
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
    )
    server = uvicorn.Server(options)
    for number in STOP_SIGNALS:  # also before and after uvicorn listens for them
        signal.signal(number, server.handle_exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    server.run([listener])
