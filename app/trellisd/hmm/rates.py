"""Checking the fields of a model whose moves depend on time or on covariates."""

import math
from typing import Any

import numpy as np

from trellisd.checks import read_amount, read_ids
from trellisd.compiled import Cube, Matrix
from trellisd.emissions.parameters import read_array, require
from trellisd.errors import InvalidRequest, TooLarge, shown

LARGEST = 1e100  # of a rate, an effect or a covariate, so that their products are finite
MAX_TIMED_STATES = 256  # each step multiplies matrices, which takes K^3


def read_rates(value: Any, sizes: dict[str, int]) -> Matrix:
    """The rate matrix Q. Whatever its diagonal was, it now makes each row sum to 0."""
    rates = read_array(value, "transition_rates", "states x states", sizes)
    check_timed_states(len(rates))
    np.fill_diagonal(rates, 0.0)
    within = (rates >= 0) & (rates <= LARGEST)
    require(within, rates, "transition_rates", f"a rate lies between 0 and {LARGEST:g}")
    np.fill_diagonal(rates, [0.0 - math.fsum(row) for row in rates.tolist()])
    return rates


def check_timed_states(states: int) -> None:
    if states > MAX_TIMED_STATES:
        raise TooLarge(
            f"A timed model has at most {MAX_TIMED_STATES} states, and this has {states:,}. "
            "Use fewer, or a model with transitions."
        )


def read_clock(timed: bool, min_gap: Any, per_second: Any) -> tuple[float, bool | None]:
    if not timed and (min_gap or per_second is not None):
        name = "min_gap" if min_gap else "per_second"
        raise InvalidRequest(f"{name} belongs to a model with transition_rates. Leave it out.")
    if per_second is not None and not isinstance(per_second, bool):
        raise InvalidRequest(f"per_second is {shown(per_second)}. Use true or false.")
    return 0.0 if min_gap is None else read_amount(min_gap, "min_gap") + 0.0, per_second


def read_effects(
    covariates: Any, effects: Any, sizes: dict[str, int]
) -> tuple[tuple[str, ...], Cube | None]:
    if covariates is None and effects is None:
        return (), None
    if covariates is None or effects is None:
        raise InvalidRequest("covariates and effects go together. Give both, or neither.")
    names = read_ids(covariates, "covariates")
    sizes["covariates"] = len(names)
    array = read_array(effects, "effects", "states x states x covariates", sizes)
    require(np.abs(array) <= LARGEST, array, "effects", f"an effect is at most {LARGEST:g} in size")
    moving = ~np.eye(len(array), dtype=bool)[:, :, None]
    require(
        moving | (array == 0), array, "effects", "the diagonal must be 0, as it is the baseline"
    )
    return names, array
