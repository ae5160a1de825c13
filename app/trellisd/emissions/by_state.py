"""EM where every step's state is known: each state learns from its own steps alone.

Scoring every step under every state would cost K times as much, for scores that the labels rule
out. So each state gets a learner's data with only its readings, and is run as a model of one state.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from trellisd.compiled import Floats, Ints, OutFloats, OutMatrix, Random, Sizes, inline, kernel
from trellisd.compiled.addresses import address_of
from trellisd.compiled.struct import Struct
from trellisd.emissions.learner import Kernels, Learner, score_at, update_at


class _Data(Struct):
    parts: Sizes  # K: the address of each state's data
    score: int  # and those of the kernels that take it
    update: int
    steps: Sizes  # T, state after state
    bounds: Sizes  # where each state's steps start, then T
    places: Sizes  # of the values, state after state
    own: OutFloats  # one state's values
    scores: OutFloats  # T
    ones: Floats  # T


def by_state(learner: Learner, path: Ints, for_one: Callable[[int, Sizes], Kernels]) -> Kernels:
    """`for_one` gives the kernels of a state and its steps. States must share no parameter."""
    steps, states = np.argsort(path, kind="stable"), learner.states
    bounds = path[steps].searchsorted(np.arange(states + 1))
    parts = [for_one(state, steps[a:b]) for state, (a, b) in enumerate(pairwise(bounds))]
    arrays = learner.split(np.arange(learner.size, dtype=np.float64)).values()
    places = np.hstack([array.reshape(states, array[0].size) for array in arrays])
    data = _Data(
        parts=np.array([address_of(part.data) for part in parts]),
        score=address_of(parts[0].score),
        update=address_of(parts[0].update),
        steps=steps,
        bounds=bounds,
        places=places.astype(np.int64).ravel(),
        own=np.empty(places.shape[1]),
        scores=np.empty(len(path)),
        ones=np.ones(len(path)),
    )
    return Kernels(data, _score, _update, parts)


@inline
def _fetch(data: _Data, values: Floats, state: int) -> None:
    for at in range(len(data.own)):
        data.own[at] = values[data.places[state * len(data.own) + at]]


@kernel(allocates=True)
def _score(data: _Data, values: OutFloats, scores: OutMatrix) -> None:
    """The other states' scores are left as they are."""
    for state in range(len(data.parts)):
        steps = data.steps[data.bounds[state] : data.bounds[state + 1]]
        found = data.scores[: len(steps)]
        _fetch(data, values, state)
        score_at(data.score, data.parts[state], data.own, found.reshape((len(steps), 1)))
        for at in range(len(steps)):
            scores[steps[at], state] = found[at]


@kernel
def _update(
    data: _Data, values: OutFloats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    own = data.own
    for state in range(len(data.parts)):
        steps = data.bounds[state + 1] - data.bounds[state]
        _fetch(data, values, state)
        update_at(
            data.update, data.parts[state], own, data.ones[:steps], path[:steps], random, draw
        )
        for at in range(len(own)):
            values[data.places[state * len(own) + at]] = own[at]
