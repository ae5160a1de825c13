"""Whole passes: counting along a path, EM iterations and Gibbs sweeps."""

import math

import numpy as np

from trellisd.compiled import Random, kernel, routine
from trellisd.hmm.forward_backward import forward_filter, sample_backward, smooth_backward
from trellisd.learning.kernels.counts import (
    clear,
    copy,
    count_moves,
    draw_transitions,
    tally,
    update_rates,
    update_rows,
    weighted_logs,
)
from trellisd.learning.kernels.few_states import draw_few, filter_few, smooth_few
from trellisd.learning.kernels.jumps import log_weight, propose, put_in_order
from trellisd.learning.kernels.moments import gather_moments
from trellisd.learning.kernels.regression import update_regressions
from trellisd.learning.kernels.scoring import score
from trellisd.learning.kernels.structs import (
    CHAIN,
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

    COUNT follows `scratch.path` and `scratch.picks`. MAXIMISE stops early once converged.
    """
    states, bounds = problem.states, problem.bounds
    transitions = run.transitions.reshape((states, states))
    shape = (len(scratch.scores) // states, states)
    scores, filtered = scratch.scores.reshape(shape), scratch.filtered.reshape(shape)
    weights, moves = scratch.weights.reshape(shape), scratch.moves.reshape((states, states))
    draw = mode == SAMPLE
    hidden = mode == MAXIMISE or (draw and not problem.known)
    mixed = mode != COUNT and problem.components > 1
    for _ in range(passes):
        _clear_statistics(scratch)
        if hidden:
            if draw and len(problem.jump_axes):
                _jump(problem, run, scratch, random)
            else:
                _filter(problem, run, scratch)
            if scratch.impossible >= 0:
                return scratch.impossible
            if draw and scratch.few:
                draw_few(problem, scratch, random)
            elif draw:
                sample_backward(
                    transitions, scores, bounds, filtered, weights, random, scratch.path
                )
            elif scratch.few:
                smooth_few(problem, scratch)
            else:
                smooth_backward(transitions, scores, bounds, filtered, weights, moves)
        elif mixed:
            score(problem, run, scratch, scores)
        if mode == MAXIMISE:
            objective = scratch.log_likelihood + _log_prior(problem, run)
            _note_objective(run, objective, problem.tolerance)
        if mixed:
            _share_out(problem, run, scratch, random, draw)
        _update(problem, run, scratch, mode, random)
        if draw:
            _keep(run)
        elif mode == MAXIMISE and run.converged:
            break
    return -1


@routine(allocates=True)
def _filter(problem: Problem, run: Run, scratch: Scratch) -> None:
    states = problem.states
    shape = (len(scratch.scores) // states, states)
    scores = scratch.scores.reshape(shape)
    score(problem, run, scratch, scores)
    scratch.log_likelihood, scratch.impossible = filter_few(problem, run, scratch), -1
    scratch.few = not math.isnan(scratch.log_likelihood)
    if not scratch.few:
        transitions = run.transitions.reshape((states, states))
        filtered, predicted = scratch.filtered.reshape(shape), scratch.weights.reshape(shape)
        scratch.log_likelihood, scratch.impossible = forward_filter(
            run.initial, transitions, scores, problem.bounds, filtered, predicted
        )


@routine(allocates=True)
def _jump(problem: Problem, run: Run, scratch: Scratch, random: Random) -> None:
    """Propose a jump, and leave the filter of whichever parameters win."""
    before, after = np.empty(len(run.values)), np.empty(len(run.values))
    put_in_order(problem, run.values)
    copy(run.values, before)
    odds = -np.inf
    if propose(problem, run, random, after[: len(run.transitions)]):
        _filter(problem, run, scratch)
        odds = scratch.log_likelihood + log_weight(problem, run)
    copy(run.values, after)
    copy(before, run.values)
    _filter(problem, run, scratch)
    if math.log(random.random()) < odds - scratch.log_likelihood - log_weight(problem, run):
        copy(after, run.values)
        _filter(problem, run, scratch)
        run.jumps += 1


@routine
def _clear_statistics(scratch: Scratch) -> None:
    clear(scratch.starts)
    clear(scratch.moves)
    clear(scratch.tallies)
    clear(scratch.exposure)
    clear(scratch.moments)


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
                        scratch.picks[t] = state * size + m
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
        copy(run.values, run.kept[first:])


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
