"""Scoring the readings under a run's parameters, with the kernels that models use."""

import math

import numpy as np

from trellisd.compiled import Matrix, OutMatrix, routine
from trellisd.hmm.categorical import categorical_table, score_categorical
from trellisd.hmm.mixture import mix_components
from trellisd.hmm.normal import (
    diagonal_table,
    regression_table,
    score_diagonal,
    score_regression,
)
from trellisd.hmm.poisson import poisson_table, score_poisson
from trellisd.learning.kernels.counts import clear
from trellisd.learning.kernels.structs import (
    CATEGORICAL,
    CHAIN,
    DIAGONAL,
    POISSON,
    Problem,
    Run,
    Scratch,
)


@routine(allocates=True)
def score(problem: Problem, run: Run, scratch: Scratch, scores: OutMatrix) -> None:
    """Score the readings, and rule out what the labels do."""
    steps, states = scores.shape
    readings = problem.readings.reshape((steps, problem.width))
    rows = run.rows.reshape((states, len(run.rows) // states))
    if problem.family == CHAIN:
        clear(scratch.scores)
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
    if order or (problem.covariance < DIAGONAL and width > 1):
        slopes = run.slopes.reshape((count, width, order * width))
        score_regression(regression_table(slopes, means, covariances), order, readings, scores)
        # The sequence before is no history.
        for first in problem.bounds[:-1]:
            for t in range(first, min(first + order, len(scores))):
                clear(scores[t])
    else:
        variances = np.empty((count, width))
        for component in range(count):
            for i in range(width):
                variances[component, i] = covariances[component, i, i]
        score_diagonal(diagonal_table(means, variances), readings, scores)
