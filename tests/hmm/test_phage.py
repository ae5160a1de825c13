"""The lambda phage genome (NCBI NC_001416.1), through every interface."""

import json

import pytest
from websockets.sync.client import connect

from trellisd import HMM, decode_path, posterior

PHAGE = {
    "states": ["gc", "at"],
    "initial": [0.5, 0.5],
    "transitions": [[0.9998, 0.0002], [0.0002, 0.9998]],
    "emission": {
        "type": "categorical",
        "symbols": ["A", "C", "G", "T"],
        "probabilities": [[0.2462, 0.2476, 0.2985, 0.2077], [0.27, 0.2084, 0.198, 0.3236]],
    },
}
LOG_LIKELIHOOD = pytest.approx(-66679.259, abs=1e-3)
BEST_SCORE = pytest.approx(-66701.952, abs=1e-3)
SEGMENTS = [176, 22499, 31224, 33186, 38365, 46493]


@pytest.fixture(scope="module")
def bases(data_dir):
    return list("".join((data_dir / "lambda_virus.fa").read_text().splitlines()[1:]))


def segments(ids):
    return [step for step in range(1, len(ids)) if ids[step] != ids[step - 1]]


def differences(these, those):
    return sum(this != that for this, that in zip(these, those, strict=True))


def test_the_phage_in_python(bases):
    model = HMM.from_dict(PHAGE)
    path = decode_path(bases, model=model)
    assert posterior(bases, model=model).log_likelihood == LOG_LIKELIHOOD
    assert (path.total_score, segments(path.state_ids)) == (BEST_SCORE, SEGMENTS)


def test_the_phage_over_rest(http, bases):
    http.put("/v1/models/phage", json=PHAGE).raise_for_status()
    request = {"model": "phage", "observations": bases}
    path = http.post("/v1/decode", json=request | {"explain": False}).json()
    assert http.post("/v1/posterior", json=request).json()["log_likelihood"] == LOG_LIKELIHOOD
    assert (path["total_score"], segments(path["state_ids"])) == (BEST_SCORE, SEGMENTS)
    http.delete("/v1/models/phage").raise_for_status()


@pytest.mark.parametrize(("lag", "wrong"), [(100, 729), (1000, 0)])
def test_the_phage_over_the_socket(server, bases, lag, wrong):
    messages = [
        {"type": "start", "model": PHAGE, "lag": lag, "explain": False},
        *({"type": "steps", "observations": bases[t : t + 700]} for t in range(0, len(bases), 700)),
        {"type": "end"},
    ]
    committed = []
    with connect(server.ws_url, proxy=None) as socket:
        for message in messages:
            socket.send(json.dumps(message))
            reply = json.loads(socket.recv())
            committed += reply.get("state_ids", [])
    assert differences(committed, decode_path(bases, model=HMM.from_dict(PHAGE)).state_ids) == wrong
    assert wrong or (reply["total_score"], segments(committed)) == (BEST_SCORE, SEGMENTS)
