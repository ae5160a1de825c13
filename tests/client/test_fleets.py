import asyncio
import random
import threading
from datetime import UTC, datetime, timedelta
from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.client.relay import Relay
from tests.servers import free_port
from trellisd.client import AsyncClient, Client, Unreachable, sending
from trellisd.errors import InvalidRequest, NotFound, Unauthorized

START = 1_700_000_000


@pytest.fixture
def fleet(client, model):
    client.put_fleet("tested", model, lag=2)
    yield "tested"
    client.delete_fleet("tested")


def make_rows(devices, steps):
    values = np.random.default_rng(0).normal(1, 1.5, (steps, devices)).round(3).tolist()
    return [
        {"device": f"d{device}", "time": START + step, "value": value}
        for step, row in enumerate(values)
        for device, value in enumerate(row)
    ]


def assert_decoded_alike(client, fleet, rows, model):
    """As the whole sequences are by /v1/decode."""
    client.flush_fleet(fleet)
    for device in {row["device"] for row in rows}:
        own = sorted((row["time"], row["value"]) for row in rows if row["device"] == device)
        states = client.decode([value for _, value in own], model=model, lag=2).state_ids
        steps = zip(own, [None, *states], states, strict=False)
        expected = [(time, state) for (time, _), before, state in steps if state != before]
        events = [e for e in client.events(fleet, device=device) if e["type"] == "change"]
        assert [(event["time"], event["state_id"]) for event in events] == expected


def test_every_call(client, fleet):
    assert client.get_fleet(fleet)["lag"] == 2
    assert fleet in [each["name"] for each in client.list_fleets()]
    assert client.get_access() == {"send": True, "read": True, "write": True}
    assert client.send_rows(fleet, {"device": 7, "time": START, "value": 2})["taken"] == 1
    assert client.send_rows(fleet, [])["taken"] == 0
    assert client.get_device(fleet, 7)["state_id"] is None
    assert client.flush_fleet(fleet) == 1
    assert [device["device"] for device in client.devices(fleet, state="high")] == ["7"]
    assert client.list_devices(fleet, state="low") == {"devices": [], "next": None}
    (event,) = client.list_events(fleet, newest=True, limit=1)["events"]
    assert client.lease_cursor(fleet, "c", "me", 60, event["id"])["held"]
    assert client.lease_cursor(fleet, "c", "you", 60) == {"held": False, "after": event["id"]}
    client.forget_device(fleet, "7")
    assert [each["type"] for each in client.events(fleet, after=event["id"])] == ["deleted"]
    with pytest.raises(NotFound):
        client.get_device(fleet, 7)
    with pytest.raises(NotFound):
        client.send_rows("absent", make_rows(2, 2))
    for name in "..", "a/readings", "no spaces\n":
        with pytest.raises((InvalidRequest, NotFound)):
            client.send_rows(name, make_rows(2, 2))


def test_an_id_is_any_text(client, fleet):
    ids = [".", "..", "a/../b", "/", "a/", "%2F", "?x=1&y#z", "a+b c", " ", "007", "süd\n\0"]
    client.send_rows(fleet, [{"device": each, "time": START, "value": 2} for each in ids])
    client.flush_fleet(fleet)
    for left, device in enumerate(ids):
        assert client.get_device(fleet, device)["device"] == device
        assert [event["device"] for event in client.events(fleet, device=device)] == [device]
        assert [each["device"] for each in client.devices(fleet)] == sorted(ids[left:])
        client.forget_device(fleet, device)


def test_rows_in_any_order_are_cut_into_calls_and_keep_their_numbers(client, fleet, model):
    rows = make_rows(1200, 10)
    random.Random(0).shuffle(rows)
    client.send_rows(fleet, [{"device": "old", "time": START + n, "value": 0} for n in range(9)])
    bad = {3: "no row", 5001: rows[0] | {"time": "soon"}, 7000: rows[0] | {"value": object()}}
    given = [*rows, {"device": "old", "time": START - 1, "value": 0}]
    for at, row in bad.items():
        given.insert(at, row)
    receipt = client.send_rows(fleet, iter(given))
    assert [refusal["row"] for refusal in receipt["refused"]] == list(bad)
    assert (receipt["taken"], receipt["late_rows"]) == (12_000, [12_003])
    assert len(list(client.devices(fleet))) == 1201
    assert_decoded_alike(client, fleet, [row for row in rows if len(row["device"]) == 2], model)


def test_cutting_keeps_the_two_passes_of_a_repeated_hour_apart(client, model, monkeypatch):
    monkeypatch.setattr(sending, "ROWS_IN_A_CALL", 3)
    client.put_fleet("autumn", model, lag=0, timezone="Europe/Berlin")
    clock = ["01:50", "02:10", "02:30", "02:50", "02:10", "02:30", "02:50", "03:10"]
    rows = [{"device": "a", "time": f"2025-10-26 {t}", "value": at} for at, t in enumerate(clock)]
    assert client.send_rows("autumn", rows)["taken"] == 8
    client.delete_fleet("autumn")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_have_dates_and_nulls(client, fleet, frame):
    times = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=n) for n in range(2)]
    columns = {"device": ["007", "007", None, "007"], "time": [*times, times[0], None]}
    receipt = client.send_rows(fleet, frame(columns | {"value": [2.0, None, 1.0, 1.0]}))
    assert (receipt["taken"], [each["row"] for each in receipt["refused"]]) == (2, [2, 3])
    assert datetime.fromisoformat(client.get_device(fleet, "007")["last_time"]) == times[1]


def test_a_call_whose_answer_is_lost_is_sent_again(client, fleet, model, server):
    rows = make_rows(3, 30)
    with Relay(server.url, [1, 1]) as relay, Client(relay.url) as cut:
        receipt = cut.send_rows(fleet, rows)
    assert receipt["repeats"] + receipt["late"] == 90
    assert_decoded_alike(client, fleet, rows, model)


def test_rows_with_no_time_never_count_twice(client, model, server):
    client.put_fleet("stamped", model, lag=2, time=None)
    with (
        Relay(server.url, [1]) as relay,
        Client(relay.url) as cut,
        pytest.raises(Unreachable, match="count twice"),
    ):
        cut.send_rows("stamped", {"device": "a", "time": "ignored", "value": 1})
    assert client.get_device("stamped", "a")["readings"] == 1
    client.delete_fleet("stamped")


def test_sending_gives_up_when_asked_to(caplog):
    with Client(f"http://127.0.0.1:{free_port()}") as client, pytest.raises(Unreachable):
        client.send_rows("any", {"device": "a"}, retry_seconds=0.2)
    assert "Trying again" in caplog.text


def test_a_key_that_only_sends_and_a_server_with_a_small_limit(keyed_server, model):
    rows = make_rows(3, 100)[::-1]
    with (
        Client(keyed_server.url, "API-secret") as client,
        Client(keyed_server.url, "INGEST-secret") as sender,
    ):
        client.put_fleet("small", model, lag=2)
        receipt = sender.send_rows("small", [*rows, rows[0] | {"note": "x" * 3000}])
        assert (receipt["taken"], [each["row"] for each in receipt["refused"]]) == (300, [300])
        assert_decoded_alike(client, "small", rows, model)
        with pytest.raises(Unauthorized):
            next(sender.events("small", follow=True))


def test_following_reads_each_event_once_through_cuts(client, fleet, server):
    rows = make_rows(20, 30)
    client.send_rows(fleet, rows[:100])
    with Relay(server.url, [10**6, 300, 50]) as relay, Client(relay.url) as cut:
        following = cut.events(fleet, follow=True)
        seen = [next(following)]
        relay.cut()
        client.send_rows(fleet, rows[100:])
        seen += islice(following, len(list(client.events(fleet))) - 1)
        later = threading.Timer(0.2, client.forget_device, [fleet, "d0"])
        later.start()
        seen.append(next(following))
        later.join()
    assert seen == list(client.events(fleet))


def test_the_async_client_does_the_same(client, fleet, model, server):
    rows = make_rows(3, 30)

    async def run(url):
        async with AsyncClient(url) as own:
            await own.send_rows(fleet, rows)
            await own.flush_fleet(fleet)
            devices = [device async for device in own.devices(fleet)]
            events = [event async for event in own.events(fleet)]
            following = own.events(fleet, after=events[-1]["id"], follow=True)
            last, _ = await asyncio.gather(anext(following), own.forget_device(fleet, "d0"))
            await following.aclose()
            return devices, [*events, last]

    with Relay(server.url, [1]) as relay:
        devices, events = asyncio.run(run(relay.url))
    assert devices[1:] == list(client.devices(fleet))
    assert events == list(client.events(fleet))
    assert_decoded_alike(client, fleet, rows, model)
