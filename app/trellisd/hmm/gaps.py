"""Autoregression across gaps in the readings, by a Kalman filter for each state.

The filter's `mean` and `spread` describe the last `order` + 1 readings, newest first. It starts
from the latest `order` complete readings in a row. If the look-back holds none, it starts at the
look-back's beginning from a wide prior.
"""

import math

import numpy as np

from trellisd.compiled import Cube, Floats, Matrix, OutFloats, OutMatrix, kernel, routine
from trellisd.hmm.emission import LOWEST_SCORE
from trellisd.hmm.normal import LOG_ROOT_TWO_PI

_WIDE = 1e6  # the prior's variance, in units of one step's noise


@kernel(allocates=True)
def score_after_gaps(
    slopes: Cube,
    intercepts: Matrix,
    covariances: Cube,
    history: int,
    readings: Matrix,
    scores: OutMatrix,
) -> None:
    """Score those of the last `len(scores)` readings that `score_regression` leaves at 0."""
    states, width, inputs = slopes.shape
    order, skip = inputs // width, len(readings) - len(scores)
    mean, spread = np.empty(inputs + width), np.empty((inputs + width, inputs + width))
    reading = np.empty(width)
    complete = 0
    for step in range(max(skip - order, 0), len(readings)):
        if step >= skip and complete < order:
            past = readings[max(step - history, 0) : step]
            start, present = _after_complete_run(past, order), False
            for i in range(width):
                # With too few earlier values, a feature's density would only echo the wide prior.
                seen = order if start else 0
                for row in range(0 if start else len(past)):
                    seen += not math.isnan(past[row, i])
                reading[i] = readings[step, i] if seen >= order else math.nan
                present |= not math.isnan(reading[i])
            for k in range(states if present else 0):
                _follow(slopes[k], intercepts[k], covariances[k], past, start, mean, spread)
                score = _step(slopes[k], intercepts[k], covariances[k], reading, mean, spread)
                scores[step - skip, k] = score if LOWEST_SCORE < score < math.inf else LOWEST_SCORE
        complete += 1
        for i in range(width):
            complete = 0 if math.isnan(readings[step, i]) else complete


@kernel(allocates=True)
def estimate_window(
    slopes: Cube, intercepts: Matrix, covariances: Cube, past: Matrix, windows: OutMatrix
) -> None:
    """For each state, the expected last `order` readings of `past`, newest first."""
    states, width, inputs = slopes.shape
    mean, spread = np.empty(inputs + width), np.empty((inputs + width, inputs + width))
    start = _after_complete_run(past, inputs // width)
    for k in range(states):
        _follow(slopes[k], intercepts[k], covariances[k], past, start, mean, spread)
        for i in range(inputs):
            windows[k, i] = mean[i]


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
def _follow(
    slopes: Matrix,
    intercept: Floats,
    noise: Matrix,
    past: Matrix,
    start: int,
    mean: OutFloats,
    spread: OutMatrix,
) -> None:
    """Start the filter before row `start`, and run it to the end of `past`."""
    width, inputs = slopes.shape
    for i in range(len(mean)):
        for j in range(len(mean)):
            spread[i, j] = 0.0
    for feature in range(width):
        level = 0.0
        for row in range(-1 if start else len(past) - 1, -1, -1):
            level = level if math.isnan(past[row, feature]) else past[row, feature]
        for lag, i in enumerate(range(feature, inputs, width)):
            mean[i] = past[start - 1 - lag, feature] if start else level
            spread[i, i] = 0.0 if start else _WIDE * noise[feature, feature]
    for row in range(start, len(past)):
        _step(slopes, intercept, noise, past[row], mean, spread)


@routine
def _step(
    slopes: Matrix,
    intercept: Floats,
    noise: Matrix,
    reading: Floats,
    mean: OutFloats,
    spread: OutMatrix,
) -> float:
    """Move on by one reading, and return the log-density of the features that it has."""
    width, inputs = slopes.shape
    size = inputs + width
    for i in range(inputs - 1, -1, -1):
        mean[width + i] = mean[i]
        for j in range(inputs):
            spread[width + i, width + j] = spread[i, j]
    for i in range(width):
        mean[i] = intercept[i]
        for j in range(width, size):
            mean[i] += slopes[i, j - width] * mean[j]
            cross = 0.0
            for n in range(inputs):
                cross += slopes[i, n] * spread[j, width + n]
            spread[i, j] = spread[j, i] = cross
        for j in range(i + 1):
            cross = noise[i, j]
            for n in range(inputs):
                cross += slopes[j, n] * spread[i, width + n]
            spread[i, j] = spread[j, i] = cross
    score = 0.0
    for seen in range(width):
        if math.isnan(reading[seen]):
            continue
        variance = max(spread[seen, seen], 1e-16 * noise[seen, seen])
        surprise = reading[seen] - mean[seen]
        score -= 0.5 * (surprise / variance * surprise + math.log(variance)) + LOG_ROOT_TWO_PI
        for i in range(size):
            if i != seen and spread[i, seen] != 0:
                gain = spread[i, seen] / variance
                mean[i] += gain * surprise
                for j in range(size):
                    spread[i, j] -= gain * spread[seen, j]
        mean[seen] = reading[seen]
        for i in range(size):
            spread[i, seen] = spread[seen, i] = 0.0
    return score
