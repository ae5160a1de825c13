"""The HTTP calls on fleets, and the forms that rows may take."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from urllib.parse import quote

import numpy as np
import pytest

from tests.service.fleets.using import PUMP, all_events, rows, send
from tests.service.talk import WEATHER, metric, post, wait_for

IDS = [
    "007",
    "a/b",
    "/",
    "50%",
    "%2F",
    "a?b#c",
    "a+b c",
    "..",
    ".",
    "é設備🙂",
    'q"\\,;',
    "a\nb",
    " x ",
]
CLEAN = [
    {"device": "007", "time": 1, "amps": 0.5},
    {"device": "7", "time": "1970-01-01T00:00:02Z", "amps": 10.5},
    {"device": "é", "time": 3.5, "amps": None},
]
LINES = "".join(json.dumps(row) + "\n" for row in CLEAN)
CSV = "device,time,amps\n007,1,0.5\n7,1970-01-01T00:00:02Z,10.5\né,3.5,\n"
FORM = "application/x-www-form-urlencoded"  # curl's default


def test_a_fleet_commits_what_decode_does(http, new_fleet):
    fleet = new_fleet(lag=3)
    readings = np.random.default_rng(0).normal(5, 5, (5, 60))
    for time, column in enumerate(readings.T.tolist()):
        sent = [{"device": d, "time": time, "amps": amps} for d, amps in enumerate(column)]
        assert send(http, fleet, sent)["taken"] == 5
    before = len(all_events(http, fleet))
    assert http.post(f"{fleet}/flush").json()["events"] == len(all_events(http, fleet)) - before
    for device, own in enumerate(readings.tolist()):
        path = post(http, "/v1/decode", {"model": PUMP, "lag": 3, "observations": own})["state_ids"]
        runs = [next(run) for _, run in groupby(enumerate(path), lambda step: step[1])]
        events = all_events(http, fleet, device=device, limit=7)
        assert [(e["time"], e["state_id"]) for e in events if e["type"] == "change"] == runs
        assert http.get(f"{fleet}/devices/{device}").json()["state_id"] == path[-1]


def test_a_fleet_keeps_its_own_copy_of_a_stored_model(http, new_fleet):
    version = http.put("/v1/models/of-a-fleet", json=PUMP).json()["version"]
    fleet = new_fleet(model="of-a-fleet")
    http.delete("/v1/models/of-a-fleet")
    send(http, fleet, rows("ab") + rows("c", amps=10))
    summary = http.get(fleet).json()
    assert (summary["model_version"], summary["by_state"]) == (version, {"idle": 2, "running": 1})
    del summary["model"]
    assert summary in http.get("/v1/fleets").json()["fleets"]
    assert http.put(fleet, json={"model": "of-a-fleet", "lag": 0}).status_code == 404
    assert http.delete(fleet).status_code == 204
    assert http.get(fleet).status_code == 404


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (json.dumps(CLEAN, indent=2), FORM),
        ("\ufeff" + json.dumps(CLEAN).replace("null", "NaN"), "application/json; charset=utf-8"),
        (LINES, "application/x-ndjson"),
        (LINES.replace("\n", "\r\n\r\n"), "application/jsonl"),
        (LINES.strip(), FORM),
        (CSV, "text/csv"),
        (CSV.strip(), None),
        ("\ufeff" + CSV.replace("\n", "\r\n\r\n"), FORM),
        (CSV.replace(",", "\t"), "text/tab-separated-values"),
        (CSV.replace(",", ";").replace(".", ",").encode("cp1252"), "text/csv; charset=cp1252"),
        ("Pump log\n\n" + CSV.replace(",", " , ").replace("amps", "AMPS"), "text/csv"),
        (CSV.replace("3.5,", "3.5,NA").replace("007", '"007"'), "text/csv"),
    ],
)
def test_every_form_of_a_body_gives_the_same(http, new_fleet, body, kind):
    plain, other = new_fleet(), new_fleet()
    assert send(http, other, body, kind) == send(http, plain, CLEAN)
    devices = http.get(f"{other}/devices").json()
    assert devices == http.get(f"{plain}/devices").json()
    assert [device["device"] for device in devices["devices"]] == ["007", "7", "é"]


@pytest.mark.parametrize(
    ("kind", "bad", "words"),
    [
        ("csv", b"x,1,1,1", "has 4 cells"),
        ("csv", b"x,1", "has 2 cells"),
        ("csv", b'"x,1,1', "stray quote"),
        ("csv", b"x,1,1O", "1O"),
        ("csv", b"x,soon,high", "soon"),
        ("csv", b",1,1", "device"),
        ("csv", b"\xe9,1,1", "charset"),
        ("csv", b"device,time,amps", "time"),
        ("jsonl", b'{"device": "x", "time": 1,', "not valid JSON"),
        ("jsonl", b"[" * 5000, "not valid JSON"),
        ("jsonl", b"7", "object"),
        ("json", b'{"device": "\xe9", "time": 1, "amps": 1}', "id"),
        ("json", b'{"device": "\\ud800", "time": 1, "amps": 1}', "id"),
        ("json", b'{"device": "x", "time": 1, "amps": 1e999}', "inf"),
        ("json", b'{"device": "%b", "time": 1, "amps": 1}' % (b"x" * 257), "256"),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_line_costs_only_its_row(http, fleet, kind, bad, words, place):
    lines = [b"a,1,0", b"b,1,0"] if kind == "csv" else [json.dumps(r).encode() for r in rows("ab")]
    lines.insert(place, bad)
    body = {
        "csv": b"\n".join([b"device,time,amps", *lines]),
        "jsonl": b"\n".join(lines),
        "json": b"[%b]" % b",".join(lines),
    }
    receipt = send(http, fleet, body[kind], f"text/{kind}")
    assert (receipt["taken"], [each["row"] for each in receipt["refused"]]) == (2, [place])
    assert words in receipt["refused"][0]["detail"]


def test_many_bad_lines_leave_the_rows_between_them(http, fleet):
    lines = [
        '"x,1,1' if at % 7 == 0 else f'"{at}\nb",1,1' if at % 7 == 3 else f"{at},1,1"
        for at in range(200)
    ]
    receipt = send(http, fleet, "\n".join(["device,time,amps", *lines]))
    assert [each["row"] for each in receipt["refused"]] == list(range(0, 200, 7))
    assert receipt["taken"] == 171
    receipt = send(http, fleet, "# pumps\n" + LINES)
    assert (len(receipt["refused"]), receipt["taken"]) == (1, 3)


def test_csv_cells_are_typed_by_the_model(http, new_fleet):
    digits = WEATHER | {"emission": WEATHER["emission"] | {"symbols": ["01", "NA"]}}
    fleet = new_fleet(model=digits, time=None)
    assert send(http, fleet, "device,mood\na,01\nb,NA\n")["taken"] == 2
    assert [event["state_id"] for event in all_events(http, fleet)] == ["rainy", "sunny"]
    pairs = {"type": "gaussian", "means": [[0, 9], [9, 0]], "variances": [[1, 1], [1, 1]]}
    fleet = new_fleet(model=PUMP | {"emission": pairs, "features": None}, time_unit="ns")
    send(http, fleet, "x,device,y,time\n9,a,0,1700000000123456789\n")
    (event,) = all_events(http, fleet)
    assert (event["state_id"], event["time"]) == ("running", 1700000000123456789)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "not valid JSON"),
        (json.dumps(CLEAN)[:-1], "not valid JSON"),
        (LINES.replace("\n", ""), "--data-binary"),
        ("pump,time,amps\na,1,1\n", "'device' and 'time'"),
        pytest.param(" " * 1_000_000 + "x", "needs a header", id="spaces"),
        ("device,time,volts\na,1,1\n", "'amps'"),
        (CSV.encode("utf-16"), "charset"),
    ],
)
def test_a_body_that_cannot_be_read_is_refused_with_its_cause(http, fleet, body, words):
    response = http.post(f"{fleet}/readings", content=body)
    assert (response.status_code, words in response.json()["detail"]) == (422, True), response.text


def test_a_header_alone_is_an_empty_call(http, fleet):
    assert send(http, fleet, "device,time,amps\n") == send(http, fleet, "[]")


def test_an_id_is_any_text(http, fleet):
    quoted = ['"{}",0,0'.format(id.replace('"', '""')) for id in IDS]
    assert send(http, fleet, "\n".join(["device,time,amps", *quoted]))["taken"] == len(IDS)
    listed, query = [], {"limit": 1}
    while query.get("after", "") is not None:
        page = http.get(f"{fleet}/devices", params=query).json()
        listed, query["after"] = listed + page["devices"], page["next"]
    assert [device["device"] for device in listed] == sorted(IDS)
    assert http.get(f"{fleet}/devices/a/b").json()["device"] == "a/b"
    for id in IDS:
        url = f"{fleet}/devices/{quote(id, safe='').replace('.', '%2E')}"
        assert http.get(url).json()["device"] == id
        assert http.get(f"{fleet}/devices/", params={"id": id}).json()["device"] == id
        assert http.delete(url).status_code == 204
        assert http.get(url).status_code == 404
        assert [e["type"] for e in all_events(http, fleet, device=id)] == ["change", "deleted"]


def test_a_query_filters_and_its_empty_fields_do_not(http, fleet):
    send(http, fleet, rows(["ab", "null"]) + rows(["bc"], amps=10))

    def listed(query):
        return [each["device"] for each in http.get(f"{fleet}/devices?{query}").json()["devices"]]

    assert listed("state=&status=&after=&limit=") == listed("limit=99999") == ["ab", "bc", "null"]
    assert listed("state=running") == listed("search=b&after=ab") == ["bc"]
    assert listed("search=null") == ["null"]
    assert listed("status=offline") == []
    newest = http.get(f"{fleet}/events?newest=true&limit=2").json()["events"]
    assert newest == all_events(http, fleet)[-2:]


@pytest.mark.parametrize(
    ("method", "rest", "status", "words"),
    [
        ("GET", "/devices?stat=idle", 422, "state"),
        ("GET", "/devices?status=asleep", 422, "asleep"),
        ("GET", "/devices?limit=0", 422, "limit"),
        ("GET", "/devices/%FF", 422, "UTF-8"),
        ("GET", "/events?after=yesterday", 422, "yesterday"),
        ("GET", "/events?wait=nan", 422, "wait"),
        ("GET", "/stream", 422, "Upgrade"),
        ("GET", "/readings", 405, "/docs"),
        ("GET", "/nothing", 404, "/docs"),
        ("GET", "-absent/events", 404, "absent"),
        ("PUT", "", 422, "JSON"),
    ],
)
def test_a_bad_call_says_what_is_wrong(http, fleet, method, rest, status, words):
    response = http.request(method, fleet + rest)
    assert response.status_code == status
    assert words in response.json()["detail"]


def test_a_cursor_has_one_holder(http, fleet):
    send(http, fleet, rows("a"))
    url, after = f"{fleet}/cursors/bridge", all_events(http, fleet)[0]["id"]
    first = http.put(url, json={"holder": "one", "seconds": 600, "after": after}).json()
    assert first == {"held": True, "after": after}
    assert not http.put(url, json={"holder": "two", "seconds": 600}).json()["held"]
    http.put(url, json={"holder": "one", "seconds": 0})
    assert http.put(url, json={"holder": "two", "seconds": 600}).json() == first


def test_each_of_many_senders_gets_its_own_answer_and_the_metrics_add_up(http, fleet):
    def call(size):
        return send(http, fleet, rows(f"secret{size}-{at}" for at in range(size)))["taken"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(100))) == list(range(100))
    name = fleet.rpartition("/")[2]
    wait_for(lambda: metric(http, "fleet_rows_total", fleet=name, outcome="taken") == 4950)
    wait_for(lambda: metric(http, "fleet_devices", fleet=name, status="online") == 4950)
    assert metric(http, "fleet_events_total", fleet=name) == 4950
    assert "secret" not in http.get("/metrics").text
    http.delete(fleet)
    wait_for(lambda: f'"{name}"' not in http.get("/metrics").text)
