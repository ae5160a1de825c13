"""The limits on estimated work and memory: refused just past the edge, and affordable up to it."""

import json
import math

import numpy as np
import pytest

from tests.servers import running_server
from tests.service.talk import SWITCH, WEATHER, cap, client, packed, socket, stream
from trellisd import HMM
from trellisd.service.admission.limits import MIB, QUICK_WORK
from trellisd.trellis import Settings, estimate

LIMITS = {
    "max_job_bytes": 48 * MIB,
    "max_work_seconds": 0.2,
    "max_message_seconds": 0.1,
    "max_stream_bytes": 48 * MIB,
}
PLANE = {"type": "distance", "metric": "euclidean"}
POINTS = [{"id": i, "value": [i % 17, i // 17]} for i in range(600)]
TIMED = {"transition_rates": np.ones((40, 40)).tolist()}
STATES = list(range(200))
LEVELS = {"sequences": [list(range(500))], "emission": "gaussian", "states": 3}


@pytest.fixture(scope="module")
def tight():
    env = {f"TRELLISD_{name.upper()}": str(value) for name, value in LIMITS.items()}
    with running_server(env) as server, client(server) as server.http:
        cap(server, 256 * MIB, 120)  # threads and BLAS reserve over half of this
        yield server


def uneven(steps):
    return np.random.default_rng(0).random(steps).cumsum().tolist()


def timed_steps(steps):
    return {"scores": [None] * steps, "times": uneven(steps)}


def first_refusal(attempt):
    """Closes in on the edge to within 3%. `attempt(n)` gives a refusal's detail, or None."""
    low, high = 0, 4
    while not (refusal := attempt(high)):
        low, high = high, 4 * high
    assert low
    while high > max(1.03 * low, low + 1):
        if detail := attempt(middle := (low + high) // 2):
            high, refusal = middle, detail
        else:
            low = middle
    return refusal


@pytest.mark.parametrize(
    ("limit", "call", "body"),
    [
        ("MAX_JOB_BYTES", "decode", lambda n: {"states": STATES, "scores": [None] * n}),
        ("MAX_JOB_BYTES", "decode", lambda n: {"states": ["x" * 1000], "scores": [None] * n}),
        ("MAX_JOB_BYTES", "decode", lambda n: {"scores": [[0] * 9] * 50, "min_duration": n}),
        ("MAX_WORK_SECONDS", "decode", lambda n: {"scores": [[0, 0]] * 100, "n_best": n}),
        ("MAX_JOB_BYTES", "posterior", lambda n: {"model": WEATHER, "observations": [None] * n}),
        ("MAX_JOB_BYTES", "sample", lambda n: {"model": WEATHER, "length": n}),
        (
            "MAX_WORK_SECONDS",
            "decode",
            lambda n: {"states": POINTS, "scores": [None] * n, "transition": PLANE},
        ),
        ("MAX_WORK_SECONDS", "decode", lambda n: {"model": TIMED} | timed_steps(n)),
        ("MAX_WORK_SECONDS", "sample", lambda n: {"model": TIMED, "times": uneven(n)}),
        ("MAX_WORK_SECONDS", "tune", lambda n: {"scores": [[0, 1]] * 999, "lags": list(range(n))}),
        ("the limit is 0.2 s", "fit", lambda n: LEVELS | {"restarts": n, "max_iterations": 20}),
        ("the limit is 0.2 s", "fit", lambda n: LEVELS | {"method": "bayes", "draws": 25 * n}),
    ],
    ids=range(12),
)
def test_a_call(tight, limit, call, body):
    def attempt(n):
        response = tight.http.post(f"/v1/{call}", content=json.dumps(body(n)))
        assert response.status_code in (200, 413), response.text
        return response.json()["detail"] if response.is_error else None

    assert limit in first_refusal(attempt)


@pytest.mark.parametrize(
    ("limit", "settings", "steps"),
    [
        ("MAX_STREAM_BYTES", lambda n: {"states": STATES, "lag": 10_000}, lambda n: n),
        (
            "MAX_STREAM_BYTES",
            lambda n: {"states": STATES, "lag": 5, "min_duration": n},
            lambda n: 9,
        ),
        (
            "MAX_MESSAGE_SECONDS",
            lambda n: {"states": POINTS, "lag": 5, "transition": PLANE | {"cap": 9}},
            lambda n: n,
        ),
        (
            "MAX_MESSAGE_SECONDS",
            lambda n: {"states": [0, 1], "lag": 99, "transition": SWITCH, "confidence": True},
            lambda n: n,
        ),
    ],
    ids=range(4),
)
def test_a_message(tight, limit, settings, steps):
    def attempt(n):
        with socket(tight) as opened:
            reply = opened.ask("start", **settings(n))
            if reply["type"] == "ready":
                reply = opened.ask("steps", scores=[None] * steps(n))
                assert opened.ask("end")["type"] == "done"
        assert reply.get("code", "too_large") == "too_large", reply
        return reply.get("detail")

    assert limit in first_refusal(attempt)


def test_gaps_that_may_need_logarithms_count_as_the_worst_case():
    """It keeps such steps off the event loop, and refuses no one whose gaps are ordinary."""
    cost = estimate(Settings(model=HMM.from_dict(TIMED)), [None] * 20, "scores", uneven(20))
    assert cost.work < 2 * QUICK_WORK < cost.worst_work / 50


def test_confidence_is_refused_for_the_work_that_its_evidence_really_needs(tight):
    """Beta never forgets where it began on weak evidence, and soon does on strong."""
    noise = np.random.default_rng(0).normal(size=(4000, 20))
    moves = {"type": "switch", "cost": 30}
    with stream(tight, lag=2000, confidence=True, transition=moves, explain=False) as opened:
        refusal = opened.ask("steps", scores=packed(noise / 100))
        assert (refusal["code"], refusal["next_index"]) == ("too_large", 0)
        assert "MAX_MESSAGE_SECONDS" in refusal["detail"]
        assert opened.ask("steps", scores=packed(noise * 100))["next_index"] == 4000


def test_a_posterior_of_given_costs_is_answered(tight):
    first = [{"id": "a", "score": 0}, {"id": "b", "score": 0}]
    second = [{"id": "c", "score": 0, "costs_from": {"a": 0, "b": math.log(3)}}]
    body = {"states": ["a", "b", "c"], "transition": {"type": "given"}, "steps": [first, second]}
    reply = tight.http.post("/v1/posterior", json=body).json()
    assert reply["smoothed"] == [pytest.approx([0.75, 0.25, 0]), [0, 0, 1]]
    assert reply["log_likelihood"] == pytest.approx(math.log(4 / 3))
