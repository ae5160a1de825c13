"""Stored fleets, on SQLite and PostgreSQL, beside a `Fleet` that is given the same calls."""

import asyncio
import json
import shutil
import sqlite3
import threading
import time
from contextlib import asynccontextmanager, closing
from functools import partial, wraps
from pathlib import Path

import pytest
from sqlalchemy import Connection, func, select

from tests.fleets.plain_fleet import LEVELS, changes, row, run_of, simulated_rows
from tests.store import stored_fleet
from trellisd import Fleet
from trellisd.errors import Busy, InvalidRequest, NotFound, TooLarge
from trellisd.fleets import Definition, watch
from trellisd.store import FleetStore, schema
from trellisd.store.database import Database
from trellisd.store.fleets import catalogue
from trellisd.store.fleets import events as stored_events


def on_a_loop(test):
    @wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))

    return run


def defined(**fields):
    return Definition.from_dict({"model": LEVELS, "lag": 2, **fields})


@asynccontextmanager
async def replica(url, upkeep=True, **options):
    store = FleetStore(url, **{"timeout": 60, **options})
    duty = asyncio.create_task(store.run() if upkeep else asyncio.sleep(0))
    try:
        yield store
    finally:
        duty.cancel()
        await asyncio.wait([duty])
        await asyncio.to_thread(store.close)


async def all_events(store, name="f", after=None, **query):
    found = []
    while (page := await store.events(name, after, **query)).ids:
        found, after = found + list(map(json.loads, page.bodies)), page.next
    return found


async def until(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.05)


def row_count(url, table):
    with closing(Database(url, 60)) as database:
        return database.read(lambda c: c.scalar(select(func.count()).select_from(table)))


@on_a_loop
async def test_replicas_that_take_turns_are_one_fleet(url):
    rows, alone = simulated_rows(1, 30, 40), Fleet(LEVELS, 2)
    async with replica(url) as first, replica(url) as second:
        await first.put("f", defined())
        expected = []
        for turn, at in enumerate(range(0, len(rows), 70)):
            call = [*rows[max(at - 100, 0) : at + 70], "no row"]
            answer = alone.take(call)
            expected += answer.pop("events")
            writer, reader = (first, second) if turn % 3 else (second, first)
            assert await writer.take("f", call) == answer
            assert await reader.devices("f") == alone.devices()
        await first.forget("f", "d3")
        await second.flush("f")
        assert (await all_events(second, limit=7))[: len(expected)] == expected
        expected += alone.forget("d3") + alone.flush()
        assert changes(await all_events(first)) == changes(expected)
    async with replica(url) as restarted:
        assert await restarted.devices("f") == alone.devices()
        assert alone.counts().items() <= (await restarted.get("f")).items()


@on_a_loop
async def test_calls_that_come_together_get_their_own_answers(url):
    async with replica(url) as first, replica(url) as second:
        await first.put("f", defined())
        calls = [
            [row(0, 1, n), row(0, "?", n)][: 1 + n % 2] + [row(0, 1, n)] * (n % 3)
            for n in range(90)
        ]
        stores = [first, second] * 45
        answers = await asyncio.gather(*map(FleetStore.take, stores, "f" * 90, calls, strict=True))
        for n, answer in enumerate(answers):
            assert (answer["taken"], answer["repeats"]) == (1, n % 3)
            assert [each["row"] for each in answer["refused"]] == [1] * (n % 2)
        assert (await first.get("f"))["devices"] == 90
        assert row_count(url, schema.log) < 10


@on_a_loop
async def test_snapshots_replace_the_log_and_a_replica_that_is_left_behind_loads_one(url):
    async with replica(url) as busy, replica(url, upkeep=False) as idle:
        await idle.put("f", defined())
        alone, calls = Fleet(LEVELS, 2), 0

        async def send_until_trimmed():
            nonlocal calls
            call = [row(calls * 100 + t, calls % 2 * 4, d) for t in range(100) for d in range(100)]
            assert (await busy.take("f", call))["taken"] == alone.take(call)["taken"]
            calls += 1
            return row_count(url, schema.log) < calls - 5

        await until(send_until_trimmed)
        assert (await idle.take("f", [row(1e6, 1, 7)])) | {"events": []} == alone.take(
            row(1e6, 1, 7)
        )
        assert await idle.devices("f") == alone.devices()

        async def one_snapshot_is_left():
            return row_count(url, schema.pieces) == 2

        await until(one_snapshot_is_left)


@pytest.mark.parametrize("committed", [False, True])
@on_a_loop
async def test_a_failed_commit_leaves_memory_as_the_database_is(url, monkeypatch, committed):
    commit = Connection.commit

    def failing(connection):
        if committed:  # and only the answer is lost
            commit(connection)
        raise Busy("The connection broke.")

    alone, rows = Fleet(LEVELS, 2), simulated_rows(2, 10, 12)
    async with replica(url, upkeep=False) as store:
        await store.put("f", defined())
        for name, mirrored, *arguments in [
            ("take", alone.take, rows[:4]),
            ("take", alone.take, rows),
            ("forget", alone.forget, "d1"),
            ("flush", alone.flush),
            ("put", lambda _: alone.change(lag=5), defined(lag=5)),
        ]:
            before = alone.devices()
            with monkeypatch.context() as patch:
                patch.setattr(Connection, "commit", failing)
                with pytest.raises(Busy):
                    await getattr(store, name)("f", *arguments)
            if not committed:
                assert await store.devices("f") == before
                await getattr(store, name)("f", *arguments)
            mirrored(*arguments)
            assert await store.devices("f") == alone.devices()
        ids = [event["id"] for event in await all_events(store)]
        assert ids == [str(n + 1) for n in range(len(ids))]


@on_a_loop
async def test_a_full_database_takes_nothing_in_part(tmp_path):
    path = tmp_path / "full.db"
    async with replica(f"sqlite:///{path}") as store:
        await store.put("f", defined(lag=0))
        await store.take("f", run_of([0]))
        with closing(sqlite3.connect(path)) as other, other:
            other.execute(
                f"CREATE TRIGGER full BEFORE INSERT ON {schema.events.name} WHEN NEW.id > 2 "
                "BEGIN SELECT RAISE(FAIL, 'database or disk is full'); END"
            )
        call = run_of([0, 4, 4, 4, 0, 0, 0], "b")
        with pytest.raises(Busy):
            await store.take("f", call)
        assert len(await all_events(store)) == (await store.get("f"))["devices"] == 1
        with closing(sqlite3.connect(path)) as other, other:
            other.execute("DROP TRIGGER full")
        assert (await store.take("f", call))["taken"] == len(call)


@on_a_loop
async def test_a_database_that_is_restored_is_followed(tmp_path):
    path, backup = tmp_path / "live.db", tmp_path / "backup.db"
    async with replica(f"sqlite:///{path}", upkeep=False) as store:
        await store.put("f", defined())
        await store.take("f", run_of([0, 0], "kept"))
        shutil.copy(path, backup)
        await store.take("f", run_of([0, 0], "lost"))
        async with replica(f"sqlite:///{backup}", upkeep=False) as other:
            await other.take("f", run_of([0, 0], "other"))
        shutil.copy(backup, path)
        await store.take("f", run_of([0, 0], "new"))
        devices = (await store.devices("f"))["devices"]
        assert [each["device"] for each in devices] == ["kept", "new", "other"]


@on_a_loop
async def test_timers_fire_once_and_an_outage_is_no_silence(url):
    async with replica(url, upkeep=False) as store:
        await store.put("f", defined(lag=10, max_wait=0.2, offline_after=1.5))
        await store.take("f", run_of([4, 4], "quiet"))
    time.sleep(1.6)
    restarted = time.time()
    async with replica(url) as first, replica(url) as second:

        async def is_offline():
            return (await second.device("f", "quiet"))["status"] == "offline"

        await until(is_offline)
        assert time.time() - restarted > 1
        await asyncio.sleep(0.3)
        await first.take("f", run_of([4], "quiet"))
        kinds = [event["type"] for event in await all_events(second)]
        assert kinds[:3] == ["change", "offline", "online"]


@on_a_loop
async def test_max_wait_goes_on_after_a_call_that_failed(url, monkeypatch):
    def failing(connection):
        raise Busy("The connection broke.")

    async with replica(url, upkeep=False) as store:
        await store.put("f", defined(max_wait=0))
        await store.take("f", run_of([4]))
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "commit", failing)
            with pytest.raises(Busy):
                await store.take("f", run_of([0], "b"))
        upkeep = asyncio.create_task(store.run())
        assert (await store.events("f", wait=60)).ids
        upkeep.cancel()


@on_a_loop
async def test_events_are_paged_by_device_across_volumes(url, monkeypatch):
    monkeypatch.setattr(stored_events, "_VOLUME", 4)
    odd = "a\0'%/é😀"
    rows = [row(t, t // 3 % 2 * 4, d) for t in range(900) for d in (odd, "b", "c")]
    async with replica(url) as store:
        await store.put("f", defined(transition_weight=0.1))
        await store.take("f", rows)
        everything = await all_events(store)
        own = [event for event in everything if event["device"] == odd]
        assert len(own) > 250
        assert await all_events(store, device=odd, limit=37) == own
        assert await all_events(store, after=own[99]["id"], device=odd) == own[100:]
        for device, expected in (odd, own), (None, everything):
            page = await store.events("f", device=device, limit=3, newest=True)
            assert list(map(json.loads, page.bodies)) == expected[-3:]
            assert page.next == everything[-1]["id"]
        assert await store.events("f", device="none") == ([], [], everything[-1]["id"])
        for after in "x", "-1", "9" * 30, str(len(everything) + 1):
            with pytest.raises(InvalidRequest, match="no id of this fleet"):
                await store.events("f", after)


@on_a_loop
async def test_a_wait_ends_with_an_event_through_any_replica_or_with_the_fleet(url):
    async with replica(url) as first, replica(url) as second:
        await first.put("f", defined(lag=0))
        after = (await second.events("f", "now")).next
        waiting = asyncio.create_task(second.events("f", after, wait=100))
        await first.take("f", run_of([4]))
        assert json.loads((await waiting).bodies[0])["state_id"] == "high"
        waiting = asyncio.create_task(second.events("f", "now", wait=100))
        await first.delete("f")
        with pytest.raises(NotFound):
            await waiting


@on_a_loop
async def test_old_events_go_and_reading_past_them_is_an_error(url):
    async with replica(url) as store:
        await store.put("f", defined(lag=0, keep_days=1e-6))
        await store.take("f", [row(0, 0, d) for d in range(5)])

        async def are_gone():
            return not row_count(url, schema.events)

        await until(are_gone)
        with pytest.raises(InvalidRequest, match="not all kept"):
            await store.events("f", "4")
        await store.put("f", defined(lag=0))
        await store.take("f", run_of([0]))
        assert (await store.events("f")).ids == (await store.events("f", "5")).ids == ["6"]


@on_a_loop
async def test_a_deleted_fleet_leaves_nothing_to_one_of_the_same_name(url):
    async with replica(url) as first, replica(url, upkeep=False) as second:
        await first.put("f", defined(lag=0))
        await second.take("f", run_of([0]))
        await second.cursor("f", "c", "me", 100, "1")
        await first.delete("f")
        await first.put("f", defined(lag=0, by="unit"))
        assert (await second.take("f", [{"unit": "u", "time": 0, "x": 0}]))["taken"] == 1
        for after in None, "0":
            assert [each["device"] for each in await all_events(first, after=after)] == ["u"]
        assert await second.cursor("f", "c", "you", 100) == {"held": True, "after": None}
        with pytest.raises(InvalidRequest, match="not all kept"):
            await second.events("f", "1")

        async def is_purged():
            return row_count(url, schema.fleets) == 1

        await until(is_purged)
        for table in schema.events, schema.log, schema.pieces, schema.cursors:
            assert row_count(url, table) == 1


@on_a_loop
async def test_a_cursor_has_one_holder_at_a_time(url):
    async with replica(url) as store:
        await store.put("f", defined(lag=0))
        await store.take("f", [row(0, 0, d) for d in range(3)])
        assert await store.cursor("f", "c", "me", 100, "1") == {"held": True, "after": "1"}
        assert await store.cursor("f", "c", "you", 100, "3") == {"held": False, "after": "1"}
        assert await store.cursor("f", "c", "me", 0, "2") == {"held": True, "after": "2"}
        assert await store.cursor("f", "c", "you", 100) == {"held": True, "after": "2"}


@on_a_loop
async def test_limits_cost_only_what_is_past_them(url):
    async with replica(url, max_fleets=1, max_devices=2, max_seconds=1e-3) as store:
        await store.put("f", defined())
        with pytest.raises(TooLarge, match="TRELLISD_MAX_FLEETS"):
            await store.put("g", defined())
        answer = await store.take("f", [row(0, "?", "bad"), *(row(0, 0, d) for d in "abca")])
        assert [each["row"] for each in answer["refused"]] == [0, 3]
        assert "TRELLISD_MAX_DEVICES" in answer["refused"][1]["detail"]
        calls = run_of([0] * 15_000), run_of([0], "b", 1)
        large, small = await asyncio.gather(
            *(store.take("f", c) for c in calls), return_exceptions=True
        )
        assert isinstance(large, TooLarge)
        assert small["taken"] == 1
    async with replica(url, max_bytes=1) as store:
        answer = await store.take("f", [row(5, 0, d) for d in "az"])
        assert answer["taken"] == 1
        assert "TRELLISD_MAX_FLEET_BYTES" in answer["refused"][0]["detail"]
        with pytest.raises(TooLarge, match="TRELLISD_MAX_FLEET_BYTES"):
            await store.put("f", defined(lag=1000))


@on_a_loop
async def test_one_call_cannot_take_all_memory(url):
    async with replica(url, max_call_bytes=1 << 20) as store:
        await store.put("f", defined(min_duration=100))
        for call in run_of([0] * 1000), [row(0, 0, d) for d in range(1000)]:
            with pytest.raises(TooLarge, match="TRELLISD_MAX_STREAM_BYTES"):
                await store.take("f", call)
        assert (await store.take("f", simulated_rows(0, 10, 100)))["taken"] == 1000


@on_a_loop
async def test_a_device_claims_its_whole_lag_until_it_is_deleted(url):
    async with replica(url, max_bytes=1 << 20) as store:
        await store.put("f", defined(lag=1000))
        for device in range(40):
            await store.take("f", [row(0, 0, device)])
        assert 10 < (await store.get("f"))["devices"] < 30  # 1000 rows fill 32 kB
        await store.forget("f", "0")
        assert (await store.take("f", [row(0, 0, "new"), row(0, 0, "newer")]))["taken"] == 1


@on_a_loop
async def test_refused_rows_do_not_pile_up_in_the_log(url):
    async with replica(url) as store:
        await store.put("f", defined())
        await store.take("f", [{"device": d} for d in range(51_000)])
        with closing(Database(url, 60)) as database:

            async def has_snapshot():
                return database.read(partial(catalogue.find, name="f")).snapshot_position > 0

            await until(has_snapshot)


@on_a_loop
async def test_waiting_rows_do_not_count_as_commits_towards_a_calls_work(url):
    async with replica(url) as store:
        await store.put("f", defined(lag=200, confidence=True))
        await store.take("f", [row(t, 0, d) for d in range(50) for t in range(200)])
    async with replica(url, max_seconds=0.05) as store:
        assert (await store.take("f", [row(200, 0, d) for d in range(50)]))["taken"] == 50


@on_a_loop
async def test_a_new_model_is_calibrated_once_and_before_the_lock(url, monkeypatch):
    threads, calibrate = [], watch.calibrate

    def noting(model):
        threads.append(threading.current_thread().name)
        return calibrate(model)

    other = LEVELS.to_dict() | {"transitions": [[0.8, 0.1, 0.1]] * 3}
    async with replica(url, upkeep=False) as store:
        await store.put("f", defined())
        monkeypatch.setattr(watch, "calibrate", noting)
        await store.put("f", defined(model=other))
    assert len(threads) == 1
    assert "trellisd-store" not in threads  # where transactions run


@on_a_loop
async def test_an_identical_put_writes_nothing_and_another_reaches_every_replica(url):
    async with replica(url) as first, replica(url) as second:
        made = await asyncio.gather(first.put("f", defined()), second.put("f", defined()))
        assert made[0] == made[1]
        assert not row_count(url, schema.log)
        await first.take("f", run_of([0]))
        await second.put("f", defined(lag=0))
        await first.take("f", run_of([4, 4], first=1))
        assert (await second.device("f", "a"))["state_id"] == "high"
        with pytest.raises(InvalidRequest, match="cannot become"):
            await first.put("f", defined(time=None))
        with pytest.raises(InvalidRequest, match="cannot name a fleet"):
            await first.put("a/b", defined())


@on_a_loop
async def test_format_1_migrates_with_the_first_fleet_and_keeps_its_models(tmp_path, open_store):
    path = Path(shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path))
    url, before = f"sqlite:///{path}", path.read_bytes()
    models = open_store(url)
    stored = [models.get(name) for name, _ in models.list()]
    async with replica(url) as store:
        assert await store.list() == []
        with pytest.raises(NotFound):
            await store.take("f", [])
        assert path.read_bytes() == before
        await store.put("f", defined(model=models.get("gaussian").model))
        assert [each["name"] for each in await store.list()] == ["f"]
    assert [open_store(url).get(each.name) for each in stored] == stored


@on_a_loop
async def test_upkeep_makes_no_database(tmp_path):
    async with replica(f"sqlite:///{tmp_path}/none.db") as store:
        await asyncio.sleep(0.2)
        assert await store.list() == []
    assert not list(tmp_path.iterdir())


@on_a_loop
async def test_a_format_2_database_opens_whole_and_goes_on(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-2.db"), tmp_path)
    alone, expected = Fleet(**stored_fleet.FIELDS), []
    for first, end in (0, 15), (15, 20):
        expected += alone.take(stored_fleet.rows(first, end))["events"] + alone.flush()
    expected += alone.take(stored_fleet.rows(20, 25))["events"] + alone.forget("gone")
    async with replica(f"sqlite:///{path}") as store:
        assert await store.devices("f") == alone.devices()
        await store.take("f", stored_fleet.rows(25, 40))
        expected += alone.take(stored_fleet.rows(25, 40))["events"]
        assert changes(await all_events(store)) == changes(expected)
        assert (await store.cursor("f", "c", "another", 1))["after"] == "4"
