"""The mathematics of a Markov chain: closed classes, stationary laws, walks and forecasts."""

from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Matrix, OutFloats, OutInts, OutMatrix, kernel
from trellisd.emissions.draws import pick


def stationary_distributions(transitions: Matrix) -> Matrix:
    """One row for each closed class, in the order of their first states."""
    classes = _closed_classes(transitions > 0)
    distributions = np.zeros((len(classes), len(transitions)))
    for row, members in zip(distributions, classes, strict=True):
        shares = np.empty(len(members))
        solve_stationary(transitions[np.ix_(members, members)], shares)
        row[members] = shares
    return distributions


def _closed_classes(allowed: Any) -> list[list[int]]:
    # Searching against the moves, a closed class is entered only from within. So each holds one
    # root, and every other root leads to a later one.
    count = len(allowed)
    against, seen = np.ascontiguousarray(allowed.T), np.zeros(count, bool)
    roots = [state for state in range(count) if not seen[state] and _search(against, state, seen)]
    classes, seen = [], np.zeros(count, bool)
    for root in reversed(roots):
        earlier = seen.copy()
        members = _search(allowed, root, seen)
        if not (allowed[members] & earlier).any():
            classes.append(sorted(members))
    return sorted(classes)


def _search(allowed: Any, root: int, seen: Any) -> list[int]:
    """The states that `root` reaches without passing a `seen` one. They are marked as seen."""
    found = [root]
    seen[root] = True
    for state in found:
        fresh = np.flatnonzero(allowed[state] & ~seen)
        seen[fresh] = True
        found.extend(fresh.tolist())
    return found


@kernel
def solve_stationary(matrix: OutMatrix, shares: OutFloats) -> None:
    """The stationary law of an irreducible chain, whose `matrix` is used up.

    This is Grassmann, Taksar and Heyman's elimination. It never subtracts, so it keeps full
    precision where a chain all but falls apart.
    """
    for last in range(len(matrix) - 1, 0, -1):
        leaving = 5e-324
        for j in range(last):
            leaving += matrix[last, j]
        for j in range(last):
            matrix[last, j] /= leaving
        matrix[last, last] = leaving
        for i in range(last):
            share = matrix[i, last]
            if share > 0:
                for j in range(last):
                    matrix[i, j] += share * matrix[last, j]
    shares[0] = 1.0
    for last in range(1, len(matrix)):
        entering, leaving = 0.0, matrix[last, last]
        for i in range(last):
            entering += shares[i] * matrix[i, last]
        for i in range(last):
            shares[i] *= leaving / (leaving + entering)
        shares[last] = entering / (leaving + entering)


@kernel
def walk(sums: Matrix, uniforms: Floats, path: OutInts) -> None:
    """Walk a chain from `cumulative` transitions, whose extra last row is the start."""
    state = len(sums) - 1
    for step in range(len(path)):
        path[step] = state = pick(sums, state, uniforms[step])


@kernel
def walk_on(moves: Cube, uniforms: Floats, state: int, path: OutInts) -> None:
    """Walk on from `state`, with a matrix of transitions for each step."""
    for step in range(len(path)):
        row, left = moves[step, state], uniforms[step]
        for target in range(len(row)):
            if row[target] > 0 and left >= 0:  # so rounding cannot lead to what is ruled out
                state, left = target, left - row[target]
        path[step] = state


@kernel
def advance(moves: Cube, now: Floats, ahead: OutMatrix) -> None:
    """Add the state probabilities 1, 2, ... steps after `now` to the zeroed rows of `ahead`.

    `moves` holds the transitions into each step, or one matrix for all.
    """
    for step in range(len(ahead)):
        transitions = moves[min(step, len(moves) - 1)]
        for i in range(len(now)):
            share = ahead[step - 1, i] if step else now[i]
            for j in range(len(now)):
                ahead[step, j] += share * transitions[i, j]
