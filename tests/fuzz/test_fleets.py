"""Whatever a fleet is sent, it accounts for every row and goes on answering."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.inputs import MODELS, lagged, options, search, spoilt_a_little
from tests.fuzz.test_http import DOCUMENT
from tests.service.fleets.using import PUMP, rows
from tests.service.talk import socket, strict_json

FLEET = "/v1/fleets/fuzzed"
TIMERS = {"max_wait": 0.01, "offline_after": 0.02, "keep_days": 1, "timezone": "Europe/Oslo"}
TEXTS = [
    b'device,time,amps\na,1,0.5\n"b, c",2026-01-04T08:15:00Z,\nd,3,1e3\n',
    b"Log\n\nTime;Device;Amps\r\n1;a;0,5\r\n2;b;NA\r\n",
    "".join(json.dumps(row) + "\n" for row in rows("abc")).encode(),
]
SCRAPS = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"{",
    b"[",
    b" ",
    b"\\",
    b"9" * 400,
    b"\t",
]


@pytest.fixture(scope="module")
def http(target):
    yield target.http
    target.http.delete(FLEET)


def check(http, response):
    assert response.status_code in (200, 413, 422), response.text
    DOCUMENT["/v1/fleets/{name}/readings"]["POST"].validate_response(response)
    assert http.post(f"{FLEET}/flush").status_code == 200
    DOCUMENT["/v1/fleets/{name}/devices"]["GET"].validate_response(http.get(f"{FLEET}/devices"))
    DOCUMENT["/v1/fleets/{name}/events"]["GET"].validate_response(http.get(f"{FLEET}/events"))
    return strict_json(response.text)


@search(20)
@given(data=st.data())
def test_definitions_and_rows_that_are_nearly_right(target, http, data):
    model, readings = data.draw(st.sampled_from(MODELS))
    plain = {"model": model} | data.draw(lagged)
    odd = data.draw(spoilt_a_little(plain | data.draw(options) | TIMERS))
    http.delete(FLEET)
    http.put(FLEET, json=plain).raise_for_status()
    good = [
        {"device": time % 2, "time": time} | (each if type(each) is dict else {"value": each})
        for time, each in enumerate(readings)
    ]
    sent = data.draw(spoilt_a_little(good))
    receipt = check(http, http.post(f"{FLEET}/readings", content=json.dumps(sent)))
    if type(sent) is list and "taken" in receipt:
        counted = receipt["taken"] + receipt["repeats"] + receipt["late"] + len(receipt["refused"])
        assert counted == len(sent)
    assert http.put(FLEET, content=json.dumps(odd)).status_code in (200, 404, 413, 422)
    with socket(target, f"{FLEET}/stream?events=false") as opened:
        assert opened.send(json.dumps(sent)).get("code") != "internal"
        assert opened.ask("ping") == {"type": "pong"}


@search(40)
@given(data=st.data())
def test_damaged_text(http, data):
    text = data.draw(st.sampled_from(TEXTS))
    for _ in range(data.draw(st.integers(1, 4))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 6))
        text = text[:at] + data.draw(st.sampled_from(SCRAPS)) + text[at + cut :]
    kind = data.draw(st.sampled_from(["", "text/csv", "text/csv; charset=utf-16", "text/jsonl"]))
    http.delete(FLEET)
    http.put(FLEET, json={"model": PUMP, "lag": 1}).raise_for_status()
    check(http, http.post(f"{FLEET}/readings", content=text, headers={"content-type": kind}))
