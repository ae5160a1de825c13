import shutil
import socket
import sqlite3
import threading
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine, text

from tests.servers import free_port
from tests.store.writer import numbered_model
from trellisd.errors import Busy, InvalidRequest
from trellisd.hmm import HMM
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


def test_dropped_connections_cost_no_call(open_store, postgres, postgres_url):
    store = open_store(f"{postgres_url}&application_name=cut")
    stored = store.put("a", numbered_model(0))
    ours = "pg_stat_activity WHERE application_name = 'cut'"
    assert postgres.scalar(text(f"SELECT pg_terminate_backend(pid, 9000) FROM {ours}"))
    assert store.get("a") == stored


def test_a_frozen_writer_loses_its_lock(open_store, postgres_url):
    store, frozen = open_store(postgres_url, timeout=10), database.Database(postgres_url, 0.5)
    store.put("a", numbered_model(0))
    locked, thawed = threading.Event(), threading.Event()
    try:
        with pytest.raises(Busy):
            frozen.write(lambda connection: (locked.set(), thawed.wait(60)))
        assert locked.is_set()
        assert store.put("a", numbered_model(1)) == store.get("a")
    finally:
        thawed.set()
        for thread in threading.enumerate():
            if thread.name == "trellisd-store":
                thread.join()
        frozen.close()


def test_writes_that_wait_for_a_lock_hold_up_no_read(open_store, url, monkeypatch):
    stored = open_store(url).put("a", numbered_model(0))
    store = open_store(url, timeout=0.3)
    with create_engine(url, poolclass=NullPool).connect() as other:
        other.execute(text("UPDATE trellisd_store SET id = 1"))
        for rest in [0] * (9 if "postgres" in url else 1) + [60]:
            monkeypatch.setattr(database, "_REST", rest)
            with pytest.raises(Busy):
                store.put("a", numbered_model(1))
            assert store.get("a") == stored


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_any_encoding_holds_any_text(open_store, new_database, encoding):
    url = new_database(encoding)
    writer, reader = open_store(url), open_store(f"{url}?client_encoding=utf8")
    names = sorted(["plain", "modèle", "modèle-模型", "𐐀"])
    for name in names:
        model = HMM([f"{name} \\u00e9 \\🙂"], [[1]], [1])
        assert writer.put(name, model) == reader.get(name)
    assert [name for name, _ in reader.list()] == names
    for name in names:
        reader.delete(name)
    assert writer.list() == []


def test_text_that_the_encoding_has_is_stored_as_it_is(open_store, new_database):
    url = new_database("LATIN1")
    open_store(url).put("modèle", numbered_model(0))
    with create_engine(url, poolclass=NullPool).connect() as connection:
        assert connection.scalar(text("SELECT name FROM trellisd_names")) == "modèle"


def test_a_database_that_is_made_anew_needs_no_restart(open_store, new_database):
    store = open_store(new_database())
    store.put("old", numbered_model(0))
    new_database()
    assert store.list() == []
    assert store.put("new", numbered_model(1)) == store.get("new")


def test_a_put_after_the_file_was_deleted_is_kept(open_store, tmp_path):
    url = f"sqlite:///{tmp_path}/models.db"
    store = open_store(url)
    store.put("old", numbered_model(0))
    (tmp_path / "models.db").unlink()
    stored = store.put("new", numbered_model(1))
    assert store.list() == open_store(url).list() == [stored[:2]]


@pytest.mark.parametrize("restore", [shutil.move, shutil.copy])
def test_a_restored_file_is_used_at_once(open_store, tmp_path, restore):
    saved = open_store(f"sqlite:///{tmp_path}/backup.db").put("saved", numbered_model(0))
    store = open_store(f"sqlite:///{tmp_path}/models.db")
    store.put("other", numbered_model(1))
    restore(tmp_path / "backup.db", tmp_path / "models.db")
    assert store.list() == [saved[:2]]
    assert store.put("next", numbered_model(2)) == store.get("next")


def test_threads_that_could_not_start_leave_the_store_working(open_store, tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    store = open_store(f"sqlite:///{tmp_path}/models.db", timeout=5)
    with monkeypatch.context() as patch:
        patch.setattr("threading.Thread.start", refuse)
        for _ in range(20):
            with pytest.raises(Busy, match="threads"):
                store.list()
    assert store.list() == []
