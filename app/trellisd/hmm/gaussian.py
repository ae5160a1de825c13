"""Readings that are normal around a mean for each state."""

from typing import Any, ClassVar

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, OutMatrix
from trellisd.errors import InvalidRequest
from trellisd.hmm.emission import Emission
from trellisd.hmm.normal import (
    colour_noise,
    diagonal_table,
    estimate_work,
    full_table,
    score_diagonal,
    score_full,
)
from trellisd.hmm.parameters import read_array, read_covariances, require


class Gaussian(Emission):
    """`means` is K x D, with `variances` K x D or `covariances` K x D x D."""

    type = "gaussian"
    required: ClassVar[tuple[str, ...]] = ("means",)
    optional = ("variances", "covariances")

    def __init__(
        self, means: Any, variances: Any = None, covariances: Any = None, features: Any = None
    ) -> None:
        self._set_normals(means, variances, covariances, features, "states", {})

    def _set_normals(
        self,
        means: Any,
        variances: Any,
        covariances: Any,
        features: Any,
        layout: str,
        sizes: dict[str, int],
    ) -> None:
        """Read a normal for each cell of `layout`. Kernels see the cells as one flat axis."""
        if (variances is None) == (covariances is None):
            raise InvalidRequest(
                f'A {self.type} emission needs either "variances" or "covariances", and not both.'
            )
        self.means = read_array(means, "emission.means", f"{layout} x features", sizes)
        width = sizes["features"]
        self._centres = self.means.reshape(-1, width)
        if covariances is None:
            what = "emission.variances"
            variances = read_array(variances, what, f"{layout} x features", sizes)
            require(variances > 0, variances, what, "a variance must be above 0")
            self._table = diagonal_table(self._centres, variances.reshape(-1, width))
            self._factors = np.sqrt(variances.reshape(-1, width))
        else:
            covariances = read_covariances(covariances, layout, sizes)
            self._table = full_table(self._centres, covariances.reshape(-1, width, width))
            self._factors = np.linalg.cholesky(covariances.reshape(-1, width, width))
        self.variances: Floats | None = variances
        self.covariances: Floats | None = covariances
        gaps = 0 if covariances is None else len(self._table) * width**3 / 4
        work = estimate_work(self._table, gaps) + len(self._centres)
        super().__init__(sizes["states"], width, features, work)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        (score_diagonal if self.covariances is None else score_full)(self._table, readings, scores)

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        readings = random.standard_normal((len(path), self.width))
        if self.covariances is None:
            readings *= self._factors.take(path, axis=0)
            readings += self._centres.take(path, axis=0)
        else:
            colour_noise(self._centres, self._factors, path, readings)
        return readings

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        return ahead @ self.means
