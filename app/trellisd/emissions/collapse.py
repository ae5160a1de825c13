"""Finding and mending variances that have collapsed.

A state that holds only repeats of one value, or only a few readings, can shrink its variance and
gain likelihood without limit. That gain says nothing about the data, so runs are compared without
it, and the variance is set by other means. Everything here is in standardised units.
"""

from functools import cached_property
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Matrix
from trellisd.emissions.scales import Spread, rounding_step


class VarianceGuard:
    """`floors` is the least variance of each feature. Kernels share the array.

    `exact` says that labels show which readings are a state's. `pooled` keeps features alike.
    A law with `heavy_tails` can collapse on the commonest of some rounded values and leave the
    others to its tails, so it is held to the `grain`: the variance that rounding itself adds.
    """

    def __init__(
        self,
        readings: Matrix,
        spread: Spread,
        exact: bool,
        pooled: bool = False,
        heavy_tails: bool = False,
    ) -> None:
        self.readings, self.spread, self.exact, self.pooled = readings, spread, exact, pooled
        # Far below any real variance: only repeats and lone readings come down to these.
        self.lowest = self.pool((1e-3 * spread.deviations) ** 2)
        steps = [rounding_step(column, 0) if heavy_tails else 0 for column in readings.T]
        self.grain = np.square(steps) / 12
        self.floors = np.maximum(self.lowest, self.grain)
        self.heaped = np.zeros(len(self.floors), bool)  # where a floor was raised against a heap

    def pool(self, variances: Floats) -> Floats:
        return np.full(len(variances), variances.min()) if self.pooled else variances

    def inspect(
        self, centres: Matrix, variances: Matrix, marginals: Matrix, usage: Floats, needed: int
    ) -> Collapse | None:
        """Check the `variances` (C x D) of C components, each given the features before it.

        `usage` counts each component's readings, of which it takes `needed` to trust a variance.
        `marginals` are the plain variances, beside which a conditional one can be mere rounding.
        """
        lowest = np.maximum(self.lowest, 1e-11 * marginals)
        if usage.min() >= needed and (variances > 2 * np.maximum(lowest, self.floors)).all():
            return None
        return Collapse(self, centres.copy(), variances, lowest, usage, needed)

    def variance_at(self, column: int, centre: float, usual: float, most: float) -> tuple[Any, ...]:
        """The variance of a state on one repeated value, and whether that value is a mere heap.

        A heap is a value that is favoured among its neighbours, as when people round or a sensor
        clips. It comes and goes, and gets the `usual` variance so as to be no state of its own.
        So does the value at which a sensor sticks. Any other value that lasts is a constant
        state. That is narrow: it leaves out the nearest other value, but takes in the sensor's
        resolution, up to a variance of `most`.
        """
        readings = self.readings[:, column]
        tolerance = np.sqrt(max(self.lowest[column], self.grain[column]))
        if not (np.abs(readings - centre) <= tolerance).any():  # as for a regression's intercept
            values, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
            centre = values[counts.argmax()]
        distances = np.abs(readings - centre)
        same, differs = distances <= tolerance, distances > tolerance
        gap, step = distances[differs].min(initial=np.inf), rounding_step(readings)
        narrow = max(min((gap / 6) ** 2, usual), 10 * self.lowest[column])
        if self.exact:
            return narrow, False
        flickers = distances[1:-1][same[:-2] & differs[1:-1] & same[2:]]
        flickers = flickers[flickers**2 < usual]
        resolution = max(step, float(np.quantile(flickers, 0.95)) if len(flickers) > 2 else 0.0)
        # Narrower than this, a density gives rounded values more than all the probability.
        narrow = max(narrow, min(resolution**2 / 3, most))
        stays, leaves = (np.count_nonzero(same[:-1] & then[1:]) for then in (same, differs))
        heap = stays <= 2 * leaves and gap <= max(np.sqrt(usual) / 10, 1.5 * step)
        # A sensor sticks for a few long runs, and at other times reads on both sides of the value.
        near = readings[differs & (distances <= max(np.sqrt(usual), 1.5 * step))]
        amid = min(np.count_nonzero(near < centre), np.count_nonzero(near > centre))
        runs = np.bincount(np.cumsum(differs)[same], minlength=1)
        stuck = amid > 2 * len(flickers) + 2 and 4 * runs.max() > runs.sum()
        return (max(narrow, usual), True) if heap or stuck else (narrow, False)


class Collapse:
    """`cells` marks the variances that collapsed, and `repeats` those on a repeated value."""

    def __init__(
        self,
        guard: VarianceGuard,
        centres: Matrix,
        variances: Matrix,
        lowest: Matrix,
        usage: Floats,
        needed: int,
    ) -> None:
        self._guard, self._centres, self._variances = guard, centres, variances
        self._few, self._readings = (usage < needed)[:, None], np.maximum(usage, 1)[:, None]
        floored = variances <= np.maximum(2 * lowest, 1.001 * guard.grain)
        self._sound = ~(floored | self._few)
        self._varies = self._sound.any(axis=0)
        # Where no state has any spread, as in a constant column, all get the same, to favour none.
        self._narrowest = np.where(
            self._varies, np.where(self._sound, variances, np.inf).min(0), 1e3 * lowest.max(0)
        )
        thin = self._few & self._varies & (variances < 0.02 * self._narrowest)
        self.cells = floored | thin
        self.repeats = floored & ~self._few & self._varies
        gains = np.log(np.maximum(self._narrowest / np.maximum(variances, lowest), 1)) + 1
        # The log-likelihood that is owed to the collapse.
        self.gain = float((self.cells * gains * usage[:, None]).sum() / 2)

    @cached_property
    def least(self) -> tuple[Floats, Any]:
        """For each feature, the variance that a collapsed state gets, and whether it is a heap."""
        weights = self._readings * self._sound
        typical = (weights * self._variances).sum(axis=0) / np.maximum(weights.sum(axis=0), 1)
        least, heaped = np.minimum(typical / 16, self._narrowest), np.zeros(len(typical), bool)
        for column in np.flatnonzero(self.repeats.any(axis=0)).tolist():
            least[column], heaped[column] = min(
                self._guard.variance_at(column, centre, least[column], typical[column])
                for centre in self._centres[self.repeats[:, column], column]
            )
        return least, heaped

    @property
    def extra(self) -> Matrix:
        """What mends it, when added to the variances."""
        # A lone reading gets the spread that one more, a usual distance away, would give.
        own = np.maximum(self._narrowest / self._readings * self._few, self.least[0])
        extra = np.where(self._varies, own, self._narrowest) * self.cells
        return np.array(list(map(self._guard.pool, extra)))

    def prevent(self) -> None:
        """Raise the floors, so that no later run collapses on the same repeats."""
        guard, (least, heaped) = self._guard, self.least
        np.maximum(guard.floors, guard.pool(least * self.repeats.any(axis=0)), out=guard.floors)
        guard.heaped |= heaped

    def doubts(self) -> list[tuple[int, int, str]]:
        """The component, the feature and the cause, for each variance that is only a guess."""
        guard = self._guard
        held = guard.heaped & (self._variances <= 1.001 * guard.floors)
        causes = {
            "its readings are too few to show a spread": self.cells & self._few & self._varies,
            "one value is repeated among its neighbours": held | self.repeats & self.least[1],
        }
        return [(c, d, cause) for cause, at in causes.items() for c, d in np.argwhere(at).tolist()]
