import os
from pathlib import Path

import httpx
import pytest

from tests.servers import running_server


@pytest.fixture(scope="session")
def server():
    """One server with default settings, shared by all tests."""
    with running_server() as running:
        yield running


@pytest.fixture(scope="session")
def keyed_server():
    """It has the keys API-secret, INGEST-secret and READ-secret, and takes only small bodies."""
    keys = {f"TRELLISD_{kind}_KEYS": f"{kind}-secret" for kind in ("API", "INGEST", "READ")}
    with running_server(keys | {"TRELLISD_MAX_BODY_BYTES": "3000"}) as running:
        yield running


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets, which the repository does not hold."""
    folder = os.environ.get("TRELLISD_TEST_DATA")
    if not folder:
        pytest.skip("TRELLISD_TEST_DATA is not set")
    return Path(folder)
