"""Readings that are normal around a mean for each state: p(x | k) = N(x; means[k], S[k])."""

from typing import Any, ClassVar

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, OutMatrix
from trellisd.emissions.emission import Emission
from trellisd.emissions.normal import densities
from trellisd.emissions.normal.covariance import COVARIANCE, read_kind
from trellisd.emissions.normal.learner import NormalLearner
from trellisd.emissions.outliers import OUTLIERS
from trellisd.emissions.parameters import Parameter, positive_definite, require
from trellisd.errors import InvalidRequest


def _positive(variances: Floats, what: str) -> Floats:
    require(variances > 0, variances, what, "a variance must be above 0")
    return variances


def normal_parameters(cells: str) -> tuple[Parameter, ...]:
    """Of one normal law for each of `cells`."""
    return (
        Parameter("means", f"{cells} x features"),
        Parameter("variances", f"{cells} x features", _positive, required=False),
        Parameter("covariances", f"{cells} x features x features", positive_definite, False),
    )


class Gaussian(Emission):
    """Give `variances`, or else `covariances`."""

    type = "gaussian"
    summary = "Measurements"
    parameters: ClassVar[tuple[Parameter, ...]] = normal_parameters("states")
    options = (COVARIANCE, OUTLIERS)
    learner = NormalLearner
    means: Floats
    variances: Floats | None
    covariances: Floats | None

    def __init__(
        self,
        means: Any,
        variances: Any = None,
        covariances: Any = None,
        features: Any = None,
        covariance: Any = None,
        **others: Any,
    ) -> None:
        if (variances is None) == (covariances is None):
            raise InvalidRequest(
                f'A {self.type} emission needs either "variances" or "covariances", and not both.'
            )
        super().__init__(
            features, means=means, variances=variances, covariances=covariances, **others
        )
        self.covariance = read_kind(covariance, self.variances, self.covariances)
        # Kernels see all the normal laws along one axis.
        width, gaps = self.width, 0.0
        self._centres = centres = self.means.reshape(-1, width)
        if self.variances is not None:
            self._table = densities.diagonal_table(centres, self.variances.reshape(-1, width))
            self._factors = np.sqrt(self.variances.reshape(-1, width))
        elif self.covariances is not None:
            matrices, no_slopes = self.covariances.reshape(-1, width, width), (*centres.shape, 0)
            self._table = densities.regression_table(np.empty(no_slopes), centres, matrices)
            self._factors = np.linalg.cholesky(matrices)
            gaps = len(self._table) * width**3 / 4
        self.work = densities.estimate_work(self._table, gaps) + len(centres)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        if self.covariances is None:
            densities.score_diagonal(self._table, readings, scores)
        else:
            densities.score_regression(self._table, 0, readings, scores)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        readings = random.standard_normal((len(path), self.width))
        if self.covariances is None:
            readings *= self._factors.take(path, axis=0)
            readings += self._centres.take(path, axis=0)
        else:
            densities.colour_noise(self._centres, self._factors, path, readings)
        return readings
