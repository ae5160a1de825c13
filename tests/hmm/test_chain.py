import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from trellisd.hmm import HMM


def stationary(transitions):
    return HMM(None, transitions, np.eye(len(transitions))[0]).stationary()


def test_a_periodic_chain_has_one_distribution():
    transitions = [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]
    np.testing.assert_allclose(stationary(transitions), [[0.25, 0.5, 0.25]], rtol=1e-15)


@pytest.mark.parametrize("seed", range(40))
def test_each_closed_class_has_its_distribution(seed):
    random = np.random.default_rng(seed)
    moves = random.random((12, 12)) * (random.random((12, 12)) < 0.1)
    moves[range(12), random.integers(12, size=12)] += seed % 2
    moves += np.diag(moves.sum(axis=1) == 0)
    moves /= moves.sum(axis=1, keepdims=True)
    count, labels = connected_components(moves > 0, connection="strong")
    parts = [labels == label for label in range(count)]
    closed = [part.tolist() for part in parts if not moves[np.ix_(part, ~part)].any()]

    distributions = stationary(moves)
    assert (distributions > 0).tolist() == sorted(closed, reverse=True)
    np.testing.assert_allclose(distributions @ moves, distributions, rtol=1e-13)
    np.testing.assert_allclose(distributions.sum(axis=1), 1, rtol=1e-14)


def test_a_chain_that_all_but_falls_apart_keeps_its_precision():
    np.testing.assert_allclose(stationary([[1, 3e-200], [1e-200, 1]]), [[0.25, 0.75]], rtol=1e-15)


def test_shares_that_span_more_than_float64_do_not_overflow():
    moves = 0.9 * np.eye(500, k=1) + 0.1 * np.eye(500, k=-1)
    moves[0, 0], moves[-1, -1] = 0.1, 0.9
    np.testing.assert_allclose(stationary(moves)[0, -2:], [8 / 81, 8 / 9], rtol=1e-12)
