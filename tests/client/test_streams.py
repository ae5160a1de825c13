"""Streams against a real server. The oracle is `POST /v1/decode` with the same lag."""

import asyncio
import itertools
import json
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.client.relay import Relay
from tests.servers import free_port
from trellisd.client import AsyncClient, Client, ServerFault, Unreachable, connection
from trellisd.client.ledger import Ledger
from trellisd.errors import Busy, InvalidRequest, NotFound, TooLarge, Unauthorized

SETTINGS = {"lag": 5, "transition": {"type": "switch", "cost": 1}}
SCORES = np.random.default_rng(0).normal(size=(3000, 3))


def reusing_one_row(rows):
    row = np.empty(rows.shape[1])
    for row[:] in rows:
        yield row


async def awaited(rows):
    for row in rows:
        yield row


def mixed(rows):
    return [row if i % 7 < 4 else row.tolist() for i, row in enumerate(rows)]


def fed_by_hand():
    """A source that gives only what the test puts in, until "end"."""
    steps = queue.SimpleQueue()
    return steps.put, iter(steps.get, "end")


@pytest.mark.parametrize("source", [np.array, np.ndarray.tolist, reusing_one_row, awaited, mixed])
def test_any_source_gives_the_commits_of_a_decode(client, source):
    expected = client.decode(SCORES, **SETTINGS)
    stream = client.stream(source(SCORES), **SETTINGS)
    assert list(stream) == expected.steps
    assert (stream.total_score, stream.reconnections) == (expected.total_score, 0)


def test_candidates_readings_and_nothing(client, model):
    steps = [[{"id": "a", "score": a}, {"id": "b", "score": b}] for a, b, _ in SCORES[:50]]
    assert list(client.stream(steps, **SETTINGS)) == client.decode(steps, **SETTINGS).steps
    readings = np.where(SCORES[:50, 0] > 1, np.nan, SCORES[:50, 1])
    expected = client.decode(readings, model=model, lag=2).steps
    for source in readings, iter(readings):
        assert list(client.stream(source, model=model, lag=2)) == expected
    assert list(client.stream([], **SETTINGS)) == []


@pytest.mark.parametrize(
    "extra", [{}, {"explain": False}, {"early_commit": True, "preview": True}, {"lag": 300}]
)
def test_cut_anywhere_each_commit_comes_once(server, client, extra):
    scores = np.where(np.eye(3)[np.arange(3000) // 400 % 3], -np.inf, SCORES)
    settings = {"lag": 5, "transition": {"type": "switch", "cost": None}} | extra
    expected = client.decode(scores, **settings | {"preview": False, "explain": True})
    assert expected.breaks
    most = 3000 if extra.get("explain") is False else 40_000
    budgets = [0, 50, 300, *np.random.default_rng(1).integers(most // 2, most, 8)]
    with Relay(server.url, budgets) as relay, Client(relay.url) as relayed:
        stream = relayed.stream(iter(scores), buffer=100, connect_seconds=60, **settings)
        records = list(stream)
    assert stream.reconnections >= 5
    assert [record.index for record in records] == list(range(3000))
    assert [record.state_id for record in records] == expected.state_ids
    assert [record.index for record in records if record.is_break] == expected.breaks
    assert stream.total_score == expected.total_score
    assert extra.get("explain") is False or records == expected.steps


@pytest.mark.parametrize(("lag", "buffer"), [(0, 1), (5, 50), (200, 3)])
def test_an_endless_source_is_read_no_further_than_the_buffer(client, lag, buffer):
    read = 0

    def endless():
        nonlocal read
        for read in itertools.count(1):
            yield [read % 3, 1]

    with client.stream(endless(), lag=lag, buffer=buffer) as stream:
        taken = 0
        for commits in itertools.islice(stream.batches(), 40):
            taken += len(commits.state_ids)
            client.check_health()  # a caller that is slower than the source
            assert read <= taken + lag + buffer
    assert taken >= 40
    assert stream.total_score is None


def test_a_slow_source_gets_each_commit_before_its_next_step(client):
    put, source = fed_by_hand()
    batches = client.stream(source, lag=1, preview=True).batches()
    put([1, 0])
    first = next(batches)
    assert (first.state_ids, first.preview) == ([], ["0"])
    put([0, 1])
    second = next(batches)
    assert (second.state_ids, second.preview) == (["0"], ["1"])
    put("end")
    assert [commits.state_ids for commits in batches] == [["1"]]


def test_a_name_that_moves_before_the_first_checkpoint_changes_nothing(server, client, model):
    readings = SCORES[:20, 0].tolist()
    client.put_model("moving", model)
    put, source = fed_by_hand()
    with Relay(server.url) as relay, Client(relay.url) as relayed:
        stream = relayed.stream(source, model="moving", lag=0)
        put(readings[0])
        first = next(stream)
        client.put_model("moving", model | {"states": ["cold", "hot"]})
        relay.cut()
        for step in [*readings[1:], "end"]:
            put(step)
        assert [first, *stream] == client.decode(readings, model=model, lag=0).steps
    assert stream.reconnections == 1


@pytest.mark.parametrize("buffer", [4, 10_000], ids=["with a checkpoint", "before any"])
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_stream_outlives_its_models_name(server, client, model, buffer, is_reused):
    readings = SCORES[:20, 0].tolist()
    client.put_model("fleeting", model)
    put, source = fed_by_hand()
    with Relay(server.url) as relay, Client(relay.url) as relayed:
        stream = relayed.stream(source, model="fleeting", lag=2, buffer=buffer)
        for step in readings[:10]:
            put(step)
        records = [next(stream) for _ in range(8)]
        client.delete_model("fleeting")
        if is_reused:
            client.put_model("fleeting", model | {"states": ["cold", "hot"]})
        relay.cut()
        for step in [*readings[10:], "end"]:
            put(step)
        assert [*records, *stream] == client.decode(readings, model=model, lag=2).steps
    assert stream.reconnections == 1


def test_a_model_too_large_to_send_back_streams_by_name(strict_server):
    model = {"transitions": np.full((30, 30), 1 / 30)}
    with Client(strict_server.url, api_key="secret") as strict:
        strict.put_model("large", model)
        assert next(strict.stream(np.eye(30)[7:8], "scores", model="large", lag=0)).state_id == "7"


@pytest.mark.parametrize("beats", [True, False])
def test_only_a_silent_server_is_given_up_on(monkeypatch, beats):
    """This server reads no ping for three times as long as the client bears silence."""
    monkeypatch.setattr(connection, "_SILENT_SECONDS", 0.5)

    def dawdle(socket):
        socket.recv()
        with socket.protocol_mutex:
            for _ in range(30):
                time.sleep(0.05)
                with suppress(OSError):
                    socket.socket.sendall(b"\x8a\x00" * beats)
        with suppress(ConnectionClosed):
            socket.send(json.dumps({"type": "error", "code": "not_found", "detail": "At last."}))

    with serve(dawdle, "127.0.0.1", 0) as slow:
        threading.Thread(target=slow.serve_forever).start()
        url = f"http://127.0.0.1:{slow.socket.getsockname()[1]}"
        with Client(url) as client, pytest.raises(NotFound if beats else Unreachable):
            next(client.stream([[0]], lag=0, connect_seconds=0))


@pytest.mark.parametrize("bad", [0, 700, 2999])
@pytest.mark.parametrize("step", [[0, np.nan, 0], [0, 1], object()])
def test_a_refused_step_raises_after_the_commits_before_it(client, bad, step):
    steps = SCORES.tolist()
    steps[bad] = step
    settings = SETTINGS | {"states": ["a", "b", "c"]}
    records = []
    with pytest.raises(InvalidRequest) as raised:
        records.extend(client.stream(steps, **settings))
    assert raised.value.step == bad
    assert records == client.decode(SCORES, **settings).steps[: max(0, bad - 5)]


@pytest.mark.parametrize("buffer", [7, 10_000])
def test_refused_steps_can_be_mended(client, buffer):
    scores, mended, refused = SCORES[:1500].copy(), SCORES[:1500].tolist(), []
    for bad in 3, 4, 1200, 1499:
        scores[bad, 1], mended[bad] = np.nan, None
    stream = client.stream(scores, buffer=buffer, mend=refused.append, **SETTINGS)
    assert list(stream) == client.decode(mended, **SETTINGS).steps
    assert [error.step for error in refused] == [3, 4, 1200, 1499]
    with pytest.raises(InvalidRequest):
        list(client.stream(scores, mend=lambda _: "no better", **SETTINGS))


@pytest.mark.parametrize("error", [ConnectionResetError(), Busy("The source's own."), SystemExit()])
def test_a_failing_source_raises_without_committing_the_tail(client, error):
    def source():
        yield from SCORES[:20]
        raise error

    stream = client.stream(source(), **SETTINGS)
    assert [next(stream).index for _ in range(15)] == list(range(15))
    with pytest.raises(type(error)):
        next(stream)


def test_messages_shrink_to_the_servers_limits(strict_server, client):
    with Client(strict_server.url, api_key="secret") as strict:
        for scores in SCORES[:300], SCORES[:300].tolist(), SCORES.reshape(-1, 100):
            expected = client.decode(scores, **SETTINGS).steps
            assert list(strict.stream(scores, **SETTINGS)) == expected
        with pytest.raises(TooLarge, match="Step 1 takes"):
            list(strict.stream([[0], [0] * 100_000], lag=0))
        with pytest.raises(TooLarge):
            list(strict.stream([], lag=0, states=list(range(50_000))))


def test_a_full_server_is_waited_for(strict_server):
    with Client(strict_server.url, api_key="secret") as strict:
        holders = [strict.stream(itertools.repeat([0]), lag=0, buffer=1) for _ in range(2)]
        assert [next(holder).index for holder in holders] == [0, 0]
        with pytest.raises(Busy):
            next(strict.stream([[0]], lag=0, connect_seconds=0))
        closing = threading.Timer(0.2, lambda: [holder.close() for holder in holders])
        closing.start()
        assert len(list(strict.stream([[0]], lag=0, connect_seconds=60))) == 1
        closing.join()


def test_refusals_that_waiting_cannot_mend_are_not_retried(strict_server, client):
    forever = {"connect_seconds": np.inf}
    with pytest.raises(InvalidRequest, match="lag"):
        next(client.stream(SCORES, lag=-1, **forever))
    with pytest.raises(NotFound):
        next(client.stream(SCORES, lag=1, model="nonesuch", **forever))
    with Client(strict_server.url, api_key="wrong") as stranger, pytest.raises(Unauthorized):
        next(stranger.stream(SCORES, lag=1, **forever))


def test_patience_runs_out(server):
    with Client(f"http://127.0.0.1:{free_port()}") as nowhere, pytest.raises(Unreachable):
        next(nowhere.stream(SCORES, lag=1, connect_seconds=0.2))
    budgets = itertools.chain([5000], itertools.repeat(0))
    with Relay(server.url, budgets) as relay, Client(relay.url) as relayed:
        stream = relayed.stream(SCORES, lag=0, buffer=2, retry_seconds=0.2)
        assert next(stream).index == 0
        with pytest.raises(Unreachable):
            list(stream)


def test_a_lasting_server_fault_is_raised_and_blames_no_step():
    def fail(socket):
        socket.recv()
        socket.send(
            json.dumps({"type": "ready", "next_index": 0, "limits": {"max_message_bytes": 999}})
        )
        socket.recv()
        socket.send(json.dumps({"type": "error", "code": "internal", "detail": "Failed."}))

    with serve(fail, "127.0.0.1", 0) as broken:
        threading.Thread(target=broken.serve_forever).start()
        with Client(f"http://127.0.0.1:{broken.socket.getsockname()[1]}") as client:
            stream = client.stream([[0]], lag=0, mend=lambda _: pytest.fail("The step is fine."))
            with pytest.raises(ServerFault):
                next(stream)
    assert stream.reconnections == 2


def test_async_streams_outlive_a_cut_and_a_cancelled_wait(server, client):
    async def main(relay):
        go = asyncio.Event()

        async def source():
            await go.wait()
            for row in SCORES:
                yield row

        async with AsyncClient(relay.url) as other, other.stream(source(), **SETTINGS) as stream:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.05)
            go.set()
            records = [record async for record in stream]
            async with other.stream(itertools.repeat([0]), lag=0) as endless:
                await anext(endless)
        assert len(asyncio.all_tasks()) == 1
        return records, stream.reconnections

    with Relay(server.url, [150_000]) as relay:
        assert asyncio.run(main(relay)) == (client.decode(SCORES, **SETTINGS).steps, 1)


def test_a_program_that_leaves_a_stream_open_exits_quietly(server):
    code = f"""
import itertools, trellisd.client
stream = trellisd.client.Client({server.url!r}).stream(itertools.repeat([0, 1]), lag=0)
print(next(stream).state_id)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1\n", "")


TIMED = {
    "transition_rates": [[0, 0.3], [0.2, 0]],
    "emission": {"type": "gaussian", "features": ["x"], "means": [0, 1], "variances": [1, 1]},
}


@pytest.mark.parametrize("how", ["list", "array", "iterator", "field"])
def test_times_and_surprise_outlast_cuts(server, client, how):
    readings, times = SCORES[:, 0], np.cumsum(np.abs(SCORES[:, 1])).tolist()
    settings = {"model": TIMED, "lag": 5, "max_gap": 2.5, "surprise": True}
    expected = client.decode(readings, times=times, **settings)
    assert [record.time for record in expected.steps] == times
    source, given = {
        "list": (readings.tolist(), times),
        "array": (readings, np.array(times)),
        "iterator": (iter(readings), iter(times)),
        "field": (awaited({"x": x, "at": t} for x, t in zip(readings, times, strict=True)), "at"),
    }[how]
    with Relay(server.url, [50_000] * 3) as relay, Client(relay.url) as cut:
        stream = cut.stream(source, times=given, buffer=200, **settings)
        batches = list(stream.batches())
    assert stream.reconnections == 3
    assert [record for batch in batches for record in batch.steps] == expected.steps
    assert [each for batch in batches for each in batch.surprise] == expected.surprise


def test_times_that_run_out_or_fall_are_refused(client):
    with pytest.raises(InvalidRequest, match="2 times for 3 steps"):
        list(client.stream(SCORES[:3], times=[0, 1], **SETTINGS))
    for times, message in (iter([0, 1]), "Step 2 has no time"), ([0, 2, 1], "time at step 2"):
        stream = client.stream(SCORES[:3], times=times, lag=0)
        assert [next(stream).time, next(stream).index] == [0, 1]
        with pytest.raises(InvalidRequest, match=message):
            next(stream)


def test_max_wait_commits_the_steps_of_a_source_that_has_gone_quiet(server):
    put, source = fed_by_hand()
    settings = {"lag": 100, "transition": {"type": "switch", "cost": 4}, "max_wait": 0.05}
    with Relay(server.url) as relay, Client(relay.url) as client:
        stream = client.stream(source, **settings)
        for index, (row, state) in enumerate([([5, 0], "0"), ([0, 3], "0"), ([0, 3], "1")]):
            put(row)
            record = next(stream)
            assert (record.index, record.state_id) == (index, state)
            relay.cut()
        put("end")
        assert list(stream) == []


def test_a_flush_spares_newer_steps_and_keeps_its_place_on_a_resume():
    ledger = Ledger({"lag": 100}, None, 1000, None, max_wait=10)

    def arrive(now):
        ledger.flushes.arrived(ledger.read, now)
        ledger.add(["[0,1]"], [])
        return ledger.plan_flush(now)

    def sent():
        return list(map(json.loads, iter(lambda: ledger.next_message(False), None)))

    def reply(**fields):
        ledger.receive(json.dumps(fields).encode())

    assert [arrive(0), arrive(4), arrive(11)] == [10, 6, None]
    empty = {"type": "commit", "first_index": 0, "state_ids": [], "breaks": []}
    for now in (12, 13):  # the answer to the flush is lost, and more steps come meanwhile
        arrive(now)
        ledger.start()
        reply(type="ready", next_index=0, limits={"max_message_bytes": 10_000})
        assert [len(message["scores"]) for message in sent()] == [3]
        reply(**empty, next_index=3)
        flush, rest = sent()
        assert (flush, rest["index"]) == ({"type": "flush", "through": 0}, 3)
    reply(**empty | {"state_ids": ["1"]}, next_index=3, checkpoint={"next_index": 1, "token": "t"})
    assert ledger.plan_flush(13) == 1
