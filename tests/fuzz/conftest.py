import httpx
import psutil
import pytest

from tests.servers import running_server

SPARE_BYTES = 1 << 30
CPU_SECONDS = 600


def cap(server):
    """Past these, the server or a job dies, and a test sees a 500 or a dropped socket."""
    parent = psutil.Process(server.process.pid)
    if hasattr(parent, "rlimit"):
        for process in parent, *parent.children(recursive=True):
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES,) * 2)
            process.rlimit(psutil.RLIMIT_CPU, (CPU_SECONDS,) * 2)


@pytest.fixture(scope="package")
def capped():
    """A server with the default limits, under a cap on memory and time."""
    with running_server() as server, _client(server) as server.http:
        cap(server)
        yield server


@pytest.fixture(scope="package")
def target():
    """A capped server whose limits keep each accepted input quick."""
    env = {
        "TRELLISD_MAX_WORK_SECONDS": "0.5",
        "TRELLISD_MAX_MESSAGE_SECONDS": "0.1",
        "TRELLISD_MAX_GENERATED_VALUES": "10000",
        "TRELLISD_MAX_JOB_BYTES": str(SPARE_BYTES // 4),
        "TRELLISD_MAX_STREAM_BYTES": str(SPARE_BYTES // 4),
    }
    with running_server(env) as server, _client(server) as server.http:
        cap(server)
        yield server
        log = server.log.read_text().splitlines()
    assert not [line for line in log if "Traceback" in line or "Warning" in line]


def _client(server):
    return httpx.Client(base_url=server.url, timeout=60, trust_env=False)
