"""Learning readings that depend on the readings before them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Matrix
from trellisd.hmm import Autoregressive
from trellisd.hmm.emission import Emission
from trellisd.learning.families.family import Parts
from trellisd.learning.families.gaussian import GaussianFamily
from trellisd.learning.families.spread import centre_and_scale


class AutoregressiveFamily(GaussianFamily):
    options = ("covariance", "order")

    @staticmethod
    def fixed_by(start: Any) -> dict[str, Any]:
        return {"order": start.order}

    def _read(self, sequences: Any, options: Mapping[str, Any], start: Any) -> None:
        self.order = read_count(options.get("order", 1), "order", 1)
        super()._read(sequences, options, start)

    def points(self) -> Matrix:
        """Where the series was, and how it moved from there."""
        levels = super().points()
        moves = np.diff(levels, axis=0, prepend=levels[:1])
        scales = [centre_and_scale(column)[1] or 1.0 for column in moves.T]
        return np.hstack([levels, moves / scales])

    def load(self, emission: Any) -> Parts:
        centres, scales = self._units
        intercepts = emission.intercepts + emission.coefficients.sum(axis=1) @ centres
        return {
            "means": (intercepts - centres) / scales,
            "slopes": (emission.coefficients * scales / scales[:, None]).swapaxes(1, 2),
            "covariances": emission.covariances / np.outer(scales, scales),
        }

    def fields(self, parts: Parts) -> Parts:
        (centres, scales), fields = self._units, super().fields(parts)
        slopes = parts["slopes"].reshape(*fields["means"].shape, self.order, self.width)
        coefficients = slopes.swapaxes(-3, -2) * scales[:, None] / scales
        return {
            "coefficients": coefficients,
            "intercepts": fields["means"] - coefficients.sum(axis=-3) @ centres,
            "covariances": fields["covariances"],
        }

    def emission(self, fields: Parts) -> Emission:
        return Autoregressive(**fields, features=self.features)
