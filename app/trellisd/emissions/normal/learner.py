"""Learning normal readings. A mixture adds an axis of components, and an autoregression lags."""

from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from trellisd.checks import read_fields
from trellisd.compiled import (
    Cube,
    Floats,
    Ints,
    Matrix,
    OutFloats,
    OutMatrix,
    Random,
    Sizes,
    kernel,
)
from trellisd.emissions.collapse import Collapse, VarianceGuard
from trellisd.emissions.learner import Kernels, Learner, Parameters, Request, out_of_proportion
from trellisd.emissions.matrices import factor
from trellisd.emissions.normal import densities
from trellisd.emissions.normal.covariance import COVARIANCE, KINDS, kind_of
from trellisd.emissions.normal.moments import gather_moments
from trellisd.emissions.normal.regression import update_regressions
from trellisd.emissions.normal.structs import (
    ABSENT,
    DIAGONAL,
    PARTIAL,
    WHOLE,
    Regression,
    components_in,
)
from trellisd.emissions.parameters import Option, read_choice, read_prior
from trellisd.emissions.scales import LARGEST, Spread, Standardised, thinned

_BLUR = Option(
    "blur",
    Annotated[float, Meta(ge=0, le=1)],
    "Add this share of a feature's overall variance to its variance in every state.",
)


class NormalLearner(Learner):
    """It works on standardised readings, so that no unit or offset matters."""

    options: ClassVar[tuple[Option, ...]] = (COVARIANCE, _BLUR)
    prior_fields: ClassVar[tuple[str, ...]] = ("mean", "mean_weight", "scale", "degrees_of_freedom")
    renamed: tuple[tuple[str, str], ...] = (("variances", "covariances"),)
    order = 0
    component_axis: tuple[int, ...] = ()

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        width, count, cells = self.width, states * self.components, (states, *self.component_axis)
        self.kind = self._read_kind()
        self._blur = float(read_prior(request.options.get("blur"), "emission.blur", 0, (), (0, 1)))
        self.correlated = KINDS.index(self.kind) < DIAGONAL
        self.shapes = {
            "means": (*cells, width),
            "slopes": (*cells, width, self.order * width),
            "covariances": (*cells, width, width),
            "usage": cells,
        }
        self._inputs = inputs = 1 + self.order * width
        triangle, size = width * (width + 1) // 2, inputs + width
        variances = (count * triangle, triangle, count * width, count)[KINDS.index(self.kind)]
        self.freedom = {
            "means": count * width,
            "slopes": count * width * (inputs - 1),
            "covariances": variances,
        }
        # What one component needs for a covariance that is not singular.
        self._least_readings = inputs + (width if self.kind == "full" else 1)
        self._partial = np.count_nonzero(self._presence == PARTIAL)
        self.countable = not self._partial
        step = 1 + size / 2 + size * (size if self.correlated else inputs) / 6
        update = 200 + size * size * (4 + inputs + width * (self.correlated or self.order > 0))
        filling = self._partial * width ** (2 + self.correlated)
        self.work = count * (self.steps * step + filling + update)
        self.room = count * size * size

    def _read_kind(self) -> str:
        start, options = self.request.start, self.request.options
        default = kind_of(start) if start else "diagonal" if self.width == 1 else "full"
        return read_choice(options.get("covariance", default), "covariance", KINDS)

    @cached_property
    def _presence(self) -> Ints:
        seen = self.request.features_seen
        whole = seen == self.width
        presence = np.full(len(whole), WHOLE, np.int32)
        presence[~whole] = np.where(seen[~whole], PARTIAL, ABSENT)
        if self.order:
            # A step needs `order` whole readings before it, in its own sequence.
            steps, firsts = np.arange(len(whole)), self.request.series.bounds[:-1]
            run_start = np.where(np.roll(whole, 1), 0, steps)
            run_start[firsts] = firsts
            presence[steps - np.maximum.accumulate(run_start) < self.order] = ABSENT
        return presence

    def readings_needed(self) -> tuple[int, int]:
        count, usable = self.states * self.components, int(np.count_nonzero(self._presence))
        if self.kind == "tied":
            return count * self._inputs + self.width, usable
        return count * self._least_readings, usable

    @cached_property
    def standard(self) -> Standardised:
        # Centring would mix a held intercept with the slopes.
        centred = not (self.order and "means" in self.held)
        return Standardised.of(self.readings, self.kind == "spherical", centred)

    @cached_property
    def guard(self) -> VarianceGuard:
        values, rows = self.standard.values, None
        if self.order or self.correlated:
            steps = thinned(np.flatnonzero(self._presence == WHOLE))
            lags = [values.take(steps - lag, axis=0) for lag in (*range(1, self.order + 1), 0)]
            rows = np.column_stack([np.ones(len(steps)), *lags])
        spread = Spread.of(values, self.states * self.components, rows, self.correlated)
        exact = self.request.labelled and self.components == 1
        return VarianceGuard(values, spread, exact, pooled=self.kind == "spherical")

    def kernels(self) -> Kernels:
        return Kernels(self._data, _score, _update)

    def kernels_for(self, steps: Sizes) -> Kernels:
        """Of these steps alone, which only readings with no lags can be."""
        data, presence = self._data.copy(), self._presence[steps]
        data.readings, data.presence = self.standard.values[steps].reshape(-1), presence
        data.partial, data.bounds = bool((presence == PARTIAL).any()), np.array([0, len(steps)])
        return Kernels(data, _score, _update)

    @cached_property
    def _data(self) -> Regression:
        return Regression(
            width=self.width,
            order=self.order,
            covariance=KINDS.index(self.kind),
            readings=self.standard.values.reshape(-1),
            presence=self._presence,
            partial=bool(self._partial),
            bounds=self.request.series.bounds,
            floors=self.guard.floors,
            blur=self._blur,
            **{f"holds_{name}": name in self.held for name in ("means", "slopes", "covariances")},
            **(self._inverse_wishart_prior() if self.request.smoothing is None else {}),
        )

    def read_prior(self, name: str, default: Any, *limits: Any) -> Floats:
        prior, what = self.request.prior, self.request.prior_name
        read_fields({} if prior is None else prior, what, (), self.prior_fields)
        return read_prior((prior or {}).get(name), f"{what}.{name}", default, *limits)

    def _inverse_wishart_prior(self) -> dict[str, Any]:
        standard, spread, each = self.standard, self.guard.spread, (self.width,)
        # By default a mean may lie some three deviations of all the data from their centre.
        overall = np.maximum(np.nanmean(standard.values**2, axis=0), 1)
        weight = 0.1 * (spread.deviations**2 / overall).min()
        mean = self.read_prior("mean", standard.centres, each, (-LARGEST, LARGEST))
        mean = (mean - standard.centres) / standard.scales
        scale = self.read_prior("scale", 0, each, (1e-200, 1e100))
        scatter = np.diag(scale / standard.scales**2) if scale.any() else spread.scatter
        if max(np.abs(mean).max(), np.sqrt(scatter.max())) > 1e30:
            raise out_of_proportion(self.request.prior_name)
        size = self.width if self.correlated else 1
        return {
            "mean_prior": mean,
            "mean_weight": float(self.read_prior("mean_weight", weight, (), (1e-30, 1e12))),
            "scatter_prior": scatter.reshape(-1),
            "degrees": float(self.read_prior("degrees_of_freedom", size + 2, (), (size, 1e12))),
        }

    def neutral(self) -> Parameters:
        return {"covariances": np.eye(self.width)}

    def points(self) -> Matrix:
        return np.nan_to_num(self.standard.values)

    def summaries(self, draws: Parameters) -> Cube:
        means, covariances = draws["means"], draws["covariances"]
        deviations = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
        i, j = np.tril_indices(self.width * self.correlated, -1)
        correlations = covariances[..., i, j] / (deviations[..., i] * deviations[..., j])
        slopes = draws["slopes"].reshape(*means.shape[:-1], self.order * self.width**2)
        return np.concatenate([means, np.log(deviations), correlations, slopes], axis=-1)

    def collapse(self, parameters: Parameters) -> Collapse | None:
        if "covariances" in self.held:
            return None
        width, usage = self.width, parameters["usage"].reshape(-1)
        covariances = parameters["covariances"].reshape(-1, width, width)
        if self.kind == "tied":
            covariances, usage = covariances[:1], usage.sum(keepdims=True)
        variances = np.empty((len(usage), width))
        _conditional_variances(covariances, np.zeros(width), np.empty((width, width)), variances)
        centres = parameters["means"].reshape(-1, width)[: len(usage)]
        needed = 0 if self.request.labelled else self._least_readings + 5
        marginals = np.diagonal(covariances, axis1=1, axis2=2)
        return self.guard.inspect(centres, variances, marginals, usage, needed)

    def widen(self, parameters: Parameters, extra: Matrix) -> None:
        covariances = parameters["covariances"].reshape(-1, self.width, self.width)
        covariances += extra[:, :, None] * np.eye(self.width)

    def from_fields(self, emission: Any) -> Parameters:
        spreads = emission.variances if emission.covariances is None else emission.covariances
        return self.standardised(emission.means, spreads)

    def standardised(self, means: Floats, spreads: Floats) -> Parameters:
        """`spreads` are variances or covariances."""
        if spreads.shape == means.shape:
            spreads = spreads[..., None] * np.eye(self.width)
        scales = self.standard.scales
        standard = spreads / np.outer(scales, scales)
        if np.diagonal(standard, axis1=-2, axis2=-1).min() < 1e-100:
            raise out_of_proportion("start")
        return {"means": (means - self.standard.centres) / scales, "covariances": standard}

    def to_fields(self, parameters: Parameters) -> Parameters:
        scales, covariances = self.standard.scales, parameters["covariances"]
        means = parameters["means"] * scales + self.standard.centres
        if self.correlated or self.order:
            return {"means": means, "covariances": covariances * np.outer(scales, scales)}
        return {"means": means, "variances": np.diagonal(covariances, 0, -2, -1) * scales**2}

    def emission(self, fields: Parameters, **options: Any) -> Any:
        """It records the kind of covariance only where its fields do not show it."""
        implied = ["diagonal"] * ("covariances" not in fields or self.width == 1) + ["full"]
        return super().emission(fields, **{} if self.kind in implied else {"covariance": self.kind})


@kernel
def _conditional_variances(
    covariances: Cube, zeros: Floats, root: OutMatrix, out: OutMatrix
) -> None:
    """Of each feature, given the features before it."""
    for component in range(len(covariances)):
        factor(covariances[component], zeros, root)
        for i in range(len(root)):
            out[component, i] = root[i, i] ** 2


@kernel(allocates=True)
def _score(data: Regression, values: OutFloats, scores: OutMatrix) -> None:
    means, slopes, covariances, _ = components_in(data, values)
    readings = data.readings.reshape((len(scores), data.width))
    if data.order or (data.covariance < DIAGONAL and data.width > 1):
        table = densities.regression_table(slopes, means, covariances)
        densities.score_regression(table, data.order, readings, scores)
        for first in data.bounds[:-1]:  # the sequence before is no history
            for t in range(first, min(first + data.order, len(scores))):
                for component in range(len(means)):
                    scores[t, component] = 0.0
    else:
        variances = np.empty(means.shape)
        for component in range(len(means)):
            for i in range(data.width):
                variances[component, i] = covariances[component, i, i]
        densities.score_diagonal(densities.diagonal_table(means, variances), readings, scores)


@kernel(allocates=True)
def _update(
    data: Regression,
    values: OutFloats,
    responsibilities: Floats,
    path: Ints,
    random: Random,
    draw: bool,
) -> None:
    now = components_in(data, values)
    moments = gather_moments(data, now, responsibilities, path, random, draw)
    update_regressions(data, now, moments, random, draw)
