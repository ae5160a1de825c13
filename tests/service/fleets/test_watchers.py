"""Events as they come: server-sent, waited for, and on a fleet's socket."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import SimpleNamespace

import pytest

from tests.service.fleets.using import FOLLOW, PUMP, all_events, following, rows, send
from tests.service.talk import metric, socket, wait_for
from tests.service.test_documents import ASYNCAPI, check
from trellisd.service.fleets import feed
from trellisd.service.fleets.channel import EventBatch
from trellisd.service.fleets.watchers import Watchers


def test_a_watcher_gets_each_event_once_from_any_id(http, fleet):
    send(http, fleet, rows(range(1200)))
    old = all_events(http, fleet)
    with (
        following(http, fleet) as whole,
        following(http, fleet, after="now") as new,
        following(http, fleet, after=old[6]["id"]) as by_query,
        following(http, fleet, {"last-event-id": old[900]["id"]}, after="now") as by_header,
        following(http, fleet, device="1100") as of_one,
    ):
        for time in range(1, 4):
            send(http, fleet, rows(range(1200), time, amps=10 * (time % 2)))
        events = all_events(http, fleet)
        own = [event for event in events if event["device"] == "1100"]
        assert (len(events), len(own)) == (4800, 4)
        cases = [
            (whole, events),
            (new, events[1200:]),
            (by_query, events[7:]),
            (by_header, events[901:]),
            (of_one, own),
        ]
        for watcher, expected in cases:
            assert list(islice(watcher, len(expected))) == expected
        http.delete(fleet)
        for watcher, _ in cases:
            assert [problem["code"] for problem in watcher] == ["not_found"]


def test_a_fleet_that_is_made_again_has_only_its_own_events(http, fleet):
    for device in "abcde":
        with following(http, fleet) as events:
            send(http, fleet, rows(device))
            assert next(events)["device"] == device
            http.delete(fleet)
            http.put(fleet, json={"model": PUMP, "lag": 0})


def test_following_from_now_first_gives_an_id_to_reconnect_with(http, fleet):
    with http.stream("GET", f"{fleet}/events?after=now", headers=FOLLOW) as response:
        id = next(response.iter_lines()).removeprefix("id: ")
    send(http, fleet, rows("a"))
    with following(http, fleet, {"last-event-id": id}, after="now") as events:
        assert next(events)["device"] == "a"
    assert http.get(f"{fleet}/events?after=soon", headers=FOLLOW).status_code == 422
    wait_for(lambda: metric(http, "watchers_open") == 0)


def test_a_watcher_that_does_not_read_holds_up_nobody_and_misses_nothing(http, fleet):
    devices = [f"{at:0250}" for at in range(5000)]  # 18 MB of events, past the ring and any buffer
    with following(http, fleet) as slow, following(http, fleet) as quick:
        seen = []
        for time in range(10):
            send(http, fleet, rows(devices, time, amps=10 * (time % 2)))
            seen += islice(quick, 5000)
        assert len({event["id"] for event in seen}) == 50_000
        assert list(islice(slow, 50_000)) == seen


def test_a_poll_waits_for_an_event(http, fleet):
    empty = http.get(f"{fleet}/events?wait=0.05").json()
    assert empty["events"] == []
    with ThreadPoolExecutor() as pool:
        query = {"after": empty["next"], "wait": 30, "limit": 1}
        polled = pool.submit(http.get, f"{fleet}/events", params=query)
        wait_for(lambda: metric(http, "watchers_open") == 1)
        send(http, fleet, rows("ab"))
    first = all_events(http, fleet)[0]
    assert polled.result().json() == {"events": [first], "next": first["id"]}


def test_a_thousand_watchers_share_each_read(monkeypatch):
    monkeypatch.setattr(feed, "_PAUSE_A_WATCHER", 0)
    reads, news = [], asyncio.Queue()

    async def ask(call, query):
        reads.append(query["after"])
        return EventBatch([], [], "0") if query["after"] == "now" else await news.get()

    async def watch(watchers):
        with watchers.watch("pumps", "0") as watcher:
            ids = []
            while watcher.after != "3":
                ids += (await watcher.next_page()).ids
            return ids

    async def main():
        watchers = Watchers(SimpleNamespace(ask=ask), 1000)
        for id in "123":
            news.put_nowait(EventBatch([id], [b"{}"], id))
        return await asyncio.gather(*(watch(watchers) for _ in range(1000)))

    assert asyncio.run(main()) == [["1", "2", "3"]] * 1000
    assert reads == ["now", "0", "1", "2"]


def test_a_socket_answers_in_order_with_events_between(server, http, fleet):
    send(http, fleet, rows(["before"]))
    with socket(server, f"{fleet}/stream") as opened:
        for time in range(600):  # more than it has in hand at once
            (row,) = rows("a", time, amps=10 * (time % 2))
            opened.connection.send(json.dumps([row] * (time % 3 + 1) if time % 2 else row))
        heard = [opened.read() for _ in range(1200)]
    receipts = [each for each in heard if each["type"] == "receipt"]
    assert [(r["taken"], r["repeats"]) for r in receipts] == [
        (1, t % 2 * (t % 3)) for t in range(600)
    ]
    events = [each for each in heard if each["type"] != "receipt"]
    assert events == all_events(http, fleet)[1:]
    for name, message in {"receipt": receipts[0], "event": events[0]}.items():
        check(ASYNCAPI, ASYNCAPI["components"]["messages"][name]["payload"], message)
    with socket(server, f"{fleet}/stream?after={events[-3]['id']}") as opened:
        assert [opened.read(), opened.read()] == events[-2:]
        http.delete(fleet)
        assert (opened.read()["code"], opened.close_code()) == ("not_found", 1008)


def test_a_bad_message_leaves_the_socket_open(server, fleet):
    with socket(server, f"{fleet}/stream?events=false") as opened:
        assert opened.ask("start") == {"type": "ready"}
        for bad in "[{", b"binary", "7":
            assert opened.send(bad)["code"] == "invalid_request"
        assert opened.ask("start", **rows("a")[0])["taken"] == 1  # a row may have a type
        assert opened.send(json.dumps(rows(range(30_000))))["taken"] == 30_000
        assert opened.ask("ping") == {"type": "pong"}


@pytest.mark.parametrize(
    ("rest", "code"), [("-absent/stream", "not_found"), ("/stream?after=x", "invalid_request")]
)
def test_a_socket_that_cannot_open_says_why(server, fleet, rest, code):
    with socket(server, fleet + rest) as opened:
        assert (opened.read()["code"], opened.close_code()) == (code, 1008)
