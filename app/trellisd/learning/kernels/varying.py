"""Updating a run's moves where they depend on gaps or covariates: the M-step has no closed form.

It climbs the likelihood of the counted moves by L-BFGS (Nocedal and Wright, "Numerical
Optimization", chapter 7), and takes only steps that rise, so EM still never falls. The textbook
update of rates, expected jumps over expected time, would crawl: unseen jumps in long gaps hold
each rate where it is.

`values` are a run's K x K transitions or rates, and then its K x K x C effects.
"""

import math

import numpy as np

from trellisd.compiled import Cube, Floats, Matrix, OutFloats, kernel, routine
from trellisd.learning.kernels.chain import copy
from trellisd.learning.kernels.move_likelihood import (
    Design,
    fill_matrices,
    gradient_at,
    guess_covariances,
    height_at,
    place,
)

_MEMORY = 32  # steps that L-BFGS remembers
_LONGEST_STEP = 3.0  # in any log: far rates all look alike, and there is no way back from them


@kernel(allocates=True)
def make_matrices(design: Design, values: Floats) -> None:
    fill_matrices(design, _point_of(design, values))


@kernel(allocates=True)
def update_moves(design: Design, values: OutFloats, counts: Floats) -> None:
    """`design.matrices` must be those of `values`, and are stale afterwards."""
    point = _point_of(design, values)
    start = height = height_at(design, point, counts)
    steps, changes = np.zeros((_MEMORY, len(point))), np.zeros((_MEMORY, len(point)))
    gradient, before, trial = np.empty(len(point)), np.empty(len(point)), np.empty(len(point))
    gradient_at(design, point, counts, gradient)
    covariances, known = guess_covariances(design, point, counts, gradient), 0
    for turn in range(design.most_steps):
        direction = _direction(gradient, covariances, steps, changes, known)
        slope = _dot(gradient, direction)
        if not slope / 2 > max(design.slack * (height - start), 1e-15 * (100 + abs(height))):
            break
        reached, length = _search_line(design, point, direction, slope, height, counts, trial)
        if not length:
            break
        copy(trial, point)
        height = reached
        if turn + 1 == design.most_steps:
            break
        copy(gradient, before)
        gradient_at(design, point, counts, gradient)
        _add(before, -1.0, gradient)
        if _dot(before, direction) > 1e-8 * slope:  # the hill is concave this way
            for at in range(len(point)):
                steps[known % _MEMORY, at] = length * direction[at]
            copy(before, changes[known % _MEMORY])
            known += 1
        if turn % 2:
            covariances = guess_covariances(design, point, counts, gradient)
    if height > start:
        _set_values(design, point, values)


@routine(allocates=True)
def _search_line(
    design: Design,
    point: Floats,
    direction: Floats,
    slope: float,
    height: float,
    counts: Floats,
    trial: OutFloats,
) -> tuple[float, float]:
    """Set `trial` to a higher point. Gives its height and the length of the step, or 0."""
    length = 1.0
    for at in range(len(direction)):
        length = min(length, _LONGEST_STEP / abs(direction[at]))
    while length * slope > 1e-15 * (100 + abs(height)):
        copy(point, trial)
        _add(trial, length, direction)
        fill_matrices(design, trial)
        reached = height_at(design, trial, counts)
        if reached > height + 1e-4 * length * slope:
            return reached, length
        length /= 3
    return height, 0.0


@routine(allocates=True)
def _direction(
    gradient: Floats, covariances: Cube, steps: Matrix, changes: Matrix, known: int
) -> OutFloats:
    """The two-loop recursion. `changes` are how much each of `steps` lowered the gradient."""
    rest, shares, oldest = gradient.copy(), np.empty(_MEMORY), max(known - _MEMORY, 0)
    for turn in range(known - 1, oldest - 1, -1):
        step, change = steps[turn % _MEMORY], changes[turn % _MEMORY]
        shares[turn % _MEMORY] = _dot(step, rest) / _dot(step, change)
        _add(rest, -shares[turn % _MEMORY], change)
    size, terms, direction = len(covariances), covariances.shape[1], np.zeros(len(gradient))
    for move in range(size):
        for a in range(terms):
            for b in range(terms):
                part = covariances[move, a, b] * rest[place(size, terms - 1, move, b)]
                direction[place(size, terms - 1, move, a)] += part
    for turn in range(oldest, known):
        step, change = steps[turn % _MEMORY], changes[turn % _MEMORY]
        _add(direction, shares[turn % _MEMORY] - _dot(change, direction) / _dot(step, change), step)
    return direction


@routine(allocates=True)
def _point_of(design: Design, values: Floats) -> OutFloats:
    point = values.copy()
    for at in range(design.states**2):
        point[at] = math.log(values[at])
    return point


@routine
def _set_values(design: Design, point: Floats, values: OutFloats) -> None:
    """What is not free keeps its very bits, unless its row must be normalised again."""
    states = design.states
    copy(point[states * states :], values[states * states :])
    for first in range(0, states * states, states):
        mass, moved = 0.0, False
        for at in range(first, first + states):
            if design.free[at]:
                values[at], moved = math.exp(point[at]), True
            mass += values[at]
        if moved and not design.timed:
            for at in range(first, first + states):
                values[at] /= mass


@routine
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@routine
def _add(target: OutFloats, factor: float, more: Floats) -> None:
    for at in range(len(target)):
        target[at] += factor * more[at]
