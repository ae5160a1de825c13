"""Each HTTP call, answered on the loop and in a job process."""

import json
import math

import numpy as np
import pytest

from tests.service.talk import PADDING, SWITCH, WEATHER, packed, post
from trellisd import HMM, decode_path
from trellisd.service.documents.examples import BODIES

NAN, INF = math.nan, math.inf
ROWS = np.random.default_rng(1).normal(size=(3000, 4))
CANDIDATE = {"id": "a", "score": 1}
MOODS = {"model": WEATHER, "observations": ["happy"]}
either_place = pytest.mark.parametrize("padding", ["", PADDING], ids=["loop", "job"])


@pytest.mark.parametrize("length", [3, 3000])
@pytest.mark.parametrize("form", [np.ndarray.tolist, packed])
def test_decode_gives_the_python_answer(http, length, form):
    expected = decode_path(ROWS[:length], transition=SWITCH)
    result = post(http, "/v1/decode", {"scores": form(ROWS[:length]), "transition": SWITCH})
    assert result["state_ids"] == list(expected.state_ids)
    assert result["total_score"] == result["steps"][-1]["cumulative_score"] == expected.total_score


@either_place
def test_infinities_and_nan_keep_their_meanings(http, padding):
    transition = {"type": "matrix", "costs": [[0, INF], [INF, 0]]}
    body = {"scores": [[9, 0], [-INF, 0]], "transition": transition}
    assert post(http, "/v1/decode", body, padding=padding)["state_ids"] == ["1", "1"]
    missing = [
        post(http, "/v1/decode", MOODS | {"observations": ["happy", gap]}, padding=padding)
        for gap in (None, NAN)
    ]
    assert missing[0] == missing[1]


def test_readings_decode_the_same_as_lists_and_packed(http):
    emission = {"type": "gaussian", "means": [[0] * 4, [1] * 4], "variances": [[1] * 4] * 2}
    model = {"transitions": WEATHER["transitions"], "emission": emission}
    expected = decode_path(ROWS, model=HMM.from_dict(model)).total_score
    for readings in (ROWS.tolist(), packed(ROWS)):
        result = post(http, "/v1/decode", {"model": model, "observations": readings})
        assert result["total_score"] == expected


def test_a_batch_equals_its_sequences_one_by_one(http):
    sequences = [{"scores": ROWS[:5].tolist()}, {"scores": packed(ROWS)}, {"steps": [[CANDIDATE]]}]
    results = post(http, "/v1/decode/batch", {"sequences": sequences, "transition": SWITCH})
    alone = [post(http, "/v1/decode", {**one, "transition": SWITCH}) for one in sequences]
    assert results == {"results": alone}


@pytest.mark.parametrize("call", ["posterior", "sample", "stationary"])
def test_a_job_process_answers_as_the_loop_does(http, call):
    (body,) = BODIES[call].values()
    assert post(http, f"/v1/{call}", body) == post(http, f"/v1/{call}", body, padding=PADDING)


BAD = [
    ("decode", "", None, "JSON"),
    ("decode", '{"scores": [[1, 2]', None, "JSON"),
    ("decode", "[]", None, "object"),
    ("decode", {}, None, "exactly one"),
    ("decode", {"scores": [[1]], "steps": [[CANDIDATE]]}, None, "exactly one"),
    ("decode", {"scores": []}, None, "step"),
    ("decode", {"scores": [[]] * 5000}, 0, "0 scores"),
    ("decode", {"scores": packed([1, 2])}, None, "shape"),
    ("decode", {"scores": "12"}, None, "list"),
    ("decode", {"scores": True}, None, "list"),
    ("decode", {"steps": packed([[1]])}, None, "list"),
    ("decode", {"scores": [[1, 2], [NAN, 2]]}, 1, "nan"),
    ("decode", {"scores": [[1, 2], [INF, 2]]}, 1, "inf"),
    ("decode", '{"scores": [[1, 2], [1e999, 2]]}', 1, "inf"),
    ("decode", {"scores": packed([[1, 2], [NAN, 2]])}, 1, "nan"),
    ("decode", {"scores": [[1, 2], [True, 2]]}, 1, "true"),
    ("decode", {"scores": [[1, 2], ["1", 2]]}, 1, "'1'"),
    ("decode", {"scores": [[1, 2], [1]]}, 1, "2"),
    ("decode", {"scores": [*ROWS.tolist(), [0, 0, 0, False]]}, 3000, "false"),
    ("decode", {"scores": [*ROWS.tolist(), [0, 0, 0], [0] * 5]}, 3000, "4"),
    ("decode", {"scores": [*ROWS.tolist(), [0, 0, 0, [0]]]}, 3000, "[0]"),
    ("decode", {"scores": [[1e308], [1e308]]}, 1, "overflow"),
    ("decode", {"steps": [[CANDIDATE], [CANDIDATE, CANDIDATE]]}, 1, "twice"),
    ("decode", {"scores": [[1]], "lagg": 1}, None, "lagg"),
    ("decode", {"scores": [[1]], "lag": True}, None, "lag"),
    ("decode", {"scores": [[1]], "lag": 1, "preview": True}, None, "preview"),
    ("decode", {"scores": [[1]], "model": 3}, None, "model"),
    ("decode", {"observations": [1]}, None, "model"),
    ("decode/batch", {"scores": [[1]]}, None, "sequences"),
    ("decode/batch", {"sequences": [{"scores": [[1]]}, [[1]]]}, None, "sequence 1"),
    ("decode/batch", {"sequences": [{"scores": [[1]], "lag": 1}]}, None, "lag"),
    ("decode/batch", {"sequences": [{"scores": [[1]]}, {"scores": [[NAN]]}]}, 0, "sequence 1"),
    ("decode/batch", {"sequences": [{"scores": [[1]]}, {"scores": []}]}, None, "sequence 1"),
    ("posterior", MOODS | {"forecast": True}, None, "forecast"),
    ("posterior", MOODS | {"form": "scores"}, None, "form"),
    ("sample", {"model": WEATHER}, None, "length"),
    ("sample", {"model": WEATHER, "lenght": 3}, None, "lenght"),
    ("sample", {"model": None, "length": 3}, None, "model"),
    ("sample", {"model": WEATHER, "length": 3, "seed": -1}, None, "seed"),
    ("stationary", {"model": {"transitions": [[NAN]]}}, None, "transitions"),
    ("tune", {"scores": [[1]], "lags": [True]}, None, "lags"),
    ("tune", {"scores": [[1]], "progress": 1}, None, "progress"),
    ("fit", {"labels": [["a"]], "max_work": 1e30}, None, "max_work"),
    ("fit", {"labels": [["a"]], "smoothing": NAN}, None, "smoothing"),
    ("fit", {"labels": [["a"]], "method": "guess"}, None, "bayes"),
    ("fit", {"labels": [["a"]], "method": "bayes", "initial": "guess"}, None, "stationary"),
    ("fit", {"sequences": 3, "emission": "gaussian", "states": 2}, None, "sequences"),
]


@either_place
@pytest.mark.parametrize(("call", "body", "step", "words"), BAD, ids=range(len(BAD)))
def test_bad_input_is_named(http, padding, call, body, step, words):
    problem = post(http, f"/v1/{call}", body, 422, padding)
    assert (problem["code"], problem["status"], problem.get("step")) == (
        "invalid_request",
        422,
        step,
    )
    assert words.lower() in problem["detail"].lower()


@pytest.mark.parametrize("field", ["lag", "n_best", "min_duration", "transition_weight"])
def test_a_huge_number_is_no_fault(http, field):
    response = http.post("/v1/decode", json={"scores": [[1, 2]], field: 10**400})
    assert response.status_code in (200, 413, 422)


def test_an_error_does_not_echo_a_large_input(http):
    assert len(http.post("/v1/decode", json={"scores": [[1]], "x" * 10**6: 1}).content) < 1000


def test_unknown_paths_and_methods_get_problem_documents(http):
    assert post(http, "/v1/decodes", {}, 404)["code"] == "not_found"
    assert post(http, "/v1/models/a", {}, 405)["code"] == "invalid_request"
    assert {"GET", "PUT", "DELETE"} <= set(http.post("/v1/models/a").headers["allow"].split(", "))
    assert "websocket" in http.get("/v1/stream").json()["detail"]


@either_place
def test_a_model_is_stored_used_and_deleted(http, padding):
    stored = http.put("/v1/models/kept", content=json.dumps(WEATHER) + padding).json()
    model = HMM.from_dict(WEATHER)
    assert stored == {"name": "kept", "version": model.version, "model": model.to_dict()}
    assert http.get(f"/v1/models/kept@{model.version}").json() == stored
    assert {"name": "kept", "version": model.version} in http.get("/v1/models").json()["models"]
    by_name = post(http, "/v1/decode", MOODS | {"model": "kept"}, padding=padding)
    assert by_name == post(http, "/v1/decode", MOODS)
    assert http.delete("/v1/models/kept").status_code == 204
    assert http.get("/v1/models/kept").status_code == 404
    assert post(http, "/v1/decode", MOODS | {"model": "kept"}, 404, padding)["code"] == "not_found"


def test_a_file_is_read_into_columns(http):
    columns = post(http, "/v1/table", "room,co2\na,749.5\nb,\n")["columns"]
    assert [column["values"] for column in columns] == [["a", "b"], [749.5, None]]


def test_a_fit_takes_packed_sequences_and_a_stored_start(http):
    body = BODIES["fit"]["unlabelled"]
    fitted = post(http, "/v1/fit", body)
    assert post(http, "/v1/fit", body | {"sequences": [packed(body["sequences"][0])]}) == fitted
    http.put("/v1/models/levels", json=fitted["model"])
    again = post(http, "/v1/fit", {"sequences": body["sequences"], "start": "levels"})
    assert again["log_likelihood"] == pytest.approx(fitted["log_likelihood"], abs=0.01)


def test_a_bayesian_fit_starts_as_it_is_told(http):
    body = {"labels": [list("aaabbbaaabbb")] * 50, "method": "bayes", "chains": 2, "draws": 50}
    learnt, stationary = (
        post(http, "/v1/fit", body | {"initial": choice})["model"]
        for choice in ("learn", "stationary")
    )
    assert learnt["initial"][0] > 0.9 > stationary["initial"][0]
