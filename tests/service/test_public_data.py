"""Known answers on public data, over REST and over the socket."""

import csv
from itertools import pairwise

import pytest

from tests.service.talk import joined, post, stream

CASINO = {
    "states": ["F", "L"],
    "initial": [0.5, 0.5],
    "transitions": [[0.95, 0.05], [0.1, 0.9]],
    "emission": {
        "type": "categorical",
        "symbols": [1, 2, 3, 4, 5, 6],
        "probabilities": [[1 / 6] * 6, [0.1] * 5 + [0.5]],
    },
}
PHAGE = {
    "initial": [0.5, 0.5],
    "transitions": [[0.9998, 0.0002], [0.0002, 0.9998]],
    "emission": {
        "type": "categorical",
        "symbols": list("ACGT"),
        "probabilities": [[0.2462, 0.2476, 0.2985, 0.2077], [0.27, 0.2084, 0.198, 0.3236]],
    },
}


@pytest.fixture(scope="module")
def casino(data_dir):
    rows = list(csv.DictReader((data_dir / "casino.csv").read_text().splitlines()))
    return [int(row["roll"]) for row in rows], [row["viterbi"] for row in rows]


def differences(path, reference):
    return sum(a != b for a, b in zip(path, reference, strict=True))


def test_the_casino_over_rest(http, casino):
    rolls, reference = casino
    result = post(http, "/v1/decode", {"model": CASINO, "observations": rolls})
    assert result["state_ids"] == reference
    assert result["total_score"] == pytest.approx(-539.494, abs=1e-3)


@pytest.mark.parametrize(("lag", "expected"), [(0, 58), (5, 25), (10, 13), (20, 0)])
def test_the_casino_over_the_socket(server, casino, lag, expected):
    rolls, reference = casino
    with stream(server, model=CASINO, lag=lag) as opened:
        replies = [*(opened.ask("step", observation=roll) for roll in rolls), opened.ask("end")]
    assert differences(joined(replies), reference) == expected


def test_the_lambda_phage(server, http, data_dir):
    bases = list("".join((data_dir / "lambda_virus.fa").read_text().splitlines()[1:]))
    body = {"model": PHAGE, "observations": bases}
    result = post(http, "/v1/decode", body)
    path = result["state_ids"]
    changes = [step for step, (a, b) in enumerate(pairwise(path), 1) if a != b]
    assert changes == [176, 22499, 31224, 33186, 38365, 46493]
    assert result["total_score"] == pytest.approx(-66701.952, abs=1e-3)
    likelihood = post(http, "/v1/posterior", body)["log_likelihood"]
    assert likelihood == pytest.approx(-66679.259, abs=1e-3)
    for lag, expected in [(100, 729), (1000, 0)]:
        with stream(server, model=PHAGE, lag=lag, explain=False) as opened:
            parts = (bases[at : at + 5000] for at in range(0, len(bases), 5000))
            replies = [*(opened.ask("steps", observations=p) for p in parts), opened.ask("end")]
        assert differences(joined(replies), path) == expected
