"""Whether a reading is 0: all there is to `bernoulli`, and what `zeros` adds to other families.

The `chances` of that are K x D x 2: of a 0, and of any other value. Their prior is Dirichlet.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, OutFloats, OutMatrix, kernel
from trellisd.compiled.simd import raw, store
from trellisd.emissions.learner import Request
from trellisd.emissions.tables import STRIDE, each, entries_at, new_table, set_entry

_BLOCK = 128


@kernel(allocates=True)
def add_scores(chances: Floats, readings: Matrix, scores: OutMatrix) -> None:
    states, width = scores.shape[1], readings.shape[1]
    table = new_table(states, 3 * width)  # each feature's last entry is for a missing value
    for state in range(states):
        for at in range(2 * width):
            set_entry(table, state, at + at // 2, math.log(chances[2 * width * state + at]))
    added = np.empty(_BLOCK * states)
    for first in range(0, len(scores), _BLOCK):
        block = scores[first : first + _BLOCK]
        for step in range(len(block)):
            for k in range(0, states, STRIDE):  # what spills into the next row is then overwritten
                score = each(0.0)
                for feature in range(width):
                    value = readings[first + step, feature]
                    entry = 3 * feature + (value != 0) + math.isnan(value)
                    score = score + entries_at(table, k, entry)
                store(added, step * states + k, score)
        cells = raw(block)
        for at in range(block.size):
            cells[at] += added[at]


@kernel
def count(readings: Matrix, responsibilities: Floats, path: Ints, counts: OutFloats) -> None:
    """Add to `counts`, shaped like the chances. If `responsibilities` is empty, `path` holds."""
    width, soft = readings.shape[1], len(responsibilities) > 0
    states = len(counts) // (2 * width)
    for t in range(len(readings)):
        first, last = (0, states) if soft else (max(path[t], 0), path[t] + 1)
        for feature in range(width):
            value = readings[t, feature]
            if not math.isnan(value):
                for state in range(first, last):
                    weight = responsibilities[t * states + state] if soft else 1.0
                    counts[2 * (state * width + feature) + (value != 0)] += weight


def pair(zeros: Floats) -> Floats:
    """The chances, from those of a 0."""
    return np.stack([zeros, 1 - zeros], axis=-1)


def shares(request: Request) -> Floats:
    """D x 2: the chances in all the data, kept off 0 and 1."""
    zeros = np.count_nonzero(request.series.values == 0, axis=0)
    return pair((zeros + 0.5) / (request.seen.sum(axis=0) + 1))
