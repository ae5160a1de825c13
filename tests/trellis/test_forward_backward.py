import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from trellisd.compiled import Floats, OutInts, Random, kernel
from trellisd.trellis.forward_backward import Workspace, draw_path, filter_states, filtered, smooth

SHAPES = ["dense", "triangle", "left to right", "cycle", "scattered", "nearly stuck"]


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def random_chain(random, shape, states, matrices=1):
    moves, stay = random.uniform(0.1, 1, (matrices, states, states)), np.eye(states)
    moves *= {
        "dense": 1,
        "triangle": np.tri(states).T,
        "left to right": stay + np.eye(states, k=1),
        "cycle": np.roll(stay, 1, axis=1),
        "scattered": stay + (random.random(moves.shape) < 1.5 / states),
        "nearly stuck": stay + 10.0 ** -random.uniform(50, 320, moves.shape),
    }[shape]
    initial = random.dirichlet(np.ones(states)) if shape in ("dense", "cycle") else stay[0]
    return initial, moves / moves.sum(axis=2, keepdims=True)


def workspace(stack, scores, lengths, index):
    bounds = np.cumsum([0, *lengths])
    index = index if len(stack) > 1 else ()
    return Workspace(
        scores.shape[1], bounds, scores=scores, matrices=len(stack), matrix_index=index
    )


def run(initial, stack, scores, lengths, index=()):
    work = workspace(stack, scores, lengths, index)
    for _ in range(2):  # a pass leaves nothing behind for the next
        total = filter_states(work, initial, stack.ravel())
        smooth(work, stack.ravel())
    assert (work.impossible_step, work.log_likelihood) == (-1, total)
    counts = work.transition_counts.reshape(stack.shape)
    return total, filtered(work), work.responsibilities.reshape(scores.shape), counts


def textbook(initial, stack, scores, index):
    """The recursions, wholly in logs."""
    moves, alpha, beta = log(stack)[index], scores.copy(), np.zeros_like(scores)
    alpha[0] += log(initial)
    for t in range(1, len(scores)):
        alpha[t] += logsumexp(alpha[t - 1][:, None] + moves[t], axis=0)
        beta[-1 - t] = logsumexp(moves[-t] + scores[-t] + beta[-t], axis=1)
    total, counts = logsumexp(alpha[-1]), np.zeros_like(stack)
    pairs = alpha[:-1, :, None] + moves[1:] + (scores + beta)[1:, None, :]
    np.add.at(counts, index[1:], np.exp(pairs - total))
    return total, softmax(alpha, 1), softmax(alpha + beta, 1), counts


def all_paths(initial, stack, scores, index):
    """Every path, and the log of its joint probability with the readings."""
    steps, states = scores.shape
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    moves = log(stack)[index[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, log(initial)[paths[:, 0]] + moves + scores[range(steps), paths].sum(axis=1)


@pytest.mark.parametrize("states", [1, 2, 3, 4, 5, 8, 9, 21, 50])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("spread", "matrices"), [(1, 1), (60, 1), (900, 1), (1, 3), (900, 3)])
def test_agrees_with_recursions_in_logs(states, shape, spread, matrices):
    random = np.random.default_rng(states)
    initial, stack = random_chain(random, shape, states, matrices)
    lengths = [40, 1, 9]
    scores, index = random.normal(0, spread, (50, states)), random.integers(matrices, size=50)
    pieces = (np.split(whole, np.cumsum(lengths)[:-1]) for whole in (scores, index))
    parts = [textbook(initial, stack, *piece) for piece in zip(*pieces, strict=True)]
    totals, alphas, smoothed, counts = zip(*parts, strict=True)
    expected = sum(totals), np.vstack(alphas), np.vstack(smoothed), sum(counts)
    for ours, theirs in zip(run(initial, stack, scores, lengths, index), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(("states", "steps"), [(2, 7), (3, 6), (6, 4), (9, 4), (26, 3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_matrix_for_each_step_agrees_with_enumeration(states, steps, shape):
    random = np.random.default_rng(steps)
    initial, stack = random_chain(random, shape, states, steps)
    scores, index = random.normal(0, 3, (steps, states)), random.permutation(steps)
    paths, joint = all_paths(initial, stack, scores, index)
    shares, smoothed, counts = softmax(joint)[:, None], np.zeros_like(scores), np.zeros_like(stack)
    np.add.at(smoothed, (np.arange(steps), paths), shares)
    np.add.at(counts, (index[1:], paths[:, :-1], paths[:, 1:]), shares)
    total, _, *found = run(initial, stack, scores, [steps], index)
    assert total == pytest.approx(logsumexp(joint), rel=1e-12)
    for ours, theirs in zip(found, (smoothed, counts), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


def test_a_state_returns_from_far_below_underflow():
    scores = np.array([[0, -5.0]] * 1000 + [[-5.0, 0]] * 1000)
    total, alpha, smoothed, _ = run(np.array([0.25, 0.75]), np.eye(2)[None], scores, [2000])
    assert total == pytest.approx(-5000, rel=1e-12)
    assert alpha[999, 1] == 0
    np.testing.assert_allclose(smoothed, [[0.25, 0.75]] * 2000, rtol=1e-9)


def test_an_unreachable_state_does_not_drown_the_others():
    scores = np.array([[-1e200, -1e200, 0]] * 3)
    total, _, smoothed, _ = run(np.array([0.3, 0.7, 0]), np.eye(3)[None], scores, [3])
    assert total == pytest.approx(-3e200)
    np.testing.assert_allclose(smoothed, [[0.3, 0.7, 0]] * 3, rtol=1e-12)


@pytest.mark.parametrize(
    ("transitions", "row"),
    [([1.0, 0, 0, 1], [-np.inf, 0]), ([1.0, 0, 0, 1], [-np.inf] * 2), ([0.5] * 4, [-np.inf] * 2)],
)
@pytest.mark.parametrize("step", [0, 2, 5])
def test_names_the_first_step_that_no_path_reaches(transitions, row, step):
    scores = np.zeros((6, 2))
    scores[step] = row
    work = Workspace(2, [0, 4, 6], scores=scores)
    assert filter_states(work, np.array([1.0, 0]), np.array(transitions)) == -np.inf
    assert work.impossible_step == step


@kernel
def filter_and_draw(work: Workspace, initial: Floats, stack: Floats, random: Random, path: OutInts):
    filter_states(work, initial, stack)
    draw_path(work, stack, random, path)


@pytest.mark.parametrize("matrices", [1, 3])
@pytest.mark.parametrize(("shape", "penalty"), [("dense", 0), ("triangle", 0), ("triangle", 2000)])
def test_paths_drawn_in_compiled_code_follow_the_posterior(shape, penalty, matrices):
    random, draws = np.random.default_rng(1), 40_000
    _, stack = random_chain(random, shape, 3, matrices)
    initial, scores = np.array([0.5, 0.5, 0]), random.normal(size=(4, 3))
    scores[1, :2] -= penalty  # the paths that win in the end pass far below underflow
    scores[3, 2] -= penalty
    index = np.array([0, 2, 0, 1]) % matrices
    expected = softmax(all_paths(initial, stack, scores, index)[1])

    work = workspace(stack, np.tile(scores, (draws, 1)), [4] * draws, np.tile(index, draws))
    drawn = np.empty(4 * draws, np.int32)
    filter_and_draw(work, initial, stack.ravel(), random, drawn)
    shares = np.bincount(drawn.reshape(-1, 4) @ [27, 9, 3, 1], minlength=81) / draws
    np.testing.assert_allclose(shares, expected, atol=0.01)
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("index", [[0, 1], [0, 1, 2], [0, -1, 1]])
def test_an_index_that_misses_the_stack_is_refused(index):
    with pytest.raises(ValueError, match="from 0 to 1 for each step"):
        Workspace(2, [0, 3], matrices=2, matrix_index=index)
