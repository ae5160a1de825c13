"""Whole passes: counting along a path, EM iterations and Gibbs sweeps."""

import math

import numpy as np

from trellisd.compiled import Matrix, OutFloats, OutMatrix, Random, inline, kernel, routine
from trellisd.hmm.categorical import categorical_table, score_categorical
from trellisd.hmm.forward_backward import forward_filter, sample_backward, smooth_backward
from trellisd.hmm.mixture import mix_components
from trellisd.hmm.normal import (
    diagonal_table,
    full_table,
    regression_table,
    score_diagonal,
    score_full,
    score_regression,
)
from trellisd.hmm.poisson import poisson_table, score_poisson
from trellisd.learning.kernels.counts import (
    count_moves,
    draw_transitions,
    tally,
    update_rates,
    update_rows,
    weighted_logs,
)
from trellisd.learning.kernels.moments import gather_moments
from trellisd.learning.kernels.regression import update_regressions
from trellisd.learning.kernels.structs import (
    CATEGORICAL,
    CHAIN,
    DIAGONAL,
    NORMAL,
    POISSON,
    Problem,
    Run,
    Scratch,
)

COUNT, MAXIMISE, SAMPLE = range(3)


@kernel(allocates=True)
def run_passes(
    problem: Problem,
    run: Run,
    scratch: Scratch,
    mode: int,
    passes: int,
    random: Random,
) -> int:
    """Improve or redraw `run`. Returns a step that it finds impossible, or -1.

    COUNT follows `scratch.path` and `scratch.members`. MAXIMISE stops early once converged.
    """
    states, bounds = problem.states, problem.bounds
    transitions = run.transitions.reshape((states, states))
    shape = (len(scratch.scores) // states, states)
    scores, filtered = scratch.scores.reshape(shape), scratch.filtered.reshape(shape)
    weights, moves = scratch.weights.reshape(shape), scratch.moves.reshape((states, states))
    hidden = mode == MAXIMISE or (mode == SAMPLE and not problem.known)
    mixed = mode != COUNT and problem.components > 1
    for _ in range(passes):
        _clear(scratch)
        if hidden or mixed:
            _score(problem, run, scratch, scores)
        if hidden:
            log_likelihood, step = forward_filter(
                run.initial, transitions, scores, bounds, filtered, weights
            )
            if step >= 0:
                return step
            if mode == SAMPLE:
                sample_backward(
                    transitions, scores, bounds, filtered, weights, random, scratch.path
                )
            else:
                smooth_backward(transitions, scores, bounds, filtered, weights, moves)
                _note_objective(run, log_likelihood + _log_prior(problem, run), problem.tolerance)
        if mixed:
            _share_out(problem, run, scratch, random, mode == SAMPLE)
        _update(problem, run, scratch, mode, random)
        if mode == SAMPLE:
            _keep(run)
        elif mode == MAXIMISE and run.converged:
            break
    return -1


@inline
def _zero(array: OutFloats) -> None:
    for at in range(len(array)):
        array[at] = 0.0


@routine
def _clear(scratch: Scratch) -> None:
    _zero(scratch.starts)
    _zero(scratch.moves)
    _zero(scratch.tallies)
    _zero(scratch.exposure)
    _zero(scratch.moments)


@routine(allocates=True)
def _score(problem: Problem, run: Run, scratch: Scratch, scores: OutMatrix) -> None:
    """Score the readings, and rule out what the labels do."""
    steps, states = scores.shape
    readings = problem.readings.reshape((steps, problem.width))
    rows = run.rows.reshape((states, len(run.rows) // states))
    if problem.family == CHAIN:
        _zero(scratch.scores)
    elif problem.family == CATEGORICAL:
        score_categorical(categorical_table(rows), readings, scores)
    elif problem.family == POISSON:
        score_poisson(poisson_table(rows), readings, scores)
    elif problem.components == 1:
        _score_normal(problem, run, readings, scores)
    else:
        parts = scratch.parts.reshape((steps, len(run.usage)))
        _score_normal(problem, run, readings, parts)
        log_weights = np.empty(rows.shape)
        for state in range(states):
            for m in range(problem.components):
                log_weights[state, m] = math.log(rows[state, m])
        mix_components(log_weights, parts, scores)
    for t in range(len(problem.labels)):
        if problem.labels[t] >= 0:
            for state in range(states):
                if state != problem.labels[t]:
                    scores[t, state] = -np.inf


@routine(allocates=True)
def _score_normal(problem: Problem, run: Run, readings: Matrix, scores: OutMatrix) -> None:
    count, width, order = len(run.usage), problem.width, problem.order
    means = run.means.reshape((count, width))
    covariances = run.covariances.reshape((count, width, width))
    if order:
        slopes = run.slopes.reshape((count, width, order * width))
        score_regression(regression_table(slopes, means, covariances), order, readings, scores)
        # The sequence before is no history.
        for first in problem.bounds[:-1]:
            for t in range(first, min(first + order, len(scores))):
                _zero(scores[t])
    elif problem.covariance >= DIAGONAL or width == 1:
        variances = np.empty((count, width))
        for component in range(count):
            for i in range(width):
                variances[component, i] = covariances[component, i, i]
        score_diagonal(diagonal_table(means, variances), readings, scores)
    else:
        score_full(full_table(means, covariances), readings, scores)


@routine
def _share_out(problem: Problem, run: Run, scratch: Scratch, random: Random, draw: bool) -> None:
    """Draw each step's mixture component, or turn `scratch.parts` into their probabilities."""
    states, size, parts = problem.states, problem.components, scratch.parts
    for t in range(len(scratch.path)):
        first, last = (scratch.path[t], scratch.path[t] + 1) if draw else (0, states)
        for state in range(first, last):
            at = t * states + state
            weight = 1.0 if draw else scratch.weights[at]
            left = random.random() if draw else 0.0
            for m in range(size):
                share = weight * run.rows[state * size + m]
                if share > 0:
                    share *= math.exp(min(parts[at * size + m] - scratch.scores[at], 700.0))
                    if draw and left >= 0:
                        scratch.members[t] = state * size + m
                    left -= share
                parts[at * size + m] = share


@routine(allocates=True)
def _update(problem: Problem, run: Run, scratch: Scratch, mode: int, random: Random) -> None:
    """Gather the statistics of the states just weighed or drawn, and set the parameters."""
    states, soft, draw = problem.states, mode == MAXIMISE, mode == SAMPLE
    if soft:
        for first in problem.bounds[:-1]:
            for state in range(states):
                scratch.starts[state] += scratch.weights[first * states + state]
    else:
        count_moves(problem, scratch)
    if draw:
        draw_transitions(problem, run, scratch, random)
    else:
        update_rows(run.initial, scratch.starts, problem.initial_prior, 1, random, draw)
        update_rows(run.transitions, scratch.moves, problem.transitions_prior, states, random, draw)

    if problem.family == NORMAL:
        weights = scratch.parts if problem.components > 1 else scratch.weights
        gather_moments(problem, run, scratch, weights[: len(weights) * soft], random, draw)
        update_regressions(problem, run, scratch, random, draw)
        if problem.components > 1:
            update_rows(run.rows, run.usage, problem.rows_prior, states, random, draw)
    elif problem.family != CHAIN:
        tally(problem, scratch, soft)
        if problem.family == POISSON:
            update_rates(problem, run, scratch, random, draw)
        else:
            update_rows(run.rows, scratch.tallies, problem.rows_prior, states, random, draw)


@routine
def _keep(run: Run) -> None:
    run.iterations += 1
    if run.iterations % run.thinning == 0:
        first = (run.iterations // run.thinning - 1) * len(run.values)
        for at in range(len(run.values)):
            run.kept[first + at] = run.values[at]


@routine
def _log_prior(problem: Problem, run: Run) -> float:
    """What the pseudo-counts add to the log-likelihood, to make what EM maximises."""
    total = weighted_logs(problem.initial_prior, run.initial)
    total += weighted_logs(problem.transitions_prior, run.transitions)
    total += weighted_logs(problem.rows_prior, run.rows)
    for at in range(len(problem.exposure_prior)):
        total -= problem.exposure_prior[at] * run.rows[at]
    return total


@routine
def _note_objective(run: Run, objective: float, tolerance: float) -> None:
    """A small gain is not enough: on a plateau, the gains still to come add up to far more."""
    gain = abs(objective - run.objective) if run.iterations else np.inf
    to_come = gain / (1 - gain / run.gain) if gain < run.gain else np.inf
    settled = max(to_come, run.gain) < tolerance or gain <= 1e-14 * abs(objective)
    run.converged = settled and tolerance > 0
    run.objective, run.gain = objective, gain
    run.iterations += 1
