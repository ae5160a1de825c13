"""Autoregression across gaps in the readings, by a Kalman filter for each state.

    predict:  the newest reading is intercept + slopes @ window + noise
    update:   condition on each feature that is present, which also gives its density

See Durbin and Koopman, Time Series Analysis by State Space Methods, on missing observations.

The filter starts from the latest `order` complete readings in a row. If the look-back holds none,
it starts at the look-back's beginning from a wide prior. It runs a group of states at once, from
their `entries` in a regression table, and keeps covariances only for the values that are missing.
"""

import math
from typing import NamedTuple

import numpy as np

from trellisd.compiled import (
    Cube,
    Floats,
    Matrix,
    OutFloats,
    OutMatrix,
    OutSizes,
    inline,
    kernel,
    routine,
)
from trellisd.compiled.records import record
from trellisd.compiled.simd import LANES, load_padded, splat
from trellisd.compiled.simd_math import (
    divide,
    fma,
    log,
    sqrt,
    store_first,
    store_padded,
    where_above,
)
from trellisd.emissions.normal.densities import triangle
from trellisd.emissions.special import LOG_ROOT_TWO_PI
from trellisd.emissions.tables import LOWEST_SCORE

_WIDE = 1e6  # the prior's variance, in units of one step's noise


@record
class _Filter(NamedTuple):
    """The window is the last `order` + 1 readings, newest first. Each value is a cell.

    A step's variables are the newest reading's D cells, then the older cells that are missing.
    """

    width: int
    inputs: int  # order * width
    means: OutFloats  # a vector for each cell
    spread: OutFloats  # a vector for each pair of variables, as a lower triangle
    cells: OutSizes  # the cell of each variable
    reading: OutFloats  # working room
    score: OutFloats  # a vector: the log-density of the last reading taken


def capacity(width: int) -> int:
    """The most unknown cells that a filter holds. Its time grows with their square."""
    return max(64, 4 * width)


_capacity = inline(capacity)


@routine(allocates=True)
def _new_filter(width: int, order: int) -> _Filter:
    size = width + min(order * width, _capacity(width))
    means, spread = np.empty((order + 1) * width * LANES), np.empty(triangle(size) * LANES)
    cells = np.zeros(size, np.int64)
    return _Filter(width, order * width, means, spread, cells, np.zeros(width), np.zeros(LANES))


@kernel(allocates=True)
def score_after_gaps(
    table: Cube, order: int, history: int, readings: Matrix, scores: OutMatrix
) -> None:
    """Score those of the last `len(scores)` readings that `score_regression` leaves at 0."""
    kalman = _new_filter(readings.shape[1], order)
    for group in range(len(table)):
        _score_group(kalman, table[group].reshape(-1), history, readings, scores, group * LANES)


@routine
def _score_group(
    kalman: _Filter, entries: Floats, history: int, readings: Matrix, scores: OutMatrix, k: int
) -> None:
    order, skip = kalman.inputs // kalman.width, len(readings) - len(scores)
    complete, unknown, running = 0, 0, -1  # `running` is the start of a filter that can go on
    for step in range(max(skip - order, 0), len(readings)):
        if step >= skip and complete < order:
            oldest = max(step - history, 0)
            past = readings[oldest:step]
            start = _after_complete_run(past, order)
            some = _choose_features(past, 0 if start else order, readings[step], kalman.reading)
            if some and _fits(kalman, readings[oldest : step + 1], start):
                if start == 0 or running != oldest + start:
                    unknown = _follow(kalman, entries, past, start)
                unknown = _take(kalman, entries, unknown, kalman.reading)
                running = oldest + start if start else -1
                score = load_padded(kalman.score, 0, splat(0.0))
                score = where_above(score, LOWEST_SCORE, score, LOWEST_SCORE)
                at = (step - skip) * scores.shape[1] + k
                store_first(scores, at, scores.shape[1] - k, score)
            else:
                running = -1
        complete += 1
        for i in range(kalman.width):
            complete = 0 if math.isnan(readings[step, i]) else complete


@kernel(allocates=True)
def estimate_window(table: Cube, order: int, past: Matrix, windows: OutMatrix) -> bool:
    """For each state, the expected last `order` readings of `past`, newest first.

    False if too many are missing.
    """
    kalman, start = _new_filter(past.shape[1], order), _after_complete_run(past, order)
    if not _fits(kalman, past, start):
        return False
    for group in range(len(table)):
        _follow(kalman, table[group].reshape(-1), past, start)
        for state in range(group * LANES, min(len(windows), (group + 1) * LANES)):
            for cell in range(kalman.inputs):
                windows[state, cell] = kalman.means[cell * LANES + state % LANES]
    return True


@routine
def _after_complete_run(past: Matrix, order: int) -> int:
    """The row after the latest `order` complete rows in a row, or 0 if there is none."""
    run = 0
    for row in range(len(past) - 1, -1, -1):
        run += 1
        for i in range(past.shape[1]):
            run = 0 if math.isnan(past[row, i]) else run
        if run == order:
            return row + order
    return 0


@routine
def _fits(kalman: _Filter, rows: Matrix, start: int) -> bool:
    """Whether the filter has room for all that is unknown from row `start` on."""
    room = len(kalman.cells) - kalman.width
    if room == kalman.inputs or start == 0:
        return room == kalman.inputs
    for row in range(start, len(rows)):
        for i in range(kalman.width):
            room -= 1 if math.isnan(rows[row, i]) else 0
    return room >= 0


@routine
def _choose_features(past: Matrix, least: int, reading: Floats, chosen: OutFloats) -> bool:
    """Keep the features seen `least` times. The density of others would echo the wide prior."""
    some = False
    for i in range(len(reading)):
        seen = 0
        if least:
            for row in range(len(past)):
                seen += 0 if math.isnan(past[row, i]) else 1
        chosen[i] = reading[i] if seen >= least else math.nan
        some |= not math.isnan(chosen[i])
    return some


@inline
def _pair(a: int, b: int) -> int:
    """Where a lower triangle keeps the vector for `a` and `b`."""
    return (triangle(max(a, b)) + min(a, b)) * LANES


@routine
def _follow(kalman: _Filter, entries: Floats, past: Matrix, start: int) -> int:
    """Start before row `start` and run to the end of `past`. Returns the count of unknown cells."""
    width, zero = kalman.width, splat(0.0)
    unknown = 0 if start else kalman.inputs
    for cell in range(kalman.inputs):
        feature, level = cell % width, 0.0
        if start:
            level = past[start - 1 - cell // width, feature]
        else:
            for row in range(len(past) - 1, -1, -1):
                level = level if math.isnan(past[row, feature]) else past[row, feature]
            variable = kalman.cells[width + cell] = width + cell
            for other in range(width, variable):
                store_padded(kalman.spread, _pair(variable, other), zero)
            noise = load_padded(
                entries, (triangle(width) + 1) * LANES + _pair(feature, feature), zero
            )
            store_padded(kalman.spread, _pair(variable, variable), noise * _WIDE)
        store_padded(kalman.means, cell * LANES, splat(level))
    for row in range(start, len(past)):
        unknown = _take(kalman, entries, unknown, past[row])
    return unknown


@routine
def _take(kalman: _Filter, entries: Floats, unknown: int, reading: Floats) -> int:
    """Move on by one reading. Takes and returns the count of unknown cells."""
    width, cells, spread, zero = kalman.width, kalman.cells, kalman.spread, splat(0.0)
    seen = 0
    for feature in range(width):  # the features present come first
        if not math.isnan(reading[feature]):
            cells[seen] = feature
            seen += 1
    variable = seen
    for feature in range(width):
        if math.isnan(reading[feature]):
            cells[variable] = feature
            variable += 1
    _predict(kalman, entries, width + unknown)
    end = width + unknown
    while end > width and cells[end - 1] >= kalman.inputs:  # these leave the window
        end -= 1
    _condition(kalman, entries, reading, seen, end)
    for a in range(end - seen - 1, -1, -1):
        cells[width + a] = cells[seen + a] + width
        for b in range(a, -1, -1):
            kept = load_padded(spread, _pair(seen + a, seen + b), zero)
            store_padded(spread, _pair(width + a, width + b), kept)
    return end - seen


@routine
def _predict(kalman: _Filter, entries: Floats, end: int) -> None:
    """The mean of the newest reading, and its covariances with the variables up to `end`."""
    width, inputs, means, spread, cells, _, _ = kalman
    zero, noise, first_row = splat(0.0), triangle(width) + 1, 2 * triangle(width) + 1
    for at in range((inputs - 1) * LANES, -1, -LANES):
        store_padded(means, at + width * LANES, load_padded(means, at, zero))
    for a in range(width):
        row = first_row + cells[a] * (1 + inputs)
        slopes = row + 1 - width  # by cell
        mean = load_padded(entries, row * LANES, zero)
        for cell in range(width, width + inputs):
            slope = load_padded(entries, (slopes + cell) * LANES, zero)
            mean = fma(slope, load_padded(means, cell * LANES, zero), mean)
        store_padded(means, cells[a] * LANES, mean)
        for u in range(width, end):
            cross = zero
            for v in range(width, end):
                slope = load_padded(entries, (slopes + cells[v]) * LANES, zero)
                cross = fma(slope, load_padded(spread, _pair(u, v), zero), cross)
            store_padded(spread, _pair(u, a), cross)
        for b in range(a + 1):
            cross = load_padded(entries, noise * LANES + _pair(cells[a], cells[b]), zero)
            for u in range(width, end):
                slope = load_padded(entries, (slopes + cells[u]) * LANES, zero)
                cross = fma(slope, load_padded(spread, _pair(u, b), zero), cross)
            store_padded(spread, _pair(a, b), cross)


@routine
def _condition(kalman: _Filter, entries: Floats, reading: Floats, seen: int, end: int) -> None:
    """Learn the first `seen` variables from `reading`, one by one, and score them."""
    width, _, means, spread, cells, _, _ = kalman
    score = zero = splat(0.0)
    for a in range(seen):
        feature = cells[a]
        noise = load_padded(entries, (triangle(width) + 1) * LANES + _pair(feature, feature), zero)
        variance, least = load_padded(spread, _pair(a, a), zero), fma(noise, 1e-16, 5e-324)
        variance = where_above(variance, least, variance, least)
        surprise = reading[feature] - load_padded(means, feature * LANES, zero)
        store_padded(means, feature * LANES, splat(reading[feature]))
        precision = divide(1.0, variance)
        score = fma(surprise * precision, surprise * -0.5, score)
        score = score - (log(sqrt(variance)) + LOG_ROOT_TWO_PI)
        for b in range(a + 1, end):
            row = triangle(b) * LANES
            gain = load_padded(spread, row + a * LANES, zero) * precision
            mean = load_padded(means, cells[b] * LANES, zero)
            store_padded(means, cells[b] * LANES, fma(gain, surprise, mean))
            loss = zero - gain
            for c in range(a + 1, b + 1):
                cross = load_padded(spread, (triangle(c) + a) * LANES, zero)
                at = row + c * LANES
                store_padded(spread, at, fma(loss, cross, load_padded(spread, at, zero)))
    store_padded(kalman.score, 0, score)
