"""Covariates, which readings carry after their features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Matrix
from trellisd.data import Columns, Series
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm.rates import LARGEST


def with_covariates(features: Columns | None, names: tuple[str, ...]) -> Columns:
    """The columns of a reading: any `features`, and then the covariates."""
    own = Columns((None,) * len(names), names, frozenset(range(len(names))))  # true counts as 1
    if features is None:
        return own
    if not features.names:
        raise InvalidRequest(
            "Readings carry covariates by name, so their features need names too. Give the "
            'emission "features".'
        )
    check_apart(features.names, names)
    return Columns.joined([features, own])


def check_apart(features: Sequence[Any], names: tuple[str, ...]) -> None:
    if both := [name for name in names if name in features]:
        raise InvalidRequest(
            f"{shown(both[0])} is both a feature and a covariate, but a reading cannot explain "
            "the move into its own step. Use it as one of them."
        )


def filled(covariates: Series, first_step: int = 0, last: Floats | None = None) -> Matrix:
    """T x C, where a missing value repeats the one before it in its sequence, or else `last`."""
    values = covariates.values
    if np.abs(values).max(initial=0.0) <= LARGEST:  # false if any is missing
        return values
    _refuse(covariates, np.abs(values) > LARGEST, first_step, f"is past {LARGEST:g} in size")
    if last is not None:
        values = values.copy()
        values[0] = np.where(np.isnan(values[0]), last, values[0])
    given = ~np.isnan(values)
    given[covariates.bounds[:-1]] = True
    latest = np.maximum.accumulate(given * np.arange(len(values))[:, None])
    values = np.take_along_axis(values, latest, axis=0)
    fault = "is missing, and there is no earlier one to repeat. Give it with the first reading"
    _refuse(covariates, np.isnan(values), first_step, fault)
    return values


def _refuse(covariates: Series, wrong: Any, first_step: int, fault: str) -> None:
    if wrong.any():
        row, column = map(int, np.argwhere(wrong)[0])
        sequence, step = covariates.locate(row)
        where = f"step {first_step + step}" + f" of sequence {sequence}" * bool(covariates.lengths)
        name = shown(covariates.columns.name(column))
        raise InvalidRequest(f"The covariate {name} at {where} {fault}.", first_step + step)
