"""The stream, over a real socket."""

import json
import math

import numpy as np
import pytest

from tests.service.talk import SWITCH, WEATHER, joined, packed, post, socket, stream

LINE = {"type": "distance", "metric": "absolute", "max_jump": 1}
ONE = {"scores": "scores", "steps": "candidates", "observations": "observation"}


def random_case(random):
    """Small whole scores make ties, and forbidden moves make bridges and breaks."""
    scores = random.integers(-3, 4, size=(40, 4))
    settings = {
        "lag": int(random.choice([0, 1, 3, 10, 50])),
        "pin_commits": bool(random.integers(2)),
        "early_commit": bool(random.integers(2)),
        "confidence": bool(random.integers(2)),
        "min_duration": int(random.choice([1, 1, 3])),
    }
    match random.integers(3):
        case 0:
            return settings | {"transition": LINE}, "scores", scores.tolist()
        case 1:
            steps = [
                [{"id": int(i), "score": int(row[i])} for i in random.permutation(4)[:2]]
                for row in scores
            ]
            return settings | {"transition": LINE}, "steps", steps
    moods = [["happy", "grumpy", None][i] for i in random.integers(3, size=40)]
    return settings | {"model": WEATHER}, "observations", moods


@pytest.mark.parametrize("seed", range(40))
def test_the_stream_equals_rest_however_it_is_cut(server, http, seed):
    random = np.random.default_rng(seed)
    settings, form, data = random_case(random)
    replies, sent = [], 0
    with stream(server, **settings) as opened:
        while sent < len(data):
            first = max(0, sent - int(random.choice([0, 0, 2])))  # now and then, repeats
            last = min(len(data), first + int(random.choice([1, 1, 3, 9])))
            if last == first + 1:
                replies.append(opened.ask("step", index=first, **{ONE[form]: data[first]}))
            else:
                replies.append(opened.ask("steps", index=first, **{form: data[first:last]}))
            sent = max(sent, last)
            assert replies[-1]["next_index"] == sent
            assert replies[-1]["first_index"] == len(joined(replies[:-1]))
        replies.append(opened.ask("end"))
        assert opened.close_code() == 1000
    result = {field: joined(replies, field) for field in ("state_ids", "steps", "breaks")}
    result["total_score"] = replies[-1]["total_score"]
    assert result == post(http, "/v1/decode", settings | {form: data})


def test_pipelined_messages_of_every_size_are_answered_in_order(server, http):
    scores = np.random.default_rng(0).normal(size=(30_000, 3))
    cuts = [1, 2, 500, 501, 25_000, 25_001]
    with stream(server, lag=5, transition=SWITCH) as opened:
        for part in np.split(scores, cuts):
            opened.connection.send(json.dumps({"type": "steps", "scores": packed(part)}))
        opened.connection.send('{"type": "end"}')
        replies = [json.loads(text) for text in opened.connection]
    assert [reply["next_index"] for reply in replies] == [*cuts, 30_000, 30_000]
    body = {"scores": packed(scores), "lag": 5, "transition": SWITCH}
    assert joined(replies, "steps") == post(http, "/v1/decode", body)["steps"]


REFUSED = [
    (b'{"type": "ping"}', "invalid_request", None),
    ("{", "invalid_request", None),
    ("[]", "invalid_request", None),
    ({}, "invalid_request", None),
    ({"type": ["step"]}, "invalid_request", None),
    ({"type": "start", "lag": 1}, "invalid_request", None),
    ({"type": "end", "scores": [0, 1]}, "invalid_request", None),
    ({"type": "step"}, "invalid_request", None),
    ({"type": "step", "scores": [0, 1], "lag": 1}, "invalid_request", None),
    ({"type": "steps", "scores": [[0, 1]], "lag": 1}, "invalid_request", None),
    ({"type": "steps", "scores": 3}, "invalid_request", None),
    ({"type": "step", "scores": [0, 1], "index": True}, "invalid_request", None),
    ({"type": "step", "scores": [0, 1], "index": 1.0}, "invalid_request", None),
    ({"type": "step", "scores": [0, 1], "index": -1}, "invalid_request", None),
    ({"type": "step", "scores": [0, 1], "index": 2}, "out_of_order", None),
    ({"type": "step", "scores": [0, True]}, "invalid_request", 1),
    ({"type": "step", "scores": [0, math.nan]}, "invalid_request", 1),
    ({"type": "step", "scores": [0, 1, 2]}, "invalid_request", 1),
    ({"type": "step", "scores": 3}, "invalid_request", 1),
    ({"type": "step", "scores": [None, -math.inf]}, "no_path", 1),
    ({"type": "steps", "scores": [[0, 9], [0, 9], [0, math.inf]]}, "invalid_request", 3),
    ({"type": "steps", "scores": [[0, 9]] * 20_000 + [[None, None]]}, "no_path", 20_001),
    ({"type": "steps", "scores": [[1e308, 1e308]] * 9}, "invalid_request", 2),
]


@pytest.mark.parametrize(("frame", "code", "step"), REFUSED, ids=range(len(REFUSED)))
def test_a_refused_message_changes_nothing(server, frame, code, step):
    with stream(server, lag=1, transition=SWITCH) as opened:
        opened.ask("step", scores=[3, 0])
        before = opened.ask("checkpoint")
        error = opened.send(json.dumps(frame) if isinstance(frame, dict) else frame)
        assert (error["type"], error["code"], error["next_index"]) == ("error", code, 1)
        assert error.get("step") == step
        assert opened.ask("checkpoint") == before
        assert opened.ask("step", scores=[1, 0])["state_ids"] == ["0"]
        assert opened.ask("end")["total_score"] == 4


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({}, "invalid_request"),
        ({"lag": -1}, "invalid_request"),
        ({"lag": 1, "n_best": 2}, "invalid_request"),
        ({"lag": 1, "scores": [[1]]}, "invalid_request"),
        ({"lag": 1, "checkpoint": "damaged"}, "invalid_request"),
        ({"lag": 1, "checkpoint": {"token": "a"}}, "invalid_request"),
        ({"lag": 1, "model": "absent"}, "not_found"),
        ({"lag": 1, "min_duration": 2**63}, "too_large"),
        ({"lag": 10**30}, "too_large"),
    ],
)
def test_a_refused_start_closes_the_socket(server, settings, code):
    with socket(server) as opened:
        assert opened.ask("start", **settings)["code"] == code
        assert opened.close_code() == 1008


def test_steps_before_start_are_refused_and_start_still_works(server):
    with socket(server) as opened:
        assert opened.ask("ping") == {"type": "pong"}
        assert "start" in opened.ask("step", scores=[1])["detail"]
        assert opened.ask("start", lag=0)["next_index"] == 0
        done = opened.ask("end")
        assert (done["type"], done["state_ids"], done["total_score"]) == ("done", [], 0)


def test_a_preview_covers_the_uncommitted_steps(server):
    with stream(server, lag=2, preview=True) as opened:
        reply = opened.ask("steps", scores=[[1, 0], [0, 1], [1, 0]])
        assert (reply["state_ids"], reply["preview"]) == (["0"], ["1", "0"])
        assert opened.ask("step", scores=[1, 0], index=0)["preview"] == ["1", "0"]


def test_a_resumed_stream_keeps_its_stored_version(server, http):
    moods = ["happy", "grumpy", "grumpy", "happy", "grumpy"] * 4
    version = http.put("/v1/models/moving", json=WEATHER).json()["version"]
    with stream(server, lag=3, model="moving") as opened:
        assert opened.ready["model"] == f"moving@{version}"
        opened.ask("steps", observations=moods[:12])
        checkpoint = opened.ask("checkpoint")["checkpoint"]
    other = WEATHER | {"transitions": [[0.1, 0.9], [0.9, 0.1]]}
    http.put("/v1/models/moving", json=other)
    with stream(server, lag=3, model="moving", checkpoint=checkpoint["token"]) as opened:
        assert opened.ready["next_index"] == checkpoint["next_index"]
        replies = [opened.ask("steps", observations=moods, index=0), opened.ask("end")]
    unbroken = post(http, "/v1/decode", {"model": WEATHER, "lag": 3, "observations": moods})
    assert joined(replies, "steps") == unbroken["steps"][replies[0]["first_index"] :]

    http.put("/v1/models/unrelated", json=other)
    for settings in ({"lag": 3, "model": "unrelated"}, {"lag": 4, "model": "moving"}):
        with socket(server) as opened:
            refusal = opened.ask("start", checkpoint=checkpoint["token"], **settings)
            assert refusal["code"] == "invalid_request"


def test_a_large_message_takes_turns_and_gives_the_same_records(server, http):
    scores = np.random.default_rng(0).normal(size=(9000, 3))
    settings = {"lag": 4, "transition": SWITCH}
    with stream(server, **settings), stream(server, **settings) as opened:
        replies = [opened.ask("steps", scores=packed(scores)), opened.ask("end")]
    expected = post(http, "/v1/decode", {"scores": packed(scores), **settings})
    assert joined(replies, "steps") == expected["steps"]
    assert [record["index"] for record in expected["steps"]] == list(range(9000))


@pytest.mark.parametrize(
    ("states", "settings"), [(800_000, {"confidence": True}), (60_000, {"min_duration": 30})]
)
def test_a_token_larger_than_a_message_resumes(server, states, settings):
    settings = settings | {"lag": 0, "explain": False, "transition": SWITCH}
    row = packed([np.arange(states) == 7], "float32")
    with stream(server, **settings) as opened:
        opened.ask("steps", scores=row)
        token = opened.ask("checkpoint")["checkpoint"]["token"]
    assert len(token) > opened.ready["limits"]["max_message_bytes"]
    with stream(server, checkpoint=token, **settings) as opened:
        reply = opened.ask("steps", scores=row)
        assert (reply["first_index"], reply["state_ids"]) == (1, ["7"])


@pytest.mark.parametrize(
    ("item", "size", "words"),
    [
        ("[[[[[[[[]]]]]]]]", 16, "lists and objects"),
        ("[0]", 16, "lists and objects"),
        ("[" * 100 + "0" + "]" * 100, 1, "deep"),
    ],
)
def test_a_message_of_brackets_is_refused_before_it_is_parsed(server, item, size, words):
    items = ",".join([item] * ((size * 2**20 - 99) // (len(item) + 1)))
    with stream(server, lag=0) as opened:
        assert words in opened.send(f'{{"type": "steps", "scores": [null, {items}]}}')["detail"]
        assert opened.ask("step", scores=[0, 1])["state_ids"] == ["1"]
