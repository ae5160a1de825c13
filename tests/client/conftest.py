import pytest

from tests.servers import running_server
from trellisd.client import Client


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def strict_server():
    """It wants the key "secret", and takes only small messages and two streams."""
    env = {
        "TRELLISD_API_KEYS": "secret",
        "TRELLISD_MAX_MESSAGE_BYTES": "2000",
        "TRELLISD_MAX_MESSAGE_STEPS": "20",
        "TRELLISD_MAX_STREAMS": "2",
    }
    with running_server(env) as running:
        yield running


@pytest.fixture
def model():
    return {
        "states": ["low", "high"],
        "transitions": [[0.9, 0.1], [0.2, 0.8]],
        "emission": {"type": "gaussian", "means": [0, 2], "variances": [1, 1]},
    }
