import pytest

from tests.service.fleets.using import create


@pytest.fixture
def new_fleet(http):
    """Makes fleets on the shared server, and deletes them afterwards."""
    made = []
    yield lambda **definition: made.append(create(http, **definition)) or made[-1]
    for path in made:
        http.delete(path)


@pytest.fixture
def fleet(new_fleet):
    return new_fleet()
