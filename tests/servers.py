"""Real `trellisd serve` processes for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx

READY_SECONDS = 500


@dataclass
class Server:
    url: str
    ws_url: str  # of the stream itself: ws://127.0.0.1:PORT/v1/stream
    process: subprocess.Popen
    log: Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@cache
def compile_kernels():
    """So that no call waits for one, as it would soon after a first start."""
    code = "from trellisd.service.jobs.template import load; load()"
    subprocess.run([sys.executable, "-c", code], check=True)


def wait_until_ready(server):
    deadline = time.monotonic() + READY_SECONDS
    with httpx.Client(trust_env=False) as http:
        while server.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(f"{server.url}/readyz").status_code == 200:
                    return
            time.sleep(0.05)
    raise RuntimeError(f"The server did not become ready:\n{server.log.read_text()}")


@contextmanager
def running_server(env=None, workers=1, port=None, wait=True):
    """A server on loopback with a database of its own, and default settings but for `env`."""
    if wait and "NUMBA_CACHE_DIR" not in (env or {}):
        compile_kernels()
    port = port or free_port()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TRELLISD_")}
    command = [sys.executable, "-m", "trellisd", "serve", f"--port={port}", f"--workers={workers}"]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        database = {"TRELLISD_DATABASE_URL": f"sqlite:///{folder}/models.db"}
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env=inherited | database | (env or {}),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        server = Server(
            f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}/v1/stream", process, log
        )
        try:
            if wait:
                wait_until_ready(server)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):  # whatever a test has left stopped or stuck
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
