import socket
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, make_url, text

from tests.servers import free_port
from tests.store.writer import numbered_model
from trellisd.errors import Busy, InvalidRequest
from trellisd.store import database


def test_the_default_is_a_file_that_is_made_on_first_use(open_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store(None)
    assert not list(tmp_path.iterdir())
    store.put("a", numbered_model(0))
    assert [file.name for file in tmp_path.iterdir()] == ["trellisd.db"]


def test_a_database_in_memory_keeps_its_models(open_store):
    store = open_store("sqlite://")
    assert store.put("a", numbered_model(0)) == store.get("a")


@pytest.mark.parametrize("url", ["secret", "mysql://u:secret@h/d", "postgresql://u:secret@h:x/d"])
def test_a_bad_url_is_refused_without_being_shown(open_store, url):
    with pytest.raises(InvalidRequest, match="must look like") as refusal:
        open_store(url)
    assert "secret" not in refusal.value.detail


def test_a_refused_connection_is_busy_and_shows_no_password(open_store, caplog):
    store = open_store(f"postgres://user:secret@127.0.0.1:{free_port()}/models")
    for call in (store.list, lambda: store.get("a"), lambda: store.put("a", numbered_model(0))):
        with pytest.raises(Busy) as refusal:
            call()
        assert "127.0.0.1" not in refusal.value.detail
    assert "refused" in caplog.text
    assert "secret" not in caplog.text


def test_a_server_that_never_answers_is_busy(open_store, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = open_store(f"postgresql://u@127.0.0.1:{silent.getsockname()[1]}/d", timeout=0.1)
        with pytest.raises(Busy):
            store.list()
    assert "no answer in 0.1 s" in caplog.text


def test_the_store_recovers_after_an_outage(open_store, tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/unmounted/models.db")
    with pytest.raises(Busy):
        store.list()
    (tmp_path / "unmounted").mkdir()
    assert store.list() == []


def test_a_put_that_timed_out_does_not_land_later(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_REST", 0)
    url = f"sqlite:///{tmp_path}/models.db"
    patient, hasty = open_store(url), open_store(url, timeout=0.2)
    patient.put("a", numbered_model(0))
    with closing(sqlite3.connect(tmp_path / "models.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Busy):
            hasty.put("a", numbered_model(1))
    patient.put("b", numbered_model(2))
    assert patient.get("a").model == numbered_model(0)


def test_dropped_connections_cost_no_call(open_store, postgres_url):
    url = make_url(postgres_url)
    store = open_store(url.update_query_dict({"application_name": "cut"}).render_as_string(False))
    stored = store.put("a", numbered_model(0))
    engine = create_engine(url.set(drivername="postgresql+psycopg"))
    ours = "pg_stat_activity WHERE application_name = 'cut'"
    with engine.connect() as connection:
        assert connection.scalar(text(f"SELECT pg_terminate_backend(pid, 9000) FROM {ours}"))
    engine.dispose()
    assert store.get("a") == stored
