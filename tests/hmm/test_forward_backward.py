import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from trellisd.hmm.forward_backward import forward_filter, sample_backward, smooth_backward


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def in_logs(initial, transitions, scores):
    """The textbook recursions, wholly in logs."""
    moves, alpha, beta = log(transitions), scores.copy(), np.zeros_like(scores)
    alpha[0] += log(initial)
    for t in range(1, len(scores)):
        alpha[t] += logsumexp(alpha[t - 1][:, None] + moves, axis=0)
        beta[-1 - t] = logsumexp(moves + scores[-t] + beta[-t], axis=1)
    total = logsumexp(alpha[-1])
    pairs = alpha[:-1, :, None] + moves + (scores + beta)[1:, None, :]
    return total, softmax(alpha, 1), softmax(alpha + beta, 1), np.exp(pairs - total).sum(axis=0)


def forward(initial, transitions, scores, bounds):
    filtered, predicted = np.empty_like(scores), np.empty_like(scores)
    return (
        *forward_filter(initial, transitions, scores, bounds, filtered, predicted),
        filtered,
        predicted,
    )


def run(initial, transitions, scores, lengths):
    bounds, counts = np.cumsum([0, *lengths]), np.zeros_like(transitions)
    total, step, filtered, smoothed = forward(initial, transitions, scores, bounds)
    assert step == -1
    smooth_backward(transitions, scores, bounds, filtered, smoothed, counts)
    return total, filtered, smoothed, counts


def random_chain(random, shape, states):
    moves, stay = random.uniform(0.1, 1, (states, states)), np.eye(states)
    moves *= {
        "dense": 1,
        "triangle": np.tri(states).T,
        "left to right": stay + np.eye(states, k=1),
        "cycle": np.roll(stay, 1, axis=1),
        "scattered": stay + (random.random(moves.shape) < 1.5 / states),
        "faint": stay + 10.0 ** -random.uniform(50, 320, moves.shape),
    }[shape]
    initial = random.dirichlet(np.ones(states)) if shape in ("dense", "cycle") else stay[0]
    return initial, moves / moves.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("states", [1, 2, 3, 8, 9, 21, 50])
@pytest.mark.parametrize(
    "shape", ["dense", "triangle", "left to right", "cycle", "scattered", "faint"]
)
@pytest.mark.parametrize("spread", [1, 60, 900])
def test_agrees_with_recursions_in_logs(states, shape, spread):
    random = np.random.default_rng(states)
    initial, transitions = random_chain(random, shape, states)
    lengths = [70, 1, 9]
    scores = random.normal(0, spread, (sum(lengths), states))
    parts = [in_logs(initial, transitions, s) for s in np.split(scores, np.cumsum(lengths)[:-1])]
    totals, filtered, smoothed, counts = zip(*parts, strict=True)
    expected = sum(totals), np.vstack(filtered), np.vstack(smoothed), sum(counts)
    for ours, theirs in zip(run(initial, transitions, scores, lengths), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


def test_a_state_returns_from_far_below_underflow():
    scores = np.array([[0, -5.0]] * 1000 + [[-5.0, 0]] * 1000)
    total, filtered, smoothed, _ = run(np.array([0.25, 0.75]), np.eye(2), scores, [2000])
    assert total == pytest.approx(-5000, rel=1e-12)
    assert filtered[999, 1] == 0
    np.testing.assert_allclose(smoothed, [[0.25, 0.75]] * 2000, rtol=1e-9)


def test_an_unreachable_state_does_not_drown_the_others():
    scores = np.array([[-1e200, -1e200, 0]] * 3)
    total, _, smoothed, _ = run(np.array([0.3, 0.7, 0]), np.eye(3), scores, [3])
    assert total == pytest.approx(-3e200)
    np.testing.assert_allclose(smoothed, [[0.3, 0.7, 0]] * 3, rtol=1e-12)


@pytest.mark.parametrize("row", [[-np.inf, 0], [-np.inf, -np.inf]])
@pytest.mark.parametrize("step", [0, 2])
def test_names_the_first_step_that_no_path_reaches(row, step):
    scores = np.zeros((4, 2))
    scores[step] = row
    result = forward(np.array([1.0, 0]), np.eye(2), scores, np.array([0, 4]))
    assert result[:2] == (-np.inf, step)


@pytest.mark.parametrize("penalty", [0, 2000])
def test_drawn_paths_follow_the_posterior(penalty):
    random, draws = np.random.default_rng(1), 40_000
    _, transitions = random_chain(random, "triangle", 3)
    initial, scores = np.array([0.5, 0.5, 0]), random.normal(size=(4, 3))
    scores[1, :2] -= penalty  # the paths that win in the end pass far below underflow
    scores[3, 2] -= penalty
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    moves = log(transitions)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    expected = softmax(log(initial)[paths[:, 0]] + moves + scores[range(4), paths].sum(axis=1))

    stacked, bounds = np.tile(scores, (draws, 1)), np.arange(draws + 1) * 4
    _, _, filtered, predicted = forward(initial, transitions, stacked, bounds)
    drawn = np.empty(len(stacked), np.int32)
    sample_backward(transitions, stacked, bounds, filtered, predicted, random, drawn)
    shares = np.bincount(drawn.reshape(-1, 4) @ [27, 9, 3, 1], minlength=81) / draws
    np.testing.assert_allclose(shares, expected, atol=0.01)
    assert not shares[expected == 0].any()
