"""Choosing between a law for each column and one normal law, or a mixture, for several together.

Each layout is fitted to some sequences, or stretches of one, and tried on the others. With labels,
those that decode them about as well as the best go on. Of those, the likeliest wins.

A device that training never saw often reads a little differently. So where errors remain, the laws
are also tried with a `blur`.
"""

import math
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix
from trellisd.hmm import HMM
from trellisd.learning.auto.families import COMPONENTS, log_widths
from trellisd.learning.auto.survey import Survey
from trellisd.learning.auto.trials import Fitter, Part, balanced, try_part
from trellisd.learning.glitches import isolated
from trellisd.trellis import decode_path

_FOLDS = 3
_ROWS = 3000  # of each state, to fit to
_TESTED = 60_000  # steps
_HANDICAP = 0.01  # on each reading, for each rank of a layout
_LONG_GAP = 1e4  # in mean gaps: between stretches that have nothing to do with each other
_BLUR = 0.03
_APART = ("categorical", "bernoulli", "von_mises")


def choose_layout(
    fit: Fitter, survey: Survey, parts: list[Part], path: Ints, labelled: bool
) -> list[Part]:
    """`parts` has one for each column."""
    numbers = [p for p in parts if p.type not in _APART and len(p.columns[0].distinct) > 1]
    if len(numbers) < 2:
        return parts
    contest, results = _Contest(fit, survey, path, labelled), list[_Result]()

    def enter(some: list[Part], rank: int, components: int = 1, **options: Any) -> _Result | None:
        layout = _together(parts, some, components, options) if some else parts
        if found := contest.try_layout(layout):
            results.append(_Result(layout, found[0], found[1] - _HANDICAP * rank))
        return results[-1] if found else None

    enter([], 0)
    if 1 < len(normal := [part for part in parts if part.type == "gaussian"]) < len(numbers):
        enter(normal, 1)
    for blur in {}, {"blur": _BLUR}:
        last = None
        for rank, components in enumerate((1, *COMPONENTS), 2 + len(blur)):
            now = enter(numbers, rank, components, **blur)
            if not now or (last and _is_hopeless(now, last, results)):
                break
            last = now
        if min((each.errors for each in results), default=0) < 10:
            break  # there is nothing for a blur to mend
    fewest = min((each.errors for each in results), default=0)
    close = [each for each in results if each.errors <= fewest + max(2 * math.sqrt(fewest), 3)]
    return max(close, key=lambda each: each.merit).layout if close else parts


class _Result(NamedTuple):
    layout: list[Part]
    errors: float
    merit: float


def _is_hopeless(now: _Result, last: _Result, results: list[_Result]) -> bool:
    """Whether to try no larger mixture: this one is behind the last, or far behind another."""
    rivals = [last, *(each._replace(merit=each.merit - 1) for each in results)]
    return any(now.errors >= each.errors and now.merit < each.merit for each in rivals)


def _together(
    parts: list[Part], some: list[Part], components: int, options: dict[str, Any]
) -> list[Part]:
    """`parts`, with one law in place of `some`."""
    columns = sorted(
        (part.columns[0] for part in some), key=lambda c: c.codes.std()
    )  # not as given
    family, size = (
        ("gaussian_mixture", {"components": components}) if components > 1 else ("gaussian", {})
    )
    joint = Part(family, tuple(columns), tuple((size | options).items()))
    return [*(part for part in parts if part.names[0] not in joint.names), joint]


class _Contest:
    def __init__(self, fit: Fitter, survey: Survey, path: Ints, labelled: bool) -> None:
        self._fit, self._path, self._states = fit, path, int(path.max()) + 1
        self._folds = _folds(survey, path)
        self._survey, self._labelled = survey, labelled
        self._parts: dict[Any, Part] = {}
        self._score = cache(self._score_part)

    def try_layout(self, layout: list[Part]) -> tuple[float, float] | None:
        """The errors and the mean log-probability of held-out steps, if it can be fitted."""
        self._parts |= {part.key: part for part in layout}
        errors, own = 0.0, []
        for fold, (_, tested) in enumerate(self._folds):
            each = [self._score(part.key, fold) for part in layout]
            if any(scores is None for scores in each):
                return None
            scores, truth = np.sum(each, axis=0), self._path[tested]
            own.append(scores[np.arange(len(tested)), truth])
            if self._labelled:
                errors += np.count_nonzero(self._decode(scores, tested) != truth)
        return errors, float(np.concatenate(own).mean())

    @cached_property
    def _chain(self) -> tuple[HMM, Floats | None]:
        """The moves of the labels, and the gaps in the unit of its rates."""
        gaps, cuts = self._survey.gaps, self._survey.series.bounds[1:-1]
        labels = np.split(self._path, cuts)
        if gaps is None:
            return self._fit(labels=labels, states=self._states).model, None
        gaps = np.where(np.isin(np.arange(len(gaps)), [0, *cuts]), 0, gaps)
        gaps = gaps / (gaps.mean() or 1)
        times = list(map(np.cumsum, np.split(gaps, cuts)))
        chain = self._fit(labels=labels, times=times, timed=True, states=self._states).model
        gaps[cuts] = _LONG_GAP
        return chain, gaps

    def _decode(self, scores: Matrix, rows: Ints) -> Ints:
        chain, gaps = self._chain
        if gaps is None:
            return decode_path(scores, model=chain).indices
        times = np.cumsum(np.where(np.diff(rows, prepend=-2) == 1, gaps[rows], _LONG_GAP))
        return decode_path(scores, model=chain, times=times).indices

    def _score_part(self, key: Any, fold: int) -> Any:
        part, (trained, tested), path = self._parts[key], self._folds[fold], self._path
        values = np.column_stack([column.values for column in part.columns])
        wild = np.any([isolated(c, path[trained]) for c in values[trained].T], axis=0)
        rows = balanced(path, trained[~wild], _ROWS)
        if not (trial := try_part(self._fit, part, values[rows], path[rows])):
            return None
        scores = trial.score(part.series(values[tested]))
        for column in part.columns:
            scores += log_widths(trial.emission.takes, column, column.values[tested])[:, None]
        # As `outliers` will, bound what one reading can say.
        floor = np.quantile(scores.max(axis=1), 0.05) - 30
        bounded: Matrix = np.full((len(tested), self._states), floor)
        bounded[:, trial.states] = scores.clip(floor, 0)
        return bounded


def _folds(survey: Survey, path: Ints) -> list[tuple[Ints, Ints]]:
    """The rows to fit to and the rows to try, for each fold."""
    blocks = [np.arange(a, b) for a, b in pairwise(survey.series.bounds)]
    codes: Floats = np.sum([column.codes for column in survey.columns], axis=0)
    blocks.sort(key=lambda rows: (len(rows), path[rows].sum(), codes[rows].sum()))
    if len(blocks) < 2 * _FOLDS:
        blocks = np.array_split(np.concatenate(blocks), 2 * _FOLDS)
    folds = [np.concatenate(blocks[first::_FOLDS]) for first in range(_FOLDS)]
    return [
        (np.concatenate(folds[:at] + folds[at + 1 :]), _stretches(fold))
        for at, fold in enumerate(folds)
    ]


def _stretches(rows: Ints) -> Ints:
    """No more than a fold's share of `_TESTED`, in runs of 500."""
    every = -(-len(rows) * _FOLDS // _TESTED)
    kept: Ints = rows[np.arange(len(rows)) // 500 % max(every, 1) == 0]
    return kept
