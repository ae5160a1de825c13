"""Rough states, where labels do not give them.

A law that fits a column badly gains more by splitting its readings than by finding states. So the
pilot leaves out columns that have no memory, and gives the others the family that suits all their
readings together. If its states still do not last, it tries the readings' ranks, as symbols: those
can gain only from what lasts.

On one column, a law with exact values, such as zeros, can take brief events into the state around
them at no cost. Normal laws cannot, so their states are preferred where they do as well.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trellisd.compiled import Matrix
from trellisd.hmm import HMM, posterior
from trellisd.learning.auto.families import choose_family
from trellisd.learning.auto.survey import Column, Survey
from trellisd.learning.auto.trials import Fitter, Part
from trellisd.learning.glitches import has_memory
from trellisd.learning.result import Fit

_LASTING = 0.6  # of `_persistence`, which is 0.53 where two states each stay with probability 0.9
_CHANCE = 5  # what a needless state may gain in AIC


class Pilot:
    def __init__(self, fit: Fitter, survey: Survey) -> None:
        self._survey = survey
        columns = [each for each in survey.columns if has_memory(each.codes)] or survey.columns
        columns = sorted(columns, key=lambda column: column.codes.std())  # not the user's order
        as_one = np.zeros(len(survey.series), np.int32)
        self._parts = [choose_family(fit, column, as_one, mixtures=False) for column in columns]
        self._ranks = list(map(_ranked, columns))
        self._last: tuple[Fit, Matrix] | None = None

    def weigh(self, fit: Fitter, states: tuple[str, ...]) -> Matrix:
        """The probability of each state at each step. `fit` knows any labels."""
        result, weights = self._first(fit, states)
        if len(states) == 1:
            return weights
        if len(self._parts) == 1 and _has_exact_values(self._parts[0], len(states)):
            levels = self._run(fit, [Part("gaussian", self._parts[0].columns)], states)[1]
            path = np.array(states, object)[levels.argmax(axis=1)]
            held = partial(fit, labels=self._survey.split(path))
            rival = self._run(held, self._parts, states)[0]
            if result.log_likelihood - rival.log_likelihood < len(states) * math.log(len(path)):
                result, weights = rival, levels
        if (persistence := _persistence(result.model, weights)) < _LASTING:
            ranked, other = self._run(fit, self._ranks, states)
            lasts = _persistence(ranked.model, other) > persistence + 0.1
            if lasts and ranked.bic < _bic_without_states(self._ranks):
                return other
        return weights

    def has_spare(self, fit: Fitter, states: tuple[str, ...]) -> bool:
        """Whether one state fewer does as well. By BIC, a faint state would pass for none."""
        fewer, asked = self._run(fit, self._parts, states[1:])[0], self._first(fit, states)[0]
        return fewer.aic <= asked.aic + _CHANCE

    def _first(self, fit: Fitter, states: tuple[str, ...]) -> tuple[Fit, Matrix]:
        """The run with the columns' own families, which `has_spare` and `weigh` share."""
        if not self._last or self._last[0].model.states != states:
            self._last = self._run(fit, self._parts, states)
        return self._last

    def _run(self, fit: Fitter, parts: list[Part], states: tuple[str, ...]) -> tuple[Fit, Matrix]:
        columns = [part.columns[0] for part in parts]
        emission = {"type": "independent", "parts": [part.request(guarded=False) for part in parts]}
        tolerance = max(1e-4 * len(self._survey.series), 0.1)
        result = fit(
            self._survey.sequences(columns), emission=emission, states=states, tolerance=tolerance
        )
        whole = Part("", tuple(columns)).series(np.column_stack([c.values for c in columns]))
        return result, posterior(whole, model=result.model).smoothed


def _has_exact_values(part: Part, states: int) -> bool:
    """Whether its law has exact values that could each be a state: a few numbers, or a zero that
    stands clear of the other readings."""
    column, options = part.columns[0], dict(part.options)
    if column.symbols or not {"zeros", "symbols"} & options.keys():
        return False
    others = column.distinct[1:]
    clear = "zeros" in options and others[0] > max(np.quantile(others, 0.1) / 2, 1.5 * column.step)
    return bool(clear) or len(column.distinct) <= states


def _ranked(column: Column) -> Part:
    symbols = tuple(map(str, range(column.codes.max() + 1)))
    values = np.where(column.codes < 0, np.nan, column.codes)
    return Part(
        "categorical", (replace(column, values=values, symbols=symbols),), (("symbols", symbols),)
    )


def _persistence(model: HMM, weights: Matrix) -> float:
    """How much of the doubt about a state is removed by knowing the one before: 0 to 1."""
    shares = weights.mean(axis=0)
    left = shares @ _entropy(model.transitions)
    return float(1 - left / max(_entropy(shares), 1e-12))


def _entropy(probabilities: Any) -> Any:
    return -(probabilities * np.log(np.maximum(probabilities, 1e-300))).sum(axis=-1)


def _bic_without_states(ranks: list[Part]) -> float:
    bic = 0.0
    for part in ranks:
        counts = np.bincount(part.columns[0].codes + 1)[1:]
        bic += 2 * counts.sum() * _entropy(counts / counts.sum())
        bic += (len(counts) - 1) * math.log(counts.sum())
    return bic
