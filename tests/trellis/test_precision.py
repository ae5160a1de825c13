"""Huge numbers never give a wrong path: the answer is right, or it is refused."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import softmax

from trellisd import (
    HMM,
    FixedLagDecoder,
    GraphCost,
    InvalidRequest,
    MatrixCost,
    SwitchCost,
    decode_batch,
    decode_path,
    posterior,
)

STUCK = SwitchCost(None)
MERGING = GraphCost([(0, 0, 0), (1, 1, 0), (2, 2, 0), (1, 3, 0), (2, 3, 0), (3, 3, 0)])
# In each, the best path starts in state 2, and it is better by 5 than the next.
HIDDEN = {
    "a dead end": ([[1e17, 0, 5], [None, 0, 0]], STUCK),
    "a late dead end": ([[1e17, 0, 0], [0, 0, 5], *[[0, 0, 0]] * 300, [None, 0, 0]], STUCK),
    "a lifted mask": ([[0, -1e30, -1e30], [0, 0, 5], [None, 0, 0]], STUCK),
    "the leader falls": ([[1e17, None, 5], [-1e17, None, 0]], STUCK),
    "the others rise": ([[1e17, 0, 5], [0, 1e17 + 64, 1e17 + 64]], STUCK),
    "a slow fall": ([[1e17, 0, 5], *[[-1e15, 0, 0]] * 101], STUCK),
    "behind a new leader": ([[1e17, 0, 5, 1e9], [None, 0, 0, 0], [None, 0, 0, None]], STUCK),
    "paths that merge": ([[1e17, 0, 5, None], [0, None, None, 0], [None, 0, 0, 0]], MERGING),
    "a huge cost": ([[None, 0, 5], [0, None, None]], SwitchCost(1e17)),
}
DECODERS = [
    {},
    {"n_best": 2},
    {"confidence": True},
    {"lag": 400},
    {"lag": 400, "early_commit": True},
    {"lag": 400, "pin_commits": True},
]


def widened(rows, states):
    return [row + [None] * (states - len(row)) for row in rows]


@pytest.mark.parametrize("case", HIDDEN)
@pytest.mark.parametrize("form", ["few states", "many states", "lists"])
def test_a_path_that_rounding_hides_is_refused(case, form):
    rows, transition = HIDDEN[case]
    rows = widened(rows, 70 if form == "many states" else 4)
    if form == "lists":
        rows = [[{"id": j, "score": score} for j, score in enumerate(row)] for row in rows]
    for settings in DECODERS:
        with pytest.raises(InvalidRequest, match="Precision is lost"):
            decode_path(rows, transition=transition, **settings)
    with pytest.raises(InvalidRequest, match="Sequence 1: Precision is lost"):
        decode_batch([rows[:1], rows], transition=transition)
    with pytest.raises(InvalidRequest, match="Precision is lost"):
        posterior(rows, transition=transition, states=range(len(rows[0])))


def test_a_doubt_in_an_earlier_block_is_found():
    rows = np.zeros((20_000, 4))
    rows[0], rows[1, 1:3], rows[-1, 0] = [1e17, 0, 5, -np.inf], -np.inf, -np.inf
    with pytest.raises(InvalidRequest, match="Precision is lost at step 1:"):
        decode_path(rows, transition=MERGING)


def test_a_models_posterior_is_refused_too():
    with pytest.raises(InvalidRequest, match="Precision is lost"):
        posterior(HIDDEN["a dead end"][0], model=HMM(None, np.eye(3), [0.2, 0.3, 0.5]))


@pytest.mark.parametrize("lag", [0, 1, 5])
def test_a_stream_refuses_the_step_at_fault_and_goes_on(lag):
    first = FixedLagDecoder(lag, transition=STUCK)
    first.push([1e17, 0, 5])
    next_index, token = first.checkpoint()
    resumed = FixedLagDecoder(lag, transition=STUCK, checkpoint=token)
    resumed.extend([[1e17, 0, 5]][next_index:])
    for decoder in (first, resumed):
        with pytest.raises(InvalidRequest, match="Precision is lost") as refusal:
            decoder.push([None, 0, 0])
        assert refusal.value.step == 1
        assert (decoder.push([0, 0, 0]).state_ids + decoder.finish().state_ids)[-1] == "0"


@pytest.mark.parametrize(
    ("rows", "transition", "best"),
    [
        ([[1e17, 0, None], [None, 0, 0]], STUCK, [1, 1]),
        ([[1e17, 0, 5e15], [None, 0, 0]], STUCK, [2, 2]),
        ([[1e17, 0, 5], [0, 0, 0]], STUCK, [0, 0]),
        ([[1e17, 0, 5], [None, 0, 1]], SwitchCost(3), [0, 2]),
        ([[1e12, 0, 0], [None, 0, 0]], STUCK, [1, 1]),
        ([[0, None, None], [None, 0, 0]], SwitchCost(1e12), [0, 1]),
    ],
)
def test_a_clear_path_is_answered(rows, transition, best):
    for settings in DECODERS:
        assert decode_path(rows, transition=transition, **settings).indices.tolist() == best


@pytest.mark.parametrize("scale", [1e13, 1e100])
def test_data_that_is_large_throughout_is_answered(scale):
    rng = np.random.default_rng(0)
    scores, costs = rng.normal(size=(2000, 40)), rng.uniform(0, 3, (40, 40))
    for settings in ({}, {"lag": 9}):
        plain = decode_path(scores, transition=MatrixCost(costs), **settings)
        large = decode_path(scores * scale, transition=MatrixCost(costs * scale), **settings)
        assert large.state_ids == plain.state_ids


def test_a_late_huge_score_on_a_lost_path_leaves_the_posterior_exact():
    found = posterior([[-3e17, 0, 0], [1e17, 0, 5]], transition=STUCK)
    np.testing.assert_allclose(found.smoothed, [softmax([-np.inf, 0, 5])] * 2, rtol=1e-12)


def test_every_answer_is_the_best_in_exact_arithmetic():
    rng, answered, refused = np.random.default_rng(0), 0, 0
    for _ in range(400):
        huge = rng.choice([1e14, 1e17, 1e30, 1e200])
        scores = rng.integers(9, size=(4, 3)) + huge * rng.choice([-1, *[0] * 7, 1], (4, 3))
        costs = np.where(rng.random((3, 3)) < 0.7, rng.choice([np.inf, huge]), 1.0)
        np.fill_diagonal(costs, 0)

        def total(path, scores=scores, costs=costs):
            terms = [*scores[range(4), path], *-costs[path[:-1], path[1:]]]
            return sum(map(Fraction, terms)) if np.isfinite(terms).all() else -np.inf

        best = max(map(total, itertools.product(range(3), repeat=4)))
        for settings in ({}, {"lag": 3}, {"lag": 3, "early_commit": True}):
            try:
                path = decode_path(scores, transition=MatrixCost(costs), **settings).indices
            except InvalidRequest:
                refused += 1
            else:
                answered += 1
                assert total(path) == best, (scores, costs, settings)
    assert answered > 2 * refused > 0
