"""The cycle of a fit: an iteration of EM (Baum-Welch), or a sweep of Gibbs sampling.

                        EM                              Gibbs sampling
    score and filter    log p(x[t] | k), T x K          the same
    states              responsibilities, T x K         one path, drawn backward
    chain               counts, normalised              Dirichlet draws
    each learner        raises its likelihood           draws from its posterior

See Rabiner (Proceedings of the IEEE 77, 1989) and Chib (Journal of Econometrics 75, 1996). The loop
is compiled, as Python would take most of the time on small data.
"""

import math

import numpy as np

from trellisd.compiled import Floats, OutFloats, Random, branch, kernel, routine
from trellisd.emissions.draws import update_rows
from trellisd.emissions.learner import score_at, update_at
from trellisd.learning.kernels.chain import (
    clear,
    copy,
    count_moves,
    draw_stationary,
    make_matrices_at,
    update_moves_at,
    weighted_logs,
)
from trellisd.learning.kernels.jumps import log_weight, propose, put_in_order
from trellisd.learning.kernels.structs import Jumps, Objective, Room, Run
from trellisd.trellis.forward_backward import Workspace, draw_path, filter_states, smooth


@kernel(allocates=True)
def cycle(
    objective: Objective,
    jumps: Jumps,
    run: Run,
    work: Workspace,
    room: Room,
    times: int,
    random: Random,
    draw: bool,
) -> int:
    """Improve or redraw `run`. EM stops early once converged. Gives an impossible step, or -1."""
    states, values = objective.states, run.values
    transitions = room.matrices if len(room.chain) else values[states : states + states * states]
    for _ in range(times):
        if draw and objective.known:
            if not objective.counted:
                _score(objective, values, work, room)
        else:
            if draw and len(jumps.axes):
                _jump(objective, jumps, run, work, room, random)
            else:
                _filter(objective, values, work, room)
            if work.impossible_step >= 0:
                return work.impossible_step
            if draw:
                draw_path(work, transitions, random, room.path)
            else:
                smooth(work, transitions)
        if not draw:
            _note_progress(run, work.log_likelihood + _log_prior(objective, values), objective)
        _update(objective, values, work, room, random, draw)
        if draw:
            _keep(run)
        elif run.converged:
            break
    return -1


@routine
def _score(objective: Objective, values: OutFloats, work: Workspace, room: Room) -> None:
    """Add up the learners' scores, and rule out what the labels do."""
    states, scores, spare, learners = objective.states, work.scores, room.spare, room.learners
    if not len(learners):
        clear(scores)
    for at in range(0, len(learners), 5):
        own, out = values[learners[at + 3] : learners[at + 4]], spare if at else scores
        score_at(learners[at + 1], learners[at], own, out.reshape((len(room.path), states)))
        if at:
            for cell in range(len(scores)):
                scores[cell] += spare[cell]
    for t in range(len(objective.labels)):
        if objective.labels[t] >= 0:
            for state in range(states):
                if state != objective.labels[t]:
                    scores[t * states + state] = -np.inf


@branch
def _filter(objective: Objective, values: OutFloats, work: Workspace, room: Room) -> float:
    states = objective.states
    _score(objective, values, work, room)
    if len(room.chain):
        make_matrices_at(room.chain[1], room.chain[0], values[states : objective.chain_size])
        return filter_states(work, values[:states], room.matrices)
    return filter_states(work, values[:states], values[states : len(room.counts)])


@branch(allocates=True)
def _jump(
    objective: Objective, jumps: Jumps, run: Run, work: Workspace, room: Room, random: Random
) -> None:
    """Propose a jump, and leave the filter of whichever parameters win."""
    values, proposal, odds = run.values, np.empty(len(run.values)), -np.inf
    put_in_order(jumps, values)
    copy(values, proposal)
    if propose(jumps, proposal, random, room.counts):
        odds = _filter(objective, proposal, work, room) + log_weight(objective, jumps, proposal)
    odds -= _filter(objective, values, work, room) + log_weight(objective, jumps, values)
    if math.log(random.random()) < odds:
        copy(proposal, values)
        _filter(objective, values, work, room)
        run.jumps += 1


@routine(allocates=True)
def _update(
    objective: Objective, values: OutFloats, work: Workspace, room: Room, random: Random, draw: bool
) -> None:
    """Set the parameters from the states just weighed or drawn."""
    states, counts, learners = objective.states, room.counts, room.learners
    responsibilities = work.responsibilities[:0] if draw else work.responsibilities
    clear(counts)
    if draw:
        count_moves(states, objective.bounds, room.path, counts)
    else:
        if not len(room.chain):
            copy(work.transition_counts, counts[states:])
        for first in objective.bounds[:-1]:
            for state in range(states):
                counts[state] += responsibilities[first * states + state]
    if draw and objective.stationary:
        draw_stationary(objective, values, counts, random)
    elif len(room.chain):
        update_rows(values[:states], counts, objective.concentrations, 1, random, False)
        moves = values[states : objective.chain_size]
        update_moves_at(room.chain[2], room.chain[0], moves, work.transition_counts)
    else:  # `initial` is one more row
        rows = values[: len(counts)]
        update_rows(rows, counts, objective.concentrations, 1 + states, random, draw)
    for at in range(0, len(learners), 5):
        own = values[learners[at + 3] : learners[at + 4]]
        update_at(learners[at + 2], learners[at], own, responsibilities, room.path, random, draw)
    for at in range(len(objective.held)):
        values[objective.held[at]] = objective.held_values[at]


@routine
def _keep(run: Run) -> None:
    run.iterations += 1
    if run.iterations % run.thinning == 0:
        first = (run.iterations // run.thinning - 1) * len(run.values)
        copy(run.values, run.kept[first:])


@routine
def _log_prior(objective: Objective, values: Floats) -> float:
    """What the pseudo-counts add to the log-likelihood, to make what EM maximises."""
    total = weighted_logs(objective.concentrations, values)
    for at in range(len(values)):
        total -= objective.exposures[at] * values[at]
    for at in range(objective.states + objective.states**2, objective.chain_size):
        total -= objective.ridge * values[at] ** 2 / 2
    return total


@routine
def _note_progress(run: Run, reached: float, objective: Objective) -> None:
    """A small gain is not enough: on a plateau, the gains still to come add up to far more."""
    gain = abs(reached - run.objective) if run.iterations else np.inf
    to_come = gain / (1 - gain / run.gain) if gain < run.gain else np.inf
    to_come = min(to_come, gain * objective.horizon)
    settled = max(to_come, run.gain) < objective.tolerance or gain <= 1e-14 * abs(reached)
    run.converged = settled and objective.tolerance > 0
    run.objective, run.gain = reached, gain
    run.iterations += 1
