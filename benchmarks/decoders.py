"""The full path from scores, beside hmmlearn's bare C++ kernel, librosa's and dynamax's."""

import time
import tracemalloc
from collections.abc import Callable, Iterator

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_mode
from hmmlearn import _hmmc
from librosa.sequence import _viterbi

from benchmarks.measure import Row, best_times, duration, race
from trellisd import DistanceCost, GraphCost, MatrixCost, Path, SwitchCost, decode_path
from trellisd.trellis.transitions import Transition

# (states, steps, target)
STICKY = [
    (3, 200_000, 3),
    (7, 100_000, 4),
    (18, 50_000, 5),
    (70, 10_000, 15),
    (250, 2_000, 100),
    (1_000, 1_000, 200),
]
# Sizes between the stated ones get the target of the size below.
PREPARED = [
    *[(states, steps, 2) for states in (2, 3, 5, 8) for steps in (1_000, 200_000)],
    (11, 50_000, 2),
    (16, 1_000, 3),
    (16, 50_000, 3),
    (23, 20_000, 3),
    (64, 1_000, 15),
    (64, 10_000, 15),
    (100, 5_000, 15),
    (256, 1_000, 120),
    (300, 1_000, 120),
    (1_024, 1_000, 600),
]
UNPRUNABLE = [(64, 5_000, 8), (71, 3_000, 8), (100, 2_000, 8), (256, 1_000, 20), (1_024, 300, 40)]


def sticky_readings(
    states: int, steps: int, apart: float = 1, leave: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """Readings of unit Gaussians, and moves of which a share `leave` is spread at random."""
    rng = np.random.default_rng(0)
    moves = rng.random((states, states))
    moves = leave * moves / moves.sum(1, keepdims=True) + (1 - leave) * np.eye(states)
    path = rng.integers(states, size=steps + 1)[np.cumsum(rng.random(steps) < leave)]
    return apart * path + rng.normal(size=steps), moves


def sticky_problem(
    states: int, steps: int, apart: float = 1, leave: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """The scores of `sticky_readings`, and their moves."""
    readings, moves = sticky_readings(states, steps, apart, leave)
    return -0.5 * (readings[:, None] - apart * np.arange(states)) ** 2, moves


def peers(scores: np.ndarray, moves: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    """Each peer's kernel on input prepared beforehand, giving a path."""
    start = np.ones(len(moves))
    with np.errstate(divide="ignore"):
        log_moves = np.asfortranarray(np.log(moves))
    threshold = -np.inf if moves.all() else -1e300  # librosa can skip the moves that are ruled out
    on_device = [jax.numpy.asarray(array) for array in (start, moves, scores)]
    compiled = jax.jit(hmm_posterior_mode)
    return {
        "hmmlearn": lambda: _hmmc.viterbi(start, moves, scores)[1],
        "librosa": lambda: _viterbi(scores, log_moves, np.log(start), threshold)[0],
        "dynamax": lambda: compiled(*on_device).block_until_ready(),
    }


def compare(
    work: str,
    scores: np.ndarray,
    costs: np.ndarray,
    transition: Transition | None,
    target: float | None,
    weight: float = 1,
    only: str = "",
) -> Row:
    """Without a `transition`, each call makes its own `MatrixCost`. `only` names a single peer."""

    def ours() -> Path:
        made = transition or MatrixCost(costs)
        return decode_path(scores, transition=made, transition_weight=weight)

    others, total = peers(scores, np.exp(-costs)), ours().total_score
    others = {only: others[only]} if only else others
    times = {}
    for name, peer in others.items():
        started = time.perf_counter()
        path = np.asarray(peer()).astype(int)
        times[name] = time.perf_counter() - started
        theirs = scores[np.arange(len(path)), path].sum() - costs[path[:-1], path[1:]].sum()
        assert np.isclose(theirs, total, rtol=1e-9), f"{work}: {name} finds another best path"
    if min(times.values()) > 0.5:  # long enough to dwarf compiling; spare the slower peers a rerun
        others = {name: peer for name, peer in others.items() if times[name] == min(times.values())}
    return race(
        f"{work}, {scores.shape[1]:,} states x {len(scores):,} steps, per step",
        lambda: ours().indices,
        others,
        target,
        per=len(scores),
    )


def structured() -> Iterator[Row]:
    states, rng = 1_000, np.random.default_rng(1)
    scores = sticky_problem(states, 1_000)[0]
    rough = rng.normal(size=scores.shape)
    gaps = np.abs(np.arange(states)[:, None] - np.arange(states)).astype(float)
    for only, target in ("hmmlearn", 1_500), ("", None):
        yield compare("`switch`", scores, 4.0 * (gaps > 0), SwitchCost(4), target, only=only)
    # The weights are low enough that the peers' probabilities do not underflow.
    for metric, weight, costs in (("absolute", 0.5, gaps), ("squared", 0.0005, gaps**2)):
        work, transition = f"`{metric}` distance", DistanceCost(metric)
        yield compare(work, scores, weight * costs, transition, 500, weight)
        yield compare(f"{work}, random scores", rough, weight * costs, transition, 500, weight)
    costs = np.full((states, states), np.inf)
    for state in range(states):
        costs[state, [state, *rng.choice(states, 4, replace=False)]] = rng.uniform(0, 3, 5)
    edges = [(a, b, costs[a, b]) for a, b in np.argwhere(costs < np.inf)]
    yield compare("`graph`, 5 edges a state", rough, costs, GraphCost(edges), 500)


def rows() -> Iterator[Row]:
    for states, steps, target in STICKY:
        scores, moves = sticky_problem(states, steps)
        yield compare("Sticky", scores, -np.log(moves), None, target, only="hmmlearn")
        yield compare("Sticky", scores, -np.log(moves), None, None)
    for states in 3, 18:
        scores, moves = sticky_problem(states, 1_000)
        yield compare("Short and sticky", scores, -np.log(moves), None, None)
    for states, steps, target in PREPARED:
        scores, moves = sticky_problem(states, steps, apart=2, leave=0.05)
        yield compare("Prepared", scores, -np.log(moves), MatrixCost(-np.log(moves)), target)
    for states, steps, target in UNPRUNABLE:
        rng = np.random.default_rng(states)
        scores, costs = rng.normal(0, 0.1, (steps, states)), rng.uniform(0, 10, (states, states))
        yield compare("No state to prune", scores, costs, MatrixCost(costs), target)
    for states, steps, target in UNPRUNABLE:
        # Scores fall away from the best state as costs rise, so no bound rules a source out.
        rng = np.random.default_rng(states)
        scores, places = rng.normal(0, 0.1, (steps, states)), rng.uniform(0, 3, (states, 2))
        costs = np.linalg.norm(places[:, None] - places, axis=2)
        yield compare("No move to prune", scores, costs, MatrixCost(costs), target)
    yield from structured()

    scores, moves = sticky_problem(8, 200_000)
    transition = MatrixCost(-np.log(moves))
    long, short = best_times(
        lambda: decode_path(scores, transition=transition, lag=1_024),
        lambda: decode_path(scores, transition=transition, lag=8),
    )
    beside = f"lag 8, {duration(short / len(scores))}"
    work = "Fixed lag 1,024, 8 states, per step"
    yield Row(work, duration(long / len(scores)), beside, long / short, 1.4, at_most=True)

    scores = np.tile(scores, (50, 1))
    tracemalloc.start()
    decode_path(scores, transition=transition)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    work, beside = "Extra memory, 10 million x 8 scores", f"the input, {scores.nbytes >> 20} MiB"
    yield Row(work, f"{peak >> 20} MiB", beside, peak / scores.nbytes, 0.25, at_most=True)
