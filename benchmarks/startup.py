"""From launching `trellisd serve` to its first 200 from `/readyz`.

`python -m benchmarks.startup PORT COMMAND...` times any command that serves on that loopback port,
such as one that runs the image.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import perf_counter

from benchmarks.measure import Row, duration
from tests.servers import Server, running_server, wait_until_ready
from trellisd.client import Client

_TARGET_SECONDS = 2


def _check_it_decodes(url: str) -> None:
    with Client(url) as client:
        path = client.decode([[2, 0], [0, 1], [2, 0]], transition={"type": "switch", "cost": 1})
    assert path.state_ids == ["0", "0", "0"]


def _start_once() -> float:
    began = perf_counter()
    with running_server() as server:
        seconds = perf_counter() - began
        _check_it_decodes(server.url)
    return seconds


def rows() -> Iterator[Row]:
    best = min(_start_once() for _ in range(5))  # the first may have to fill the cache
    work, beside = "Start to `/readyz`, warm cache", f"a budget of {_TARGET_SECONDS} s"
    yield Row(work, duration(best), beside, best / _TARGET_SECONDS, 1, at_most=True)


def time_command(port: int, command: list[str]) -> float:
    url, began = f"http://127.0.0.1:{port}", perf_counter()
    with NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until_ready(Server(url, "", process, Path(log.name)))
            seconds = perf_counter() - began
            _check_it_decodes(url)
        finally:
            process.terminate()
    return seconds


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(f"Ready after {duration(time_command(int(sys.argv[1]), sys.argv[2:]))}")
