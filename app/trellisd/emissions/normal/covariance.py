"""The kinds of covariance. A model may record its kind, so that a fit from it keeps to that."""

from typing import Any, Literal, get_args

import numpy as np

from trellisd.compiled import Floats
from trellisd.emissions.parameters import Option, read_choice
from trellisd.errors import InvalidRequest

Kind = Literal["full", "tied", "diagonal", "spherical"]  # in the order of the kernels' codes
KINDS: tuple[str, ...] = get_args(Kind)
COVARIANCE = Option("covariance", Kind, "The form of the covariances. `tied` is one for all.")

_RULES = {
    "tied": "the states' matrices differ",
    "diagonal": "some features are correlated",
    "spherical": "the features' variances differ, or they are correlated",
}


def kind_of(emission: Any) -> str:
    return emission.covariance or ("diagonal" if emission.covariances is None else "full")


def read_kind(kind: Any, variances: Floats | None, covariances: Floats | None) -> str | None:
    """`kind`, if the variances or the covariances are of that kind."""
    if kind is None or read_choice(kind, "emission.covariance", KINDS) == "full":
        return kind  # type: ignore[no-any-return]
    if covariances is None:
        assert variances is not None
        cells, correlated = variances.reshape(-1, variances.shape[-1]), False
        diagonals: Floats = cells
    else:
        cells = covariances.reshape(-1, *covariances.shape[-2:])
        diagonals = np.diagonal(cells, axis1=1, axis2=2)
        correlated = bool(np.count_nonzero(cells) > diagonals.size)
    if kind == "tied":
        holds = np.allclose(cells, cells[:1], 1e-6, 0)
    else:
        holds = not correlated and (
            kind == "diagonal" or np.allclose(diagonals, diagonals[:, :1], 1e-6, 0)
        )
    if not holds:
        raise InvalidRequest(f"emission.covariance is '{kind}', but {_RULES[kind]}. Leave it out.")
    return str(kind)
