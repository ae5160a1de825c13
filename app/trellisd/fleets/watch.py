"""Whether a device's readings still fit the model: the events `unusual` and `usual`.

A reading is a misfit if either part of its surprise is too large:

- in every state, -log p(reading | state) is over that state's bar (`calibration.py`);
- or it is far less likely after the readings before it than if states came in no order at all.

Misfits are counted in Page's CUSUM (Biometrika 41, 1954). Each adds 1 however wild it is, so a
glitch counts for little, and any other reading takes 1/2 off. At a limit the device is unusual, and
the count then runs the other way. A feature that stays away too long makes it unusual at once.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import (
    Floats,
    Ints,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    Sizes,
    inline,
    kernel,
)
from trellisd.compiled.simd import larger
from trellisd.compiled.struct import Struct
from trellisd.emissions import Emission
from trellisd.fleets.calibration import RARE, calibrate
from trellisd.hmm import HMM
from trellisd.trellis.forward_backward.surprise import filter_room, filter_step, moves_along, survey
from trellisd.trellis.forward_backward.workspace import matrix_into
from trellisd.trellis.kernels.moves import ANEW
from trellisd.trellis.timeline import Timeline

USUAL, UNFIT, MISSING = 1, 2, 3

_LIMIT = 12
_OUT_OF_ORDER = 20  # a likelihood ratio, which chance passes less than once in as many readings

# A device's memory. After these come each feature's readings in a row without it, and the row of
# the forward filter.
_UNUSUAL, _COUNT, _COMPLETE, _ABSENT = range(4)


class _Rules(Struct):
    bars: Floats  # these five are as in `calibrate`
    shared: Floats
    alone: Floats
    added: Floats
    absences: Floats
    atoms: Sizes  # the features where 0 has a probability
    allowances: Floats  # K x atoms x 2: what 0, and any other value, adds to the bar
    lags: int
    limit: float
    disorder: float  # the most that a reading's surprise may exceed that in its best state
    initial: Floats  # these three are as in `filter_steps`
    feeders: Sizes
    least: float


class Watch:
    """Judges the readings of any number of devices, each with `width` floats of memory.

    Zeros are a fresh device, and the first float is 1 while it is unusual.
    """

    def __init__(self, model: HMM, baseline: Any = None) -> None:
        emission, states = model.emission, len(model.states)
        assert emission
        self._model, self._baseline = model, baseline or calibrate(model)
        self.width = _ABSENT + emission.width + states
        feeders, least = survey(model)
        self._rules = _Rules(
            **{name: np.array(table, float).ravel() for name, table in self._baseline.items()},
            atoms=emission.atoms.nonzero()[0].copy(),
            allowances=_allowances(emission).ravel(),
            lags=emission.lags,
            limit=max(_LIMIT, emission.lags + 3),  # one glitch spoils as many readings as it leads
            disorder=math.log(_OUT_OF_ORDER * states),
            initial=model.initial,
            feeders=feeders,
            least=least,
        )

    def baseline(self) -> Any:
        """JSON that gives the same verdicts when passed again, in any process."""
        return self._baseline

    def follow(
        self,
        memory: OutMatrix,
        at: int,
        firsts: Sizes,
        ends: Sizes,
        readings: Matrix,
        scores: Matrix,
        timeline: Timeline | None,
    ) -> NDArray[np.int32]:
        """For each row 0, `USUAL`, `UNFIT`, or `MISSING` plus the number of a feature.

        Device g has the memory `memory[g, at : at + width]`, and the rows from `firsts[g]` up to
        `ends[g]`. How its rows are cut into calls changes nothing.
        """
        verdicts, moves = np.zeros(len(scores), np.int32), moves_along(self._model, timeline)
        _follow(self._rules, memory, at, firsts, ends, readings, scores, *moves, verdicts)
        return verdicts


def _allowances(emission: Emission) -> Floats:
    """A probability and a density are not on one scale. So a 0 stands as a missing value, with its
    surprise allowed for, and a state does not explain a kind of value that it rarely gives."""
    zeros = np.zeros((emission.state_count, emission.width))
    for factor in emission.factors:
        if factor.takes.atom:
            zeros[:, emission.columns.find(factor.features)] = factor.zeros
    zeros = zeros[:, emission.atoms]
    rare = RARE / max(zeros.shape[1], 1)
    surprise = -np.log(np.maximum(zeros, rare)).round(6) + 1e-4
    return np.dstack(
        [np.where(zeros < rare, -np.inf, surprise), np.where(1 - zeros < rare, -np.inf, 0)]
    )


@inline
def _bar(rules: _Rules, state: int, reading: Floats) -> float:
    """For a reading that may lack features.

    Both the sum of what the others have alone, and the whole less what the missing ones add, are
    at least the mean surprise of the others. Each is exact for independent features.
    """
    bar, alone, added = rules.bars[state], -rules.shared[state], 0.0
    first, atoms = state * len(reading), rules.atoms
    for feature in range(len(reading)):
        if math.isnan(reading[feature]):
            alone += rules.alone[first + feature]
            added += rules.added[first + feature]
    for at in range(len(atoms)):
        feature, cell = atoms[at], 2 * (state * len(atoms) + at)
        if reading[feature] == 0:
            alone += rules.alone[first + feature]
            added += rules.added[first + feature]
            bar += rules.allowances[cell]
        elif not math.isnan(reading[feature]):
            bar += rules.allowances[cell + 1]
    return float(bar - max(alone, added))


@inline
def _judge(rules: _Rules, own: OutFloats, reading: Floats, scores: Floats, surprise: float) -> int:
    overdue, missing, doubtful = -1, 0, False
    for feature in range(len(reading) - 1, -1, -1):
        if not math.isnan(reading[feature]):
            own[_ABSENT + feature] = 0
            continue
        own[_ABSENT + feature] += 1
        missing += 1
        doubtful |= 2 * own[_ABSENT + feature] > rules.absences[feature]
        if own[_ABSENT + feature] >= rules.absences[feature]:
            overdue = feature
    # A score that leans on earlier readings is on another scale if some of them were missing.
    judged = missing < len(reading) and own[_COMPLETE] >= rules.lags
    own[_COMPLETE] = 0 if missing else min(own[_COMPLETE] + 1, rules.lags)
    change, unusual = 0.0, own[_UNUSUAL] != 0
    if judged:
        fits, top, plain = False, -math.inf, not (missing or len(rules.atoms))
        for state in range(len(scores)):
            top = larger(top, scores[state])
            fits |= -scores[state] <= (rules.bars[state] if plain else _bar(rules, state, reading))
        change = -0.5 if fits & (surprise + top <= rules.disorder) else 1.0
    if unusual:
        change = -rules.limit if overdue >= 0 else -max(change, 0.0) if doubtful else -change
    own[_COUNT] = max(own[_COUNT] + change, 0.0)
    if own[_COUNT] < rules.limit and (unusual or overdue < 0):
        return 0
    own[_UNUSUAL], own[_COUNT] = not unusual, 0
    return USUAL if unusual else UNFIT if overdue < 0 else MISSING + overdue


@kernel(allocates=True)
def _follow(
    rules: _Rules,
    memory: OutMatrix,
    at: int,
    firsts: Sizes,
    ends: Sizes,
    readings: Matrix,
    scores: Matrix,
    transitions: Floats,
    costs: Floats,
    into: Ints,
    verdicts: OutInts,
) -> None:
    states, kept = scores.shape[1], _ABSENT + readings.shape[1]
    room = filter_room(states)
    for device in range(len(firsts)):
        own = memory[device][at : at + kept + states]
        for t in range(firsts[device], ends[device]):
            if matrix_into(into, t) == ANEW:
                own[_COMPLETE] = 0
            chain = rules.initial, transitions, costs, into[t:], rules.feeders, rules.least
            surprise = filter_step(*chain, scores[t], own[kept:], room)
            verdicts[t] = _judge(rules, own, readings[t], scores[t], surprise)
