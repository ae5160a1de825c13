"""The lambda phage genome (NCBI NC_001416.1), through every interface."""

import json

import pytest
from websockets.sync.client import connect

from tests.public_data import PHAGE, differences, read_phage
from trellisd import HMM, decode_path, posterior

LOG_LIKELIHOOD = pytest.approx(-66679.259, abs=1e-3)
BEST_SCORE = pytest.approx(-66701.952, abs=1e-3)
SEGMENTS = [176, 22499, 31224, 33186, 38365, 46493]


@pytest.fixture(scope="module")
def bases(data_dir):
    return read_phage(data_dir)


def segments(ids):
    return [step for step in range(1, len(ids)) if ids[step] != ids[step - 1]]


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
