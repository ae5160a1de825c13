"""Updating the P parameters of one state and one feature, from the density alone.

Let f be the log-likelihood of the state's readings, with the gradient g and the curvature A (minus
the Hessian), both by finite differences. A family scores `LANES` states for the price of one, so
the points of those differences are scored together, as if they were states.

    EM       the best of several multiples of the Newton step, A^-1 g. That never lowers f.
    Gibbs    Metropolis-Hastings, proposing from N(x + A^-1 g, A^-1), with the log prior added to
             f. On many readings that is all but the posterior itself. A random walk with the same
             covariance follows, for when it is not.

See Gamerman (Statistics and Computing 7, 1997) for such proposals.
"""

import math

import numpy as np

from trellisd.compiled import (
    Cube,
    Floats,
    Ints,
    Matrix,
    OutCube,
    OutFloats,
    OutMatrix,
    Random,
    branch,
    kernel,
    routine,
)
from trellisd.compiled.addresses import by_address
from trellisd.compiled.struct import Struct
from trellisd.emissions.matrices import factor
from trellisd.emissions.tables import new_table

_STEP = 1e-3  # of the differences, in a coordinate's unit
_LONGEST = 2.0  # Newton step, likewise
_MULTIPLES = (0.0, 1.0, 4.0, 2.0, 0.5, 0.2, 0.05, 0.005)
_NEGLIGIBLE = 1e-15
_BLOCK = 256


class Columns(Struct):
    width: int
    readings: Floats  # T x D
    tabulate: int  # the addresses of the family's kernels
    log_density: int
    entries: int
    logged: Ints  # P: whether the coordinate is a logarithm
    location: int  # which coordinate moves the readings, or -1
    circular: bool  # whether they are angles
    powers: Floats  # P x P: from the coordinates to the parameters, or to their logarithms
    inverse: Floats  # and back
    held: Ints  # P: whether the parameter must stay as it is
    limits: Floats  # P x 2: the least and the greatest coordinate
    scale: int  # which coordinate is a deviation, or -1
    floors: Floats  # D: its least square, in `units`
    units: Floats
    prior_means: Floats  # P x D
    prior_sds: Floats
    # The state and feature in hand: the first `size` of `picked` are its readings.
    feature: int
    size: int
    picked: OutFloats
    weights: OutFloats
    tallies: OutFloats  # zeros, one for each small count; empty unless the readings are counts


@by_address
def _tabulate_at(kernel: int, parameters: Cube, table: OutCube) -> None: ...


@by_address
def _log_density_at(kernel: int, table: Cube, readings: Matrix, scores: OutMatrix) -> None: ...


@kernel(allocates=True)
def score(data: Columns, values: OutFloats, scores: OutMatrix) -> None:
    steps, states = scores.shape
    table = new_table(states, data.entries * data.width)
    parameters = values[:-states].reshape((len(data.logged), states, data.width))
    _tabulate_at(data.tabulate, parameters, table)
    _log_density_at(data.log_density, table, data.readings.reshape((steps, data.width)), scores)


@kernel(allocates=True)
def update(
    data: Columns,
    values: OutFloats,
    responsibilities: Floats,
    path: Ints,
    random: Random,
    draw: bool,
) -> None:
    count, width = len(data.logged), data.width
    states, point = len(values) // (count * width + 1), np.empty(count)
    for state in range(states):
        usage = 0.0
        for feature in range(width):
            data.feature = feature
            weight = _pick(data, state, responsibilities, path)
            usage = max(usage, weight)
            own = values[state * width + feature :: states * width]
            for p in range(count):
                point[p] = 0.0
                for q in range(count):
                    value = math.log(max(own[q], 1e-300)) if data.logged[q] else own[q]
                    point[p] += data.inverse[p * count + q] * value
                point[p] = min(max(point[p], _least(data, p)), data.limits[2 * p + 1])
            if draw:
                _metropolis(data, point, weight, random)
            elif weight > 1e-9:
                _climb(data, point, weight)
            for p in range(count):
                if not data.held[p]:
                    own[p] = _parameter(data, point, p)
        values[state - states] = usage


@routine
def _parameter(data: Columns, point: Floats, p: int) -> float:
    value = 0.0
    for q in range(len(point)):
        value += data.powers[p * len(point) + q] * point[q]
    return math.exp(value) if data.logged[p] else value


@routine
def _pick(data: Columns, state: int, responsibilities: Floats, path: Ints) -> float:
    """Gather the readings that `state` has a share in. Gives their total weight.

    Small counts repeat, so each is listed once.
    """
    size, total, states, tallies = 0, 0.0, len(responsibilities) // len(path), data.tallies
    for t in range(len(path)):
        value = data.readings[t * data.width + data.feature]
        weight = responsibilities[t * states + state] if states else 1.0 * (path[t] == state)
        if weight > _NEGLIGIBLE and not math.isnan(value):
            total += weight
            if 0 <= value < len(tallies):
                tallies[int(value)] += weight
            else:
                data.picked[size], data.weights[size] = value, weight
                size += 1
    for count in range(len(tallies)):
        if tallies[count]:
            data.picked[size], data.weights[size], tallies[count] = count, tallies[count], 0.0
            size += 1
    data.size = size
    return total


@routine
def _least(data: Columns, p: int) -> float:
    if p == data.scale:
        return math.log(data.floors[data.feature]) / 2 + math.log(data.units[data.feature])
    return float(data.limits[2 * p])


@routine
def _unit(data: Columns, point: Floats, p: int) -> float:
    """A change of the coordinate that changes the density markedly."""
    if p != data.location:
        return 1.0
    unit = math.exp(point[data.scale] - data.logged[p] * point[p])
    return min(unit, 1.0) if data.logged[p] or data.circular else unit


@branch(allocates=True)
def _log_likelihoods(data: Columns, points: Matrix) -> OutFloats:
    count = len(points)
    parameters, table = np.empty((len(data.logged), count, 1)), new_table(count, data.entries)
    for at in range(count):
        for p in range(len(data.logged)):
            parameters[p, at, 0] = _parameter(data, points[at], p)
    _tabulate_at(data.tabulate, parameters, table)
    totals, scores = np.zeros(count), np.empty((_BLOCK, count))
    for first in range(0, data.size, _BLOCK):
        size = min(_BLOCK, data.size - first)
        readings = data.picked[first : first + size].reshape((size, 1))
        _log_density_at(data.log_density, table, readings, scores[:size])
        for at in range(count):
            total = 0.0
            for n in range(size):
                total += data.weights[first + n] * scores[n, at]
            totals[at] += total
    return totals


@branch(allocates=True)
def _expand(
    data: Columns, point: Floats, weight: float, draw: bool, step: OutFloats, root: OutMatrix
) -> float:
    """f at `point`. Sets the Newton `step`, and the Cholesky `root` of the curvature."""
    count = len(point)
    # The point itself, and a pair either side along each axis and each diagonal.
    points, reach = np.empty((1 + count * (count + 1), count)), np.empty(count)
    for p in range(count):
        reach[p] = (point[p] + _STEP * _unit(data, point, p)) - point[p]
        for at in range(len(points)):
            points[at, p] = point[p]
    at = 1 + 2 * count
    for p in range(count):
        points[1 + 2 * p, p], points[2 + 2 * p, p] = point[p] + reach[p], point[p] - reach[p]
        for q in range(p):
            points[at, p], points[at, q] = point[p] + reach[p], point[q] + reach[q]
            points[at + 1, p], points[at + 1, q] = point[p] - reach[p], point[q] - reach[q]
            at += 2
    f, curvature, at = _log_likelihoods(data, points), np.empty((count, count)), 1 + 2 * count
    reached = f[0]
    for p in range(count):
        up, down = f[1 + 2 * p], f[2 + 2 * p]
        step[p] = (up - down) / (2 * reach[p])
        curvature[p, p] = (2 * f[0] - up - down) / reach[p] ** 2
        for q in range(p):
            axes = (up + down - 2 * f[0]) + (f[1 + 2 * q] + f[2 + 2 * q] - 2 * f[0])
            curvature[p, q] = (axes - (f[at] + f[at + 1] - 2 * f[0])) / (2 * reach[p] * reach[q])
            at += 2
        if draw:
            sd = data.prior_sds[p * data.width + data.feature]
            z = (point[p] - data.prior_means[p * data.width + data.feature]) / sd
            reached, step[p] = reached - z * z / 2, step[p] - z / sd
            curvature[p, p] += 1 / sd**2
    for p in range(count):  # a coordinate that presses against its limit stays there
        if point[p] <= _least(data, p) if step[p] < 0 else point[p] >= data.limits[2 * p + 1]:
            step[p], curvature[p, p] = 0.0, (weight + 1) / _unit(data, point, p) ** 2
            for q in range(count):
                if q != p:
                    curvature[max(p, q), min(p, q)] = 0.0
    _hold(data, point, weight, curvature)
    _solve(data, point, weight, curvature, step, root)
    return float(reached)


@routine
def _hold(data: Columns, point: Floats, weight: float, curvature: OutMatrix) -> None:
    """Make f so steep along each held parameter that a step leaves it alone."""
    count = len(point)
    for held in range(count):
        powers, steepness = data.powers[held * count :], 0.0
        for p in range(count):
            if data.held[held] and powers[p]:
                steepness = max(steepness, 1e8 * (weight + 1) / _unit(data, point, p) ** 2)
        for p in range(count):
            for q in range(p + 1):
                curvature[p, q] += steepness * powers[p] * powers[q]


@routine(allocates=True)
def _solve(
    data: Columns,
    point: Floats,
    weight: float,
    curvature: OutMatrix,
    step: OutFloats,
    root: OutMatrix,
) -> None:
    """From the gradient in `step` to the Newton step, damped until the curvature is positive."""
    count, damping, zeros = len(point), 1e-6 * (weight + 1), np.zeros(len(point))
    for _ in range(60):
        factor(curvature, zeros, root)
        definite = True
        for p in range(count):
            definite &= root[p, p] > 0
            curvature[p, p] += damping / _unit(data, point, p) ** 2
        if definite:
            break
        damping *= 4
    for p in range(count):
        for q in range(p):
            step[p] -= root[p, q] * step[q]
        step[p] /= root[p, p]
    _solve_transposed(root, step)
    longest = _LONGEST
    for p in range(count):
        longest = max(longest, abs(step[p]) / _unit(data, point, p))
    for p in range(count):
        step[p] *= _LONGEST / longest


@routine
def _solve_transposed(root: Matrix, vector: OutFloats) -> None:
    for p in range(len(vector) - 1, -1, -1):
        for q in range(p + 1, len(vector)):
            vector[p] -= root[q, p] * vector[q]
        vector[p] /= root[p, p]


@routine(allocates=True)
def _climb(data: Columns, point: OutFloats, weight: float) -> None:
    count = len(point)
    step, tried = np.empty(count), np.empty((len(_MULTIPLES), count))
    _expand(data, point, weight, False, step, np.empty((count, count)))
    for at, multiple in enumerate(_MULTIPLES):
        for p in range(count):
            moved = point[p] + multiple * step[p] if math.isfinite(step[p]) else point[p]
            tried[at, p] = min(max(moved, _least(data, p)), data.limits[2 * p + 1])
    f, best = _log_likelihoods(data, tried), 0
    for at in range(len(f)):
        best = at if f[at] > f[best] else best
    for p in range(count):
        point[p] = tried[best, p]


@branch(allocates=True)
def _metropolis(data: Columns, point: OutFloats, weight: float, random: Random) -> None:
    count = len(point)
    step, root = np.empty(count), np.empty((count, count))
    other, other_step, other_root = np.empty(count), np.empty(count), np.empty((count, count))
    here = _expand(data, point, weight, True, step, root)
    for drift in (1.0, 0.0):
        odds, allowed = -here, True
        for p in range(count):
            other[p] = random.standard_normal()
            odds += other[p] ** 2 / 2 - math.log(root[p, p])
        _solve_transposed(root, other)
        for p in range(count):
            other[p] += point[p] + drift * step[p]
            allowed &= _least(data, p) <= other[p] <= data.limits[2 * p + 1]
        if not allowed:
            continue
        there = _expand(data, other, weight, True, other_step, other_root)
        for p in range(count):  # the density of proposing the way back
            noise = 0.0
            for q in range(p, count):
                noise += other_root[q, p] * (point[q] - other[q] - drift * other_step[q])
            odds += math.log(other_root[p, p]) - noise**2 / 2
        if math.log(random.random()) < odds + there:
            here, step, other_step, root, other_root = there, other_step, step, other_root, root
            for p in range(count):
                point[p] = other[p]
