import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.store.writer import numbered_model
from trellisd.errors import Busy


@pytest.fixture
def format_1(tmp_path):
    return shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path)


def test_a_format_1_database_opens_with_the_same_versions(open_store, format_1):
    store = open_store(f"sqlite:///{format_1}")
    names = [name for name, _ in store.list()]
    assert names == ["autoregressive", "gaussian", "mixture", "poisson", "weather"]
    for name, version in store.list():
        assert store.get(name).model.version == version
    assert store.get("weather").model.emission.symbols == ("grumpy", "happy")
    assert store.get("weather@5c3333c3731fc24aa850eec125d4fbf4").model.to_dict() == {
        "states": ["rainy", "sunny"],
        "initial": [0.5, 0.5],
        "transitions": [[0.6, 0.4], [0.2, 0.8]],
    }
    assert store.put("weather", numbered_model(0)) == store.get("weather")


def test_a_later_format_is_refused_and_left_alone(open_store, format_1):
    store = open_store(f"sqlite:///{format_1}")
    assert store.list()
    with closing(sqlite3.connect(format_1)) as connection, connection:
        connection.execute("UPDATE trellisd_store SET format = 99")
    before = Path(format_1).read_bytes()
    with pytest.raises(Busy, match="format 99"):
        store.put("a", numbered_model(0))
    assert Path(format_1).read_bytes() == before
