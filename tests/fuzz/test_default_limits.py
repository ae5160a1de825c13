"""Just past each default limit, on a server that would die if it tried to do the work.

tests/service/test_limits.py finds the exact edges, and those of the counts and times, on a server
with small limits.
"""

import json

import numpy as np
import pytest

from tests.service.talk import SWITCH, WEATHER, packed, post, socket, stream
from trellisd.service.admission.limits import Limits

LIMITS = Limits()
PLANE = {"type": "distance", "metric": "euclidean"}
POINTS = [{"id": i, "value": [i, i]} for i in range(20_000)]


def blank(states, steps):
    return {"states": list(range(states)), "scores": [None] * steps}


def too_many_states():
    return packed(np.zeros((1, LIMITS.max_states + 1)), "float32")


CALLS = {
    "max_body_bytes": ("decode", lambda: "{}".ljust(LIMITS.max_body_bytes + 1)),
    "max_states": ("decode", lambda: {"scores": too_many_states()}),
    "max_cells": ("decode", lambda: blank(10_000, LIMITS.max_cells // 10_000 + 1)),
    "max_generated_values": (
        "sample",
        lambda: {"model": WEATHER, "length": LIMITS.max_generated_values // 2 + 1},
    ),
    "max_work_seconds": (
        "fit",
        lambda: {
            "sequences": [list(range(999))],
            "emission": "poisson",
            "states": 9,
            "restarts": 10**6,
        },
    ),
    "max_job_bytes": ("posterior", lambda: blank(100, LIMITS.max_job_bytes // 1600 + 1)),
}
MESSAGES = {
    "max_message_bytes": ({}, lambda: "{}".ljust(LIMITS.max_message_bytes + 1)),
    "max_message_steps": ({}, lambda: [[0]] * (LIMITS.max_message_steps + 1)),
    "max_states": ({}, too_many_states),
    "max_window_cells": ({"lag": LIMITS.max_window_cells // 1000}, lambda: [[0] * 1001]),
    "max_message_seconds": ({"states": POINTS, "transition": PLANE}, lambda: [None] * 100),
    "max_stream_bytes": (
        {"states": list(range(10_000)), "lag": 2000, "min_duration": 8, "transition": SWITCH},
        lambda: [None] * 2001,
    ),
}


@pytest.mark.parametrize("limit", CALLS)
def test_a_call(capped, limit):
    call, body = CALLS[limit]
    assert post(capped.http, f"/v1/{call}", body(), 413)["code"] == "too_large"
    assert post(capped.http, "/v1/decode", {"scores": [[0, 1]]})["state_ids"] == ["1"]


@pytest.mark.parametrize("limit", MESSAGES)
def test_a_stream(capped, limit):
    settings, make = MESSAGES[limit]
    with socket(capped) as opened:
        reply = opened.ask("start", **{"lag": 1} | settings)
        if reply["type"] == "ready":
            scores = make()
            steps = json.dumps({"type": "steps", "scores": scores})
            reply = opened.send(scores if isinstance(scores, str) else steps)
    assert reply["code"] == "too_large"
    assert f"TRELLISD_{limit.upper()}" in reply["detail"]
    with stream(capped, lag=0) as opened:
        assert opened.ask("step", scores=[0, 1])["state_ids"] == ["1"]


@pytest.mark.parametrize("row", ["[0]", "[[[[]]]]", "{}"])
def test_a_body_of_small_lists_is_refused_before_it_is_parsed(capped, row):
    body = '{"explain":false,"scores":[null' + f",{row}" * (76 * 2**20 // (len(row) + 1)) + "]}"
    assert "estimated memory" in post(capped.http, "/v1/decode", body, 413)["detail"]
