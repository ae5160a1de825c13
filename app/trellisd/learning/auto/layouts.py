"""Choosing between a law for each column and one normal law, or a mixture, for several together.

Each layout is fitted to some sequences, or stretches of one, and tried on the others. With labels,
those that decode them about as well as the best go on. Of those, the likeliest wins.
"""

import math
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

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
_HANDICAP = 0.01  # on each reading, for each step down the list of layouts
_LONG_GAP = 1e4  # in mean gaps: between stretches that have nothing to do with each other
_APART = ("categorical", "bernoulli", "von_mises")


def choose_layout(
    fit: Fitter, survey: Survey, parts: list[Part], path: Ints, labelled: bool
) -> list[Part]:
    """`parts` has one for each column."""
    layouts = _layouts(parts)
    if len(layouts) == 1:
        return parts
    contest = _Contest(fit, survey, path)
    results: list[tuple[list[Part], float, float]] = []
    for at, layout in enumerate(layouts):
        if (result := contest.try_layout(layout, labelled)) is None:
            continue
        errors, merit = result[0], result[1] - _HANDICAP * at
        results.append((layout, errors, merit))
        is_mixture = layout[-1].type == "gaussian_mixture" and at > 0
        if is_mixture and len(results) > 1 and errors >= results[-2][1] and merit < results[-2][2]:
            break  # a larger one would do no better
    fewest = min((errors for _, errors, _ in results), default=0)
    close = [each for each in results if each[1] <= fewest + max(2 * math.sqrt(fewest), 3)]
    return max(close, key=lambda each: each[2])[0] if close else parts


def _layouts(parts: list[Part]) -> list[list[Part]]:
    """From the plainest on."""

    def together(some: list[Part], family: str, **options: Any) -> list[Part]:
        # In an order that does not follow the user's.
        columns = sorted((part.columns[0] for part in some), key=lambda c: c.codes.std())
        joint = Part(family, tuple(columns), tuple(options.items()))
        return [*(part for part in parts if part.names[0] not in joint.names), joint]

    normal = [part for part in parts if part.type == "gaussian"]
    numbers = [p for p in parts if p.type not in _APART and len(p.columns[0].distinct) > 1]
    layouts = [parts]
    if 1 < len(normal) < len(numbers):
        layouts.append(together(normal, "gaussian"))
    if len(numbers) > 1:
        layouts.append(together(numbers, "gaussian"))
        layouts += [together(numbers, "gaussian_mixture", components=each) for each in COMPONENTS]
    return layouts


class _Contest:
    def __init__(self, fit: Fitter, survey: Survey, path: Ints) -> None:
        self._fit, self._path, self._states = fit, path, int(path.max()) + 1
        self._folds = _folds(survey, path)
        self._survey = survey
        self._parts: dict[Any, Part] = {}
        self._score = cache(self._score_part)

    def try_layout(self, layout: list[Part], labelled: bool) -> tuple[float, float] | None:
        """The errors and the mean log-probability of held-out steps, if it can be fitted."""
        self._parts |= {part.key: part for part in layout}
        errors, own = 0.0, []
        for fold, (_, tested) in enumerate(self._folds):
            each = [self._score(part.key, fold) for part in layout]
            if any(scores is None for scores in each):
                return None
            scores, truth = sum(each), self._path[tested]
            own.append(scores[np.arange(len(tested)), truth])
            if labelled:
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
    return rows[np.arange(len(rows)) // 500 % max(every, 1) == 0]
