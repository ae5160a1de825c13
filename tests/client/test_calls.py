import asyncio
import json
import subprocess
import sys

import numpy as np
import pytest

import trellisd
from tests.servers import free_port
from trellisd.client import AsyncClient, Client, Unreachable, calls
from trellisd.errors import InvalidRequest, NoPath, NotFound, TooLarge, Unauthorized

SWITCH = {"type": "switch", "cost": 1}
SCORES = np.random.default_rng(0).normal(size=(40, 3))
READINGS = np.random.default_rng(1).normal(np.repeat([0, 2, 0, 2], 30))


def test_replies_hold_all_that_the_server_sent(client, http, model):
    def raw(name, **body):
        return http.post(f"/v1/{name}", json=body).json()

    def filled(value):
        if isinstance(value, dict):
            return {k: filled(v) for k, v in value.items() if v is not None and v is not False}
        return [filled(item) for item in value] if isinstance(value, list) else value

    scores, readings = SCORES.tolist(), READINGS.tolist()
    rich = {"transition": SWITCH, "n_best": 3, "confidence": True}
    grid = {"transition": SWITCH, "lags": [0, 2], "weights": [1], "labels": [0] * 40}
    em = {"emission": "gaussian", "states": 2, "seed": 1}
    bayes = em | {"method": "bayes", "chains": 2, "draws": 50, "keep_draws": True}
    for reply, expected in [
        (client.decode(SCORES, **rich), raw("decode", scores=scores, **rich)),
        (client.tune(SCORES, **grid), raw("tune", scores=scores, **grid)),
        (
            client.posterior(READINGS, model=model, forecast=2),
            raw("posterior", observations=readings, model=model, forecast=2),
        ),
        (client.sample(model, 5, seed=3), raw("sample", model=model, length=5, seed=3)),
        (client.stationary(model), raw("stationary", model=model)),
        (client.fit([READINGS], **em), raw("fit", sequences=[readings], **em)),
        (client.fit([READINGS], **bayes), raw("fit", sequences=[readings], **bayes)),
    ]:
        assert filled(reply.to_dict()) == filled(expected)


@pytest.mark.parametrize(
    "scores",
    [
        SCORES,
        SCORES.astype(np.float32),
        SCORES.astype(">f8"),
        np.asfortranarray(SCORES),
        SCORES[::-2],
        (SCORES * 5).astype(int),
        list(SCORES),
        np.where(SCORES < -1.5, -np.inf, SCORES).tolist(),
    ],
)
def test_any_layout_decodes_as_it_does_in_process(client, scores):
    transition = trellisd.SwitchCost(1)
    expected = trellisd.decode_path(np.array(scores, float), transition=transition)
    path = client.decode(scores, transition=transition)
    assert (path.state_ids, path.total_score) == (list(expected.state_ids), expected.total_score)


def test_float_arrays_go_packed_and_symbols_do_not():
    assert json.loads(calls.decode(SCORES).body)["scores"]["shape"] == [40, 3]
    assert json.loads(calls.decode(np.array([1, 6]), model="die").body)["observations"] == [1, 6]


def test_masked_readings_are_missing(client, model):
    masked = np.ma.masked_array([0.0, 99.0, 0.0], [False, True, False])
    assert client.decode(masked, model=model) == client.decode([0, None, 0], model=model)


def test_each_sequence_of_a_batch_has_its_own_form(client):
    candidates = [[{"id": "a", "score": 1}, {"id": "b", "score": 2}]]
    paths = client.decode_batch([candidates, np.array([[3.0, 1.0]]), [[0, 1]]])
    assert [path.state_ids for path in paths] == [["b"], ["0"], ["1"]]


@pytest.mark.parametrize(
    ("row", "error"),
    [([0, np.nan], InvalidRequest), ([0, np.inf], InvalidRequest), ([None, None], NoPath)],
)
def test_a_refusal_raises_its_own_class_with_the_step(client, row, error):
    with pytest.raises(error) as raised:
        client.decode([[0, 1], row])
    assert raised.value.step == 1


def test_stored_models(client, model):
    stored = client.put_model("client-calls", trellisd.HMM.from_dict(model))
    assert client.get_model(f"client-calls@{stored.version}") == stored
    assert ("client-calls", stored.version) in [(m.name, m.version) for m in client.list_models()]
    assert client.decode([0.1, 5], model="client-calls").state_ids == ["low", "high"]
    for name in ["client-calls?x", "client-calls#x", "x/../client-calls", ".."]:
        with pytest.raises((InvalidRequest, NotFound)):
            client.delete_model(name)
    client.delete_model("client-calls")
    with pytest.raises(NotFound):
        client.get_model("client-calls")


def test_progress_is_reported_and_can_cancel(client):
    grid = {"transition": SWITCH, "lags": [0, 1], "weights": [1]}
    events = []
    assert client.tune(SCORES, progress=events.append, **grid) == client.tune(SCORES, **grid)
    assert events[-1]["done"] == events[-1]["total"]
    long = {"emission": "gaussian", "states": 2, "restarts": 1, "max_iterations": 10_000}
    with pytest.raises(ZeroDivisionError):
        client.fit([np.tile(READINGS, 500)], progress=lambda _: 1 / 0, tolerance=0, **long)
    with pytest.raises(InvalidRequest):
        client.fit([READINGS], progress=events.append, emission="nonesuch")


def test_the_async_client_answers_alike(server, client):
    grid = {"transition": SWITCH, "lags": [0, 1], "weights": [1]}

    async def main():
        async with AsyncClient(server.ws_url) as other:
            with pytest.raises(NotFound):
                await other.get_model("nonesuch")
            return await asyncio.gather(
                other.decode(SCORES), other.tune(SCORES, progress=lambda _: None, **grid)
            )

    assert asyncio.run(main()) == [client.decode(SCORES), client.tune(SCORES, **grid)]


def test_keys(strict_server):
    with Client(strict_server.url, api_key="secret\n") as client:
        assert "trellisd_steps_total" in client.metrics()
    with Client(strict_server.url, api_key="wrong") as client:
        client.check_health()
        client.check_ready()
        with pytest.raises(Unauthorized):
            client.decode(SCORES)


def test_no_server():
    url = f"http://127.0.0.1:{free_port()}"
    with Client(url) as client, pytest.raises(Unreachable, match=url):
        client.check_health()


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8000",
        "ftp://localhost",
        "http://localhost:port",
        "http://me:hunter2@localhost",
        "",
    ],
)
def test_a_bad_url_is_refused_without_quoting_secrets(url):
    with pytest.raises(InvalidRequest) as raised:
        Client(url)
    assert "hunter2" not in raised.value.detail


def test_a_value_that_json_cannot_hold(client):
    with pytest.raises(InvalidRequest, match="Use numbers"):
        client.decode(SCORES, transition=lambda a, b, t: 0)


def test_a_row_of_a_bayesian_fit_reads_by_attribute(client):
    options = {"emission": "gaussian", "states": 2, "method": "bayes", "chains": 2, "draws": 50}
    row = client.fit([READINGS], **options).posterior[0]
    assert row.low < row.high


def test_tuning_is_the_same_here_and_there(client):
    grid = {"transition": SWITCH, "lags": [0, 2], "weights": [1]}
    assert client.tune(SCORES, **grid) == trellisd.tune(SCORES, **grid)


def test_the_client_loads_no_compiler():
    code = "import sys, trellisd.client; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_surprise_and_drawn_paths_are_those_of_the_library(client, model):
    asked = {"surprise": True, "paths": 3, "seed": 4}
    local = trellisd.posterior(READINGS, model=trellisd.HMM.from_dict(model), **asked)
    served = client.posterior(READINGS, model=model, **asked)
    assert (served.surprise, served.paths) == (local.surprise, local.paths)
    assert client.decode_batch([READINGS], model=model, surprise=True)[0].surprise == local.surprise
    batches = client.stream(iter(READINGS), model=model, lag=500, surprise=True).batches()
    assert [each for batch in batches for each in batch.surprise] == local.surprise
    with pytest.raises(TooLarge, match="values to generate"):
        client.posterior(READINGS, model=model, paths=10**30)


def test_every_call_that_takes_steps_takes_times(client, model):
    model = model | {"transitions": None, "transition_rates": [[0, 0.01], [0.02, 0]]}
    times = np.datetime64("2026-01-01", "s") + np.arange(120) ** 2 // 9
    asked = {"max_gap": 20, "times": times}
    local = asked | {"model": trellisd.HMM.from_dict(model), "times": list(map(str, times))}
    path = client.decode(READINGS, model=model, segments=True, **asked)
    expected = trellisd.decode_path(READINGS, **local)
    assert (path.steps, path.segments) == (expected.steps, expected.segments)
    (same,) = client.decode_batch([READINGS], model=model, segments=True, max_gap=20, times=[times])
    assert same == path
    assert client.tune(READINGS, model=model, **asked) == trellisd.tune(READINGS, **local)
    served = client.posterior(READINGS, model=model, **asked)
    assert served.log_likelihood == trellisd.posterior(READINGS, **local).log_likelihood
