import pytest

from tests.connectors.plant import MODEL
from trellisd.client import Client


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def fleet(client):
    """It commits each reading at once."""
    client.put_fleet("bridged", MODEL, lag=0)
    yield "bridged"
    client.delete_fleet("bridged")
