"""The small fits that choices are made by, and how their scores compare."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Ints, Matrix
from trellisd.data import Columns, Series
from trellisd.emissions import Emission
from trellisd.errors import InvalidRequest
from trellisd.learning.auto.survey import Column
from trellisd.learning.result import Fit

Fitter = Callable[..., Fit]
"""`fit`, with the caller's seed, limits and progress."""


class Part(NamedTuple):
    """A family and its options, for some columns."""

    type: str
    columns: tuple[Column, ...]
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.type, self.names, self.options

    def request(self, guarded: bool) -> dict[str, Any]:
        """As a fit's `emission`. If `guarded`, no reading can be an error or do much harm."""
        request = {"type": self.type, "features": self.names, **dict(self.options)}
        guard = "ignore_unknown" if "symbols" in request else "outliers"
        return request | ({guard: True} if guarded else {})

    def series(self, values: Matrix) -> Series:
        return Series(values, Columns(tuple(column.symbols for column in self.columns), self.names))


class Trial(NamedTuple):
    emission: Emission
    states: Ints  # those that it has rows for
    size: int  # its free parameters, but for the chain's

    def score(self, readings: Series) -> Matrix:
        return self.emission.score(self.emission.read(readings).values)


def try_part(fit: Fitter, part: Part, values: Matrix, path: Ints) -> Trial | None:
    """Fit `part` to rows in any order, whose states are known. None if they are too few."""
    states, labels = np.unique(path, return_inverse=True)
    try:
        result = fit(
            [part.series(values)],
            labels=[labels],
            emission=part.request(guarded=False),
            restarts=2,
            max_iterations=30,
            tolerance=0.1,
        )
    except InvalidRequest:
        return None
    size = round(result.aic / 2 + result.log_likelihood) - (len(states) ** 2 - 1)
    return Trial(result.model.emission, states, size)


def balanced(path: Ints, order: Any, most: int) -> Ints:
    """Up to `most` rows of each state, spread evenly along `order`, and then shuffled."""
    rows = []
    for state in np.unique(path[order]):
        own = order[path[order] == state]
        count = min(len(own), most)
        rows.append(own[((np.arange(count) + 0.5) * len(own) / count).astype(np.int64)])
    return np.random.default_rng(0).permutation(np.concatenate(rows))
