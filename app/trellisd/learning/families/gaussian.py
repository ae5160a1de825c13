"""Learning normal readings.

Mixtures and autoregressions build on this: the kernels treat all three as regressions on
standardised readings, with an axis of components.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import Cube, Floats, Ints, Matrix
from trellisd.errors import InvalidRequest
from trellisd.hmm import Gaussian
from trellisd.hmm.emission import Emission
from trellisd.hmm.readings import read_vectors
from trellisd.learning.families.collapse import Collapse, find_collapse
from trellisd.learning.families.family import Observed, Parts
from trellisd.learning.families.spread import Spread, centre_and_scale, thinned
from trellisd.learning.kernels.structs import ABSENT, DIAGONAL, NORMAL, PARTIAL, WHOLE, Run
from trellisd.learning.options import read_choice, read_prior

_COVARIANCES = ("full", "tied", "diagonal", "spherical")  # in the order of the kernels' codes
_PRIOR_FIELDS = ("mean", "mean_weight", "scale", "degrees_of_freedom")
_LARGEST = 1e100  # squares of readings, and sums of those, must stay far from overflow


class GaussianFamily(Observed):
    code = NORMAL
    options: ClassVar[tuple[str, ...]] = ("covariance",)

    def _read(self, sequences: Any, options: Mapping[str, Any], start: Any) -> None:
        self._read_numbers(sequences, read_vectors, start)
        diagonal = getattr(start, "variances", None) is not None if start else self.width == 1
        default = "diagonal" if diagonal else "full"
        self.covariance = read_choice(
            options.get("covariance", default), "covariance", _COVARIANCES
        )
        self.correlated = _COVARIANCES.index(self.covariance) < DIAGONAL
        self._spreads: dict[int, Spread] = {}

    @cached_property
    def _units(self) -> tuple[Floats, Floats]:
        """The centre and the scale of each feature."""
        if np.nanmax(np.abs(self.readings)) > _LARGEST:
            raise InvalidRequest(f"A reading is beyond {_LARGEST:g}. Rescale, or send it as null.")
        columns = zip(self.readings.T, self.seen.T, strict=True)
        centres, scales = np.array([centre_and_scale(c[seen]) for c, seen in columns]).T
        if self.covariance == "spherical":
            scales = np.full(self.width, scales.max())
        if ((scales > 0) & (scales < 1 / _LARGEST)).any():
            raise InvalidRequest(f"A feature varies by less than {1 / _LARGEST:g}. Rescale it.")
        return centres, np.where(scales > 0, scales, 1.0)

    @cached_property
    def _standard(self) -> Matrix:
        centres, scales = self._units
        standard = (self.readings - centres) / scales
        if np.nanmax(np.abs(standard)) > 1e45:
            raise InvalidRequest(
                "A reading is over 1e45 deviations from the rest. Send it as null."
            )
        return standard

    @cached_property
    def _presence(self) -> Ints:
        whole = self.features_seen == self.width
        presence = np.full(len(whole), WHOLE, np.int32)
        presence[~whole] = np.where(self.features_seen[~whole], PARTIAL, ABSENT)
        if self.order:
            # A step needs `order` whole readings before it, in its own sequence.
            steps = np.arange(len(whole))
            run_start = np.where(np.roll(whole, 1), 0, steps)
            run_start[self.bounds[:-1]] = self.bounds[:-1]
            presence[steps - np.maximum.accumulate(run_start) < self.order] = ABSENT
        return presence

    def _spread(self, states: int) -> Spread:
        if states not in self._spreads:
            steps = thinned(np.flatnonzero(self._presence == WHOLE))
            lags = [
                self._standard.take(steps - lag, axis=0) for lag in (*range(1, self.order + 1), 0)
            ]
            rows = np.column_stack([np.ones(len(steps)), *lags])
            parts = states * self.components
            self._spreads[states] = Spread.of(self._standard, rows, parts, self.correlated)
        return self._spreads[states]

    def _floors(self, states: int) -> Floats:
        floors = self._spread(states).floors
        return np.full(self.width, floors.min()) if self.covariance == "spherical" else floors

    @property
    def _inputs(self) -> int:
        return 1 + self.order * self.width

    @property
    def moment_size(self) -> int:
        return self._inputs + self.width

    @property
    def countable(self) -> bool:
        return self.components == 1 and not self._partial

    @cached_property
    def _partial(self) -> float:
        """The share of steps that lack some features."""
        return np.count_nonzero(self._presence == PARTIAL) / len(self._presence)

    @property
    def _least_readings(self) -> int:
        """What one component needs for a covariance that is not singular."""
        return self._inputs + (self.width if self.covariance == "full" else 1)

    def check_enough(self, states: int, known: bool) -> None:
        needed = states * self.components * self._least_readings
        if self.covariance == "tied":
            needed = states * self.components * self._inputs + self.width
        mend = " or a diagonal covariance" if self.correlated and self.width > 1 else ""
        self._need(int(np.count_nonzero(self._presence)), needed, states, mend)

    def shapes(self, states: int) -> dict[str, tuple[int, ...]]:
        means = (states, self.components, self.width)
        return super().shapes(states) | {
            "means": means,
            "slopes": (*means, self.order * self.width),
            "covariances": (*means, self.width),
        }

    def free_parameters(self, states: int) -> int:
        count, triangle = states * self.components, self.width * (self.width + 1) // 2
        spreads = (count * triangle, triangle, count * self.width, count)
        spread = spreads[_COVARIANCES.index(self.covariance)]
        return count - states + count * self.width * self._inputs + spread

    def step_work(self, states: int) -> float:
        size = self.moment_size
        products = size * (size if self.correlated else self._inputs)
        filling: float = self._partial * self.width ** (2 + self.correlated)
        mixing = 8 * (self.components > 1)
        return states * self.components * (1 + size / 2 + products / 6 + filling + mixing)

    def update_work(self, states: int) -> float:
        size = self.moment_size
        cubic = self._inputs + self.width * (self.correlated or self.order > 0)
        return states * self.components * (200.0 + size * size * (4 + cubic))

    def kernel_data(self, states: int) -> dict[str, Any]:
        return {
            "readings": self._standard.reshape(-1),
            "presence": self._presence,
            "partial": bool(self._partial),
            "covariance": _COVARIANCES.index(self.covariance),
            "floors": self._floors(states),
        }

    def bayes_prior(self, prior: Any, states: int) -> dict[str, Any]:
        prior, what = {} if prior is None else prior, "priors.emission"
        read_fields(prior, what, (), _PRIOR_FIELDS + ("weights",) * (self.columns > 0))

        def read(name: str, default: Any, shape: Any, *within: tuple[float, float]) -> Floats:
            return read_prior(prior.get(name), f"{what}.{name}", default, shape, *within)

        (centres, scales), spread, each = self._units, self._spread(states), (self.width,)
        # By default a mean may lie some three deviations of all the data from their centre.
        overall = np.maximum(np.nanmean(self._standard**2, axis=0), 1)
        weight = 0.1 * (spread.deviations**2 / overall).min()
        mean = (read("mean", centres, each, (-_LARGEST, _LARGEST)) - centres) / scales
        scatter = spread.scatter
        if prior.get("scale") is not None:
            scatter = np.diag(read("scale", 0, each, (1e-200, 1e100)) / scales**2)
        if max(np.abs(mean).max(), np.sqrt(scatter.max())) > 1e30:
            raise InvalidRequest(f"{what} is out of all proportion to the data. Check its units.")
        size = self.width if self.correlated else 1
        return {
            "rows_prior": np.tile(read("weights", 1.0, ()), states * self.columns),
            "mean_prior": mean,
            "mean_weight": float(read("mean_weight", weight, (), (1e-30, 1e12))),
            "scatter_prior": scatter.reshape(-1),
            "degrees": float(read("degrees_of_freedom", size + 2, (), (size, 1e12))),
        }

    def neutral(self) -> Parts:
        return {"rows": np.array(1 / self.components), "covariances": np.eye(self.width)}

    def soften(self, parts: Parts) -> None:
        parts["rows"] += 0.1 * (1 / self.components - parts["rows"])

    def points(self) -> Matrix:
        return np.nan_to_num(self._standard)

    def collapse(self, run: Run, states: int, known: bool) -> Collapse | None:
        covariances, usage = run.covariances.reshape(-1, self.width, self.width), run.usage
        if self.covariance == "tied":
            covariances, usage = covariances[:1], usage.sum(keepdims=True)
        few = usage < (0 if known else self._least_readings + 5)
        grains = self._spread(states).grains
        return find_collapse(covariances, self._floors(states), grains, usage, few)

    def traits(self, parts: Parts) -> Cube:
        """Each component's traits, averaged over those of a state."""
        traits = self.component_traits(parts)
        return (
            np.sum(traits * parts["rows"][..., None], axis=2) if self.columns else traits[:, :, 0]
        )

    def component_traits(self, parts: Parts) -> Floats:
        covariances, slopes = parts["covariances"], parts["slopes"]
        deviations = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
        i, j = np.tril_indices(self.width * self.correlated, -1)
        correlations = covariances[..., i, j] / (deviations[..., i] * deviations[..., j])
        slopes = slopes.reshape(*slopes.shape[:3], self.width * self.order * self.width)
        return np.concatenate([parts["means"], np.log(deviations), correlations, slopes], axis=-1)

    def load(self, emission: Any) -> Parts:
        centres, scales = self._units
        covariances = emission.covariances
        if covariances is None:
            covariances = emission.variances[..., None] * np.eye(self.width)
        return {
            "means": (emission.means - centres) / scales,
            "covariances": covariances / np.outer(scales, scales),
        }

    def fields(self, parts: Parts) -> Parts:
        fields = self._component_fields(parts)
        axis = parts["means"].ndim - 2
        return {name: values.squeeze(axis) for name, values in fields.items()}

    def _component_fields(self, parts: Parts) -> Parts:
        centres, scales = self._units
        means, covariances = parts["means"] * scales + centres, parts["covariances"]
        if self.correlated or self.order:
            return {"means": means, "covariances": covariances * np.outer(scales, scales)}
        return {"means": means, "variances": np.diagonal(covariances, 0, -2, -1) * scales**2}

    def emission(self, fields: Parts) -> Emission:
        return Gaussian(**fields, features=self.features)
