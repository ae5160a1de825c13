"""The short cuts of `confidence`, against summing every move in logarithms."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from trellisd import Candidate, DistanceCost, FixedLagDecoder, MatrixCost, decode_path

INF = math.inf


def smoothed(scores, costs):
    """`costs[t]` leads into step `t`."""
    forward, backward = [scores[0]], [np.zeros_like(scores[-1])]
    for t in range(1, len(scores)):
        row = logsumexp(forward[-1][:, None] - costs[t], 0) + scores[t]
        forward.append(row - row.max())
        row = logsumexp(backward[-1] + scores[-t] - costs[-t], 1)
        backward.append(row - row.max())
    return [softmax(a + b) for a, b in zip(forward, reversed(backward), strict=True)]


def along(path, shares):
    return [row[j] for row, j in zip(shares, path.indices, strict=True)]


def few_states(states, moves, evidence, steps=150):
    rng = np.random.default_rng(states)
    ranks, costs = np.arange(states), rng.uniform(0, 5, (states, states))
    if moves == "band":
        costs[abs(ranks[:, None] - ranks) > 1] = INF
    elif moves == "dear":  # so that sums come near underflow, and go past it
        costs[~np.eye(states, dtype=bool)] *= 80
    scores = rng.normal(0, 0.2 if evidence == "weak" else 2, (steps, states))
    if evidence == "wild":
        scores[rng.random(steps) < 0.1] *= 300
        scores[:, 1:][rng.random((steps, states - 1)) < 0.1] = -INF
        scores[steps // 2] += 3e6
    return scores, costs


@pytest.mark.parametrize("states", [1, 2, 3, 4, 5, 8, 9, 16, 17])
@pytest.mark.parametrize("moves", ["dense", "band", "dear"])
@pytest.mark.parametrize("evidence", ["weak", "strong", "wild"])
def test_few_states(states, moves, evidence):
    scores, costs = few_states(states, moves, evidence)
    settings = {"transition": MatrixCost(costs), "confidence": True}
    path = decode_path(scores, **settings)
    expected = along(path, smoothed(scores, [costs] * len(scores)))
    np.testing.assert_allclose(path.confidences, expected, 1e-7)

    lag, whole = 60, decode_path(scores, lag=60, **settings)
    for t in (0, 41, 89):
        seen = decode_path(scores[: t + lag + 1], **settings).steps[t]
        assert whole.steps[t].state_id != seen.state_id or whole.confidences[t] == seen.confidence
    stream = FixedLagDecoder(lag, **settings)
    pushed = [record for row in scores[:100] for record in stream.push(row).steps]
    at, token = stream.checkpoint()
    resumed = FixedLagDecoder(lag, checkpoint=token, **settings)
    assert pushed + resumed.extend(scores[at:]).steps + resumed.finish().steps == whole.steps


def some_line(seed):
    rng = np.random.default_rng(seed)
    places = [rng.integers(0, 40, 140).astype(float), rng.normal(1e6, 30, 140)][seed % 2]
    cap, jump = rng.choice([None, 0, 3, 20]), rng.choice([None, None, 3, 12])
    weight, gaps = rng.choice([0, 0.02, 1, 50]), np.abs(places[:, None] - places)
    costs = weight * np.minimum(gaps, INF if cap is None else cap)
    costs[gaps > (jump or INF)] = INF
    scores = rng.normal(0, rng.choice([0.3, 3, 500]), (7, len(places)))
    scores[:, 1:][rng.random((7, len(places) - 1)) < rng.choice([0, 0.5])] = -INF
    settings = {"transition": DistanceCost("absolute", cap, jump), "transition_weight": weight}
    return rng, places, costs, scores, settings


@pytest.mark.parametrize("duration", [1, 3])
def test_a_long_line_gives_what_its_table_does(duration):
    for _, places, costs, scores, settings in map(some_line, range(60)):
        states = [{"id": n, "value": place} for n, place in enumerate(places)]
        both = {"confidence": True, "min_duration": duration}
        found = decode_path(scores, states=states, **settings, **both)
        expected = decode_path(scores, transition=MatrixCost(costs), **both)
        same = found.indices == expected.indices  # rounding may break a tie another way
        np.testing.assert_allclose(found.confidences[same], expected.confidences[same], 1e-8)
        assert same.mean() > 0.5


def test_a_long_line_of_changing_candidates():
    for rng, places, costs, scores, settings in map(some_line, range(60)):
        kept = [[0, *1 + rng.permutation(len(places) - 1)[: rng.integers(90)]] for _ in scores]
        rows = [row[some] for row, some in zip(scores, kept, strict=True)]
        steps = [
            [Candidate(int(j), score, places[j]) for j, score in zip(some, row, strict=True)]
            for row, some in zip(rows, kept, strict=True)
        ]
        tables = [costs[np.ix_(kept[t - 1], kept[t])] for t in range(len(kept))]
        path = decode_path(steps, confidence=True, **settings)
        np.testing.assert_allclose(path.confidences, along(path, smoothed(rows, tables)), 1e-8)
