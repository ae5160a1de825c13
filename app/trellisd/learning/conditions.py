"""The gaps and covariates that a fit's moves depend on, with equal ones gathered together."""

from functools import cached_property

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, Sizes
from trellisd.data import Series
from trellisd.learning.spacing import Spacing

# With more distinct gaps than this, those within 0.3% count as their mean while EM runs. That
# costs about 1e-6 of log-likelihood a rate, and bounds the time of an M-step at any length.
_MOST_GAPS = 2048
_BINS_AN_OCTAVE = 256


class Conditions:
    """Step t moves under `gaps[index[t]]` and `covariates[index[t]]`.

    Those covariates are in units of `scales` about `centres`, so that one prior suits all effects.
    """

    def __init__(
        self, spacing: Spacing, covariates: Series | None, bounds: Sizes, centred: bool
    ) -> None:
        self.spacing, self.timed, steps = spacing, spacing.gaps is not None, int(bounds[-1])
        self.names = covariates.columns.names or () if covariates else ()
        self.given = covariates.values if covariates else np.empty((steps, 0))
        self.moving = np.ones(steps, bool)  # whether a move leads into the step
        self.moving[bounds[:-1]] = False
        used = self.moving if self.moving.any() else ~self.moving

        z = self.given[used]
        self.constant = z.min(axis=0) == z.max(axis=0)
        self.centres = np.where(self.constant, z[0], z.mean(axis=0)) * centred
        self.scales = np.hypot.reduce(np.abs(z - self.centres)) / len(z) ** 0.5  # cannot underflow
        self.scales[self.scales == 0] = 1.0
        gaps = np.ones(len(z)) if spacing.gaps is None else spacing.gaps[used]
        self.usual_gap, self.mean_gap = float(np.median(gaps)), float(gaps.mean())

        groups, members = _gather(np.vstack([_rounded(gaps), z.T]))
        self.index = np.zeros(steps, np.int32)
        self.index[used] = groups
        self.gaps: Floats = np.bincount(groups, gaps) / np.bincount(groups)
        self.covariates: Matrix = (z[members] - self.centres) / self.scales

    @cached_property
    def tables(self) -> int:
        """How many different rows of covariates there are."""
        return 1 + int(np.diff(self.covariates, axis=0).any(axis=1).sum())


def _rounded(gaps: Floats) -> Floats:
    if len(gaps) <= _MOST_GAPS or len(np.unique(gaps)) <= _MOST_GAPS:
        return gaps
    bins: Floats = np.rint(np.log2(gaps) * _BINS_AN_OCTAVE)
    return bins


def _gather(keys: Matrix) -> tuple[Ints, Sizes]:
    """For each column of `keys` the number of its kind, and a column of each kind.

    Kinds are in order of the last row first, so those with equal covariates lie together.
    """
    order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0])
    fresh = np.append(True, np.diff(keys[:, order]).any(axis=0))
    groups = np.empty(len(order), np.int32)
    groups[order] = fresh.cumsum() - 1
    return groups, order[fresh]
