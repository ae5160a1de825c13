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
from trellisd import DistanceCost, GraphCost, MatrixCost, SwitchCost, decode_path
from trellisd.trellis.transitions import Transition

# (states, steps, target). Sizes between the stated ones get the target of the size below.
STICKY = [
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


def sticky_problem(states: int, steps: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Scores and move probabilities for unit Gaussians two apart, staying put 95% of the time."""
    rng = np.random.default_rng(seed)
    moves = rng.uniform(0.5, 1.5, (states, states)) * (1 - np.eye(states))
    moves = 0.05 * moves / moves.sum(1, keepdims=True) + 0.95 * np.eye(states)
    path = rng.integers(states, size=steps)[np.cumsum(rng.random(steps) < 0.05)]
    readings = 2.0 * path + rng.normal(size=steps)
    return -0.5 * (readings[:, None] - 2.0 * np.arange(states)) ** 2, moves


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
    transition: Transition,
    target: float,
    weight: float = 1,
) -> Row:
    settings = {"transition": transition, "transition_weight": weight}
    others = peers(scores, np.exp(-costs))
    total = decode_path(scores, **settings).total_score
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
        lambda: decode_path(scores, **settings).indices,
        others,
        target,
        per=len(scores),
    )


def structured() -> Iterator[Row]:
    states, rng = 1_024, np.random.default_rng(1)
    scores = sticky_problem(states, 1_000)[0]
    rough = rng.normal(size=scores.shape)
    gaps = np.abs(np.arange(states)[:, None] - np.arange(states)).astype(float)
    yield compare("`switch`", scores, 4.0 * (gaps > 0), SwitchCost(4), 3_000)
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
        yield compare("Sticky", scores, -np.log(moves), MatrixCost(-np.log(moves)), target)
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
