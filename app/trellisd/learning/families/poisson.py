"""Learning the rates of counts."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import Cube, Floats, Matrix
from trellisd.errors import InvalidRequest
from trellisd.hmm import Poisson
from trellisd.hmm.readings import read_counts
from trellisd.learning.families.family import Observed, Parts
from trellisd.learning.kernels.structs import POISSON
from trellisd.learning.options import read_prior

# Beyond this, rounding swamps the differences between Poisson log-densities.
_LARGEST_COUNT = 1e12


class PoissonFamily(Observed):
    code = POISSON

    def _read(self, sequences: Any, options: Mapping[str, Any], start: Any) -> None:
        self._read_numbers(sequences, read_counts, start)
        self.columns = self.width
        if (self.readings > _LARGEST_COUNT).any():
            raise InvalidRequest(f"A count is over {_LARGEST_COUNT:g}. Use a gaussian emission.")

    @cached_property
    def _means(self) -> Floats:
        """As if a feature that is always 0 had counted one event."""
        means: Floats = np.maximum(np.nansum(self.readings, axis=0), 1) / self.seen.sum(axis=0)
        return means

    def free_parameters(self, states: int) -> int:
        return states * self.width

    def smoothing_prior(self, smoothing: float, states: int) -> dict[str, Any]:
        exposure = np.tile(smoothing / self._means, states)
        return {"rows_prior": np.full(len(exposure), smoothing), "exposure_prior": exposure}

    def bayes_prior(self, prior: Any, states: int) -> dict[str, Any]:
        prior, what, size = {} if prior is None else prior, "priors.emission", (states, self.width)
        read_fields(prior, what, (), ("shape", "rate"))
        shape = read_prior(prior.get("shape"), f"{what}.shape", 1.0, size)
        rate = read_prior(
            prior.get("rate"), f"{what}.rate", shape / self._means, size, (1e-13, 1e12)
        )
        if (shape / rate > _LARGEST_COUNT).any():
            raise InvalidRequest(f"{what} expects rates over {_LARGEST_COUNT:g}. Raise its rate.")
        return {"rows_prior": shape.reshape(-1), "exposure_prior": rate.reshape(-1)}

    def neutral(self) -> Parts:
        return {"rows": self._means}

    def soften(self, parts: Parts) -> None:
        np.maximum(parts["rows"], 0.05 * np.minimum(self._means, 1), out=parts["rows"])

    def points(self) -> Matrix:
        # The root of a Poisson count has much the same spread at every rate.
        return np.sqrt(np.where(self.seen, self.readings, self._means))

    def traits(self, parts: Parts) -> Cube:
        return np.sqrt(parts["rows"])

    def load(self, emission: Any) -> Parts:
        return {"rows": emission.rates}

    def fields(self, parts: Parts) -> Parts:
        return {"rates": parts["rows"]}

    def emission(self, fields: Parts) -> Poisson:
        return Poisson(**fields, features=self.features)
