"""Whether a device's readings still fit the model: the events `unusual` and `usual`.

A reading is a misfit if either part of its surprise is too large:

- in every state, -log p(reading | state) is over that state's bar (`calibration.py`);
- or it is far less likely after the readings before it than if states came in no order at all.

An autoregression follows a drift wherever it goes, so there a level far out is a misfit too.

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

_RECOVERY = 12  # the limit on the way back
_OUT_OF_ORDER = 40  # a likelihood ratio, which chance passes less than once in as many readings

# A device's memory. After these come each feature's readings in a row without it, and the row of
# the forward filter.
_UNUSUAL, _COUNT, _COMPLETE, _ABSENT = range(4)


class _Rules(Struct):
    bars: Floats  # these eight are as in `calibrate`
    shared: Floats
    alone: Floats
    added: Floats
    absences: Floats
    lows: Floats
    highs: Floats
    limit: float
    atoms: Sizes  # the features where 0 has a probability
    allowances: Floats  # K x atoms x 2: what 0, and any other value, adds to the bar
    lags: int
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
        limit = (tables := dict(self._baseline)).pop("limit")
        self._rules = _Rules(
            **{name: np.ravel(table).astype(float) for name, table in tables.items()},
            limit=limit,
            atoms=emission.atoms.nonzero()[0].copy(),
            allowances=_allowances(emission).ravel(),
            lags=emission.lags,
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
def _check_order(rules: _Rules, row: OutFloats, scores: Floats, surprise: float) -> bool:
    """If it fails, the filter goes on from the best state, so that no glitch leads it astray."""
    top = scores[0]
    for state in range(1, len(scores)):
        top = larger(top, scores[state])
    if surprise + top <= rules.disorder:
        return True
    for state in range(len(scores)):
        row[state] = 1.0 if scores[state] == top else 1e-9
    return False


@inline
def _judge(rules: _Rules, own: OutFloats, reading: Floats, scores: Floats, in_order: bool) -> int:
    overdue, missing, doubtful, astray = -1, 0, False, False
    for feature in range(len(reading) - 1, -1, -1):
        if not math.isnan(reading[feature]):
            own[_ABSENT + feature] = 0
            astray |= not rules.lows[feature] <= reading[feature] <= rules.highs[feature]
            continue
        own[_ABSENT + feature] += 1
        missing += 1
        doubtful |= 2 * own[_ABSENT + feature] > rules.absences[feature]
        if own[_ABSENT + feature] >= rules.absences[feature]:
            overdue = feature
    # A score that leans on earlier readings is on another scale if some of them were missing.
    judged = missing < len(reading) and own[_COMPLETE] >= rules.lags
    own[_COMPLETE] = 0 if missing else min(own[_COMPLETE] + 1, rules.lags)
    change, unusual = 1.0 if astray else 0.0, own[_UNUSUAL] != 0
    if judged and not astray:
        fits, plain = False, not (missing or len(rules.atoms))
        for state in range(len(scores)):
            fits |= -scores[state] <= (rules.bars[state] if plain else _bar(rules, state, reading))
        change = -0.5 if fits & in_order else 1.0
    if unusual:
        change = -_RECOVERY if overdue >= 0 else -max(change, 0.0) if doubtful else -change
    own[_COUNT] = max(own[_COUNT] + change, 0.0)
    if own[_COUNT] < (_RECOVERY if unusual else rules.limit) and (unusual or overdue < 0):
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
            in_order = _check_order(rules, own[kept:], scores[t], surprise)
            verdicts[t] = _judge(rules, own, readings[t], scores[t], in_order)
