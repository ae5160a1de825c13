import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.hmm.random_models import ALL_FAMILIES, random_model
from tests.store.writer import numbered_model
from trellisd.errors import InvalidRequest, NotFound, TooLarge


def start_writer(url, first, count):
    command = [sys.executable, "-m", "tests.store.writer", url, str(first), str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])


def holds(store, number):
    model = numbered_model(number)
    return store.get(f"shared@{model.version}").model.states == model.states


def test_every_family_comes_back_exactly(open_store, url):
    models = {family.replace(" ", "-"): random_model(family) for family in ALL_FAMILIES}
    writer, reader = open_store(url), open_store(url)
    for name, model in models.items():
        reply = {"name": name, "version": model.version, "model": model.to_dict()}
        assert writer.put(name, model).to_dict() == reply
        assert reader.get(name).to_dict() == reply
    assert reader.list() == sorted((name, model.version) for name, model in models.items())


def test_a_version_names_its_model_until_the_name_is_deleted(open_store, url):
    store, replica = open_store(url), open_store(url)
    old, new = numbered_model(0), numbered_model(1)
    store.put("other", old)
    store.put("shared", old)
    assert replica.get("shared").model == old
    store.put("shared", new)
    assert replica.get("shared").model == new
    assert holds(replica, 0)
    store.put("shared", old)
    assert replica.get("shared").model == old

    store.delete("shared")
    for reference in ("shared", f"shared@{old.version}", f"other@{new.version}"):
        with pytest.raises(NotFound):
            replica.get(reference)
    with pytest.raises(NotFound):
        store.delete("shared")
    assert replica.list() == [("other", old.version)]


def test_a_model_is_parsed_once(open_store, url):
    store = open_store(url)
    store.put("modèle_1.0", numbered_model(0))
    assert store.get("modèle_1.0").model is store.get("modèle_1.0").model


def test_a_name_may_be_in_any_script(open_store, url):
    store = open_store(url)
    names = ["मौसम", "สภาพอากาศที่นี่", "வானிலை", "پیش\u200cبینی", "mode\u0300le", "天気"]
    for name in names:
        assert store.put(name, numbered_model(0)) == store.get(name)
    assert [name for name, _ in store.list()] == sorted(names)


@pytest.mark.parametrize(
    "name",
    ["", "a b", "a/b", "..", "a\0", "a\n", "\ud800", "x" * 129, "o'k", "\u0300a", "a\u202e", "a\\"],
)
def test_a_bad_name_is_refused(open_store, url, name):
    store = open_store(url)
    with pytest.raises(InvalidRequest, match="cannot name a model"):
        store.put(name, numbered_model(0))
    for call in (store.get, store.delete, lambda version: store.get(f"a@{version}")):
        with pytest.raises(NotFound):
            call(name)


def test_one_version_cannot_be_deleted(open_store, url):
    store = open_store(url)
    version = store.put("shared", numbered_model(0)).version
    with pytest.raises(InvalidRequest, match="deleted together"):
        store.delete(f"shared@{version}")
    assert holds(store, 0)


@pytest.mark.parametrize("limit", [{"max_models": 2}, {"max_versions": 2}, {"max_bytes": 150}])
def test_a_full_store_refuses_and_loses_nothing(open_store, url, limit):
    store = open_store(url, **limit)
    kept = [store.put(name, numbered_model(0))[:2] for name in "ab"]
    with pytest.raises(TooLarge, match="store is full"):
        store.put("c", numbered_model(1))
    store.put("a", numbered_model(0))
    assert store.list() == kept
    store.delete("a")
    assert store.put("c", numbered_model(1)).name == "c"


def test_racing_replicas_create_the_tables_and_keep_to_the_limit(open_store, url):
    stores, start = [open_store(url, max_models=3) for _ in range(8)], threading.Barrier(8)

    def put(number):
        start.wait()
        try:
            return stores[number].put(f"m{number}", numbered_model(number))[:2]
        except TooLarge:
            return None

    with ThreadPoolExecutor(8) as pool:
        accepted = list(filter(None, pool.map(put, range(8))))
    assert len(accepted) == 3
    assert stores[0].list() == accepted


def test_concurrent_writers_lose_nothing(open_store, url):
    store = open_store(url)
    with start_writer(url, 0, 60) as first, start_writer(url, 60, 60) as second:
        for writer in (first, second):
            writer.stdout.readline()
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda n: store.put("shared", numbered_model(n)), range(120, 180)))
        assert (first.wait(), second.wait()) == (0, 0)
    assert all(holds(store, number) for number in range(180))
    assert len(store.list()) == 1


def test_an_answered_put_survives_kill_9(open_store, url):
    with start_writer(url, 0, 10**6) as writer:
        answered = [int(writer.stdout.readline()) for _ in range(30)]
        writer.kill()
        answered += map(int, writer.stdout)
    store = open_store(url)
    assert all(holds(store, number) for number in answered)
    assert store.get("shared").model in map(numbered_model, (answered[-1], answered[-1] + 1))
    assert store.put("shared", numbered_model(0)).name == "shared"
