"""Choosing the family of one column, given the states: by BIC, where the plainer law has a start.

Laws of counts give probabilities and others give densities. They are compared as the probability of
a reading's rounding interval, so the choice does not depend on the unit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Ints
from trellisd.emissions.support import Support
from trellisd.learning.auto.survey import Column
from trellisd.learning.auto.trials import Fitter, Part, Trial, balanced, try_part
from trellisd.learning.glitches import isolated

COMPONENTS = (2, 4, 8)
_ROWS = 1500  # of each state
# What a family must gain on each reading to be worth it.
_PLAIN, _SHAPED, _FREE = 0.0, 0.003, 0.015


def choose_only_family(fit: Fitter, column: Column, path: Ints, mixtures: bool) -> Part:
    """For a column with no other beside it to pin the states.

    A state that always reads the same needs only a narrow normal law. A richer one has parts to
    spare, which EM would use to swallow brief events of other states.
    """
    varying = replace(column, values=np.where(_steady(column.values, path), np.nan, column.values))
    some = not column.symbols and 0 < len(varying.distinct) < len(column.distinct)
    if some and choose_family(fit, varying, path, mixtures).type == "gaussian":
        return Part("gaussian", (column,))
    return choose_family(fit, column, path, mixtures)


def choose_family(fit: Fitter, column: Column, path: Ints, mixtures: bool) -> Part:
    candidates = list(_candidates(column, path, mixtures))
    if len(candidates) == 1:
        return candidates[0][0]
    usable = np.flatnonzero(~np.isnan(column.values) & ~isolated(column.values, path))
    rows = balanced(path, usable[np.argsort(column.values[usable])], _ROWS)
    values, best, highest = column.values[rows], candidates[0][0], -math.inf
    for part, handicap in candidates:
        components = dict(part.options).get("components", 0)
        if components > 2 * dict(best.options).get("components", 1):
            break  # a smaller mixture was no help
        if trial := try_part(fit, part, values[:, None], path[rows]):
            merit = _log_probabilities(part, trial, values, path[rows]).sum()
            merit -= trial.size * math.log(len(rows)) / 2 + handicap * (len(rows) + 500)
            if merit > highest:
                best, highest = part, merit
    return best


def _candidates(column: Column, path: Ints, mixtures: bool) -> Iterator[tuple[Part, float]]:
    """The families that can take its readings, each with its handicap."""

    def part(family: str, **options: object) -> Part:
        return Part(family, (column,), tuple(options.items()))

    low, high, kinds = column.distinct[0], column.distinct[-1], len(column.distinct)
    if column.symbols:
        yield part("categorical", symbols=column.symbols), _PLAIN
        return
    if column.whole and low >= 0 and high <= 1:
        yield part("bernoulli"), _PLAIN
        return
    yield part("gaussian"), _PLAIN
    if kinds < (2 if mixtures else 3):  # one state that had both values would leave none to find
        return
    if column.whole and 0 <= low < 20 and column.step < 1.5:  # or a mere rounding could be a count
        for zeros in [{}, {"zeros": True}][: 1 + (low == 0)]:
            yield part("poisson", **zeros), -_SHAPED
            yield part("negative_binomial", **zeros), _PLAIN
    few = kinds <= 12 and (mixtures or high - low + 1 == kinds)
    if column.whole and few and not _has_levels(column.values, path):
        symbols = tuple(str(int(value)) for value in column.distinct)
        yield part("categorical", symbols=symbols), _FREE
    in_radians = (low >= -3.15 and high <= 3.15) or (low >= 0 and high < 6.3)
    if in_radians and high - low > 5.5 and not column.whole:
        yield part("von_mises"), _SHAPED
    if low >= 0:
        zeros = {"zeros": True} if low == 0 else {}
        yield part("gamma", **zeros), _SHAPED
        yield part("lognormal", **zeros), _SHAPED
    yield part("student_t"), _SHAPED
    for components in COMPONENTS * mixtures:
        yield part("gaussian_mixture", components=components), _FREE * math.log2(components)


def _has_levels(values: Floats, path: Ints) -> bool:
    """Whether two states hardly ever reach each other's medians. The numbers are then a measure,
    and as symbols they could not tell where a new value belongs."""
    seen = ~np.isnan(values)
    groups = (values[seen & (path == state)] for state in np.unique(path[seen]))
    low, middle, high = np.transpose([np.quantile(group, [0.01, 0.5, 0.99]) for group in groups])
    return bool(((high[:, None] < middle) & (middle[:, None] < low)).any())


def _steady(values: Floats, path: Ints) -> Any:
    """A mask of the steps whose state always reads the same."""
    groups = {state: values[path == state] for state in np.unique(path).tolist()}
    return np.isin(path, [k for k, g in groups.items() if np.fmin.reduce(g) == np.fmax.reduce(g)])


def _log_probabilities(part: Part, trial: Trial, values: Floats, path: Ints) -> Floats:
    distinct, places = np.unique(values, return_inverse=True)
    scores = trial.score(part.series(distinct[:, None]))
    scores += log_widths(trial.emission.takes, part.columns[0], distinct)[:, None]
    # A density that is narrower than the rounding would claim more than all the probability.
    scores -= np.maximum(np.logaddexp.reduce(scores, axis=0), 0)
    found: Floats = scores[places, np.searchsorted(trial.states, path)]
    return found


def log_widths(takes: Support, column: Column, values: Floats) -> Floats:
    """What turns each value's log-density into a log-probability."""
    exact = takes.whole | takes.symbolic | (takes.atom & (values == 0)) | np.isnan(values)
    return np.where(exact, 0.0, math.log(column.step))
