"""`outliers`: a bound on what one wild reading can say.

A `share` of readings is taken to be wild, and to have one law q in every state: even from `low` to
`high`, and falling off with the square of the distance beyond. A state scores the larger of its own
density and share x q, so a reading that no state explains favours none.

A value that the family cannot take, or that lies a whole span beyond those ends, is wild for
certain. It scores share x q by itself, and the other features of its reading still count. But a
family of whole numbers reads a fraction as the nearest one, if there is one: a sensor that rounded
its readings in training may later give them in full.

Where no state explains a reading, the best of them still leads by a small `lean`, so that a long
run of such readings goes there and a lone one does not. With `outermost` and one feature, the best
state beyond an end is that of the lowest or the highest level, however narrow it is.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from trellisd.checks import read_fields
from trellisd.compiled import Floats, Matrix, OutMatrix, inline, kernel
from trellisd.compiled.simd import raw
from trellisd.compiled.struct import Struct
from trellisd.emissions.parameters import Immutable, Option, logs_of, read_flag, read_prior, require
from trellisd.emissions.support import Support
from trellisd.emissions.tables import LOWEST_SCORE
from trellisd.errors import InvalidRequest
from trellisd.wire.schema import Request, about


class OutlierBounds(Request):
    """What one wild reading can say."""

    share: Annotated[float, Meta(gt=0, le=1), about("Of readings that are wild.")]
    low: Annotated[float | list[float], about("For each feature, where usual readings begin.")]
    high: Annotated[float | list[float], about("And where they end.")]
    lean: Annotated[float, Meta(ge=0), about("The best state's lead at a wild reading.")] = 0
    outermost: Annotated[
        bool, about("With one feature: beyond an end, that is the state of the nearest level.")
    ] = False


OUTLIERS = Option("outliers", OutlierBounds, "Without it, a family scores exactly its density.")


class Outliers(Immutable):
    def __init__(self, document: Any, width: int, support: Support) -> None:
        what = "emission.outliers"
        if isinstance(document, Mapping):
            document = {name: value for name, value in document.items() if value is not None}
        read_fields(document, what, ("share", "low", "high"), ("lean", "outermost"))

        def read(name: str, shape: tuple[int, ...], least: float, most: float) -> Floats:
            return read_prior(document.get(name), f"{what}.{name}", 0, shape, (least, most))

        self.share = read("share", (), 1e-300, 1)
        self.low, self.high = (read(end, (width,), -1e150, 1e150) for end in ("low", "high"))
        self.lean = read("lean", (), 0, 1e3).item()
        self.outermost = read_flag(document.get("outermost"), f"{what}.outermost")
        if self.outermost and width > 1:
            raise InvalidRequest(f"{what}.outermost needs one feature. Leave it out.")
        require(self.high - self.low > 1e-150, self.high, f"{what}.high", "it must be above low")
        self._law = _Law(
            low=self.low,
            high=self.high,
            log_share=logs_of(self.share).item(),
            log_peaks=-logs_of(3 * (self.high - self.low)),
            least=support.least,
            most=support.most,
            whole=support.whole,
            atom=support.atom,
            lean=self.lean,
            outermost=self.outermost,
        )

    def fields(self) -> dict[str, Any]:
        ends = {"low": self.low, "high": self.high}
        return {"share": self.share.item(), **ends, "lean": self.lean, "outermost": self.outermost}

    def masked(self, readings: Matrix) -> Matrix:
        """With NaN for each value that is wild for certain, and fractions of a count rounded."""
        if _all_within(self._law, readings):
            return readings
        _mask(self._law, readings, usual := readings.copy())
        return usual

    def bound(
        self,
        score: Callable[[Matrix, OutMatrix], None],
        ends: tuple[int, int],
        readings: Matrix,
        scores: OutMatrix,
    ) -> None:
        """Fill `scores` by `score`, bounded. `ends` are the states of the outermost levels."""
        score(usual := self.masked(readings), scores)
        _bound(self._law, *ends, readings, usual, scores)

    def floors(self, readings: Matrix) -> Floats:
        """The least that each reading scores, if none of its values is wild for certain."""
        floors = np.full((len(readings), 1), LOWEST_SCORE)
        _bound(self._law, 0, 0, readings, readings, floors)
        return floors[:, 0]


class _Law(Struct):
    low: Floats  # D
    high: Floats
    log_share: float
    log_peaks: Floats  # D: of q, which has a third of its mass between the ends
    least: float  # what the family can take
    most: float
    whole: bool
    atom: bool
    lean: float
    outermost: bool


@inline
def _is_wild(law: _Law, feature: int, value: float) -> bool:
    low, high = law.low[feature], law.high[feature]
    far = (value < max(low - (high - low), law.least)) | (
        value > min(high + (high - low), law.most)
    )
    return bool(far | (law.whole & (value > np.floor(value))))


@kernel
def _all_within(law: _Law, readings: Matrix) -> bool:
    cells, width, wild = raw(readings), readings.shape[1], False
    for feature in range(width):
        for step in range(len(readings)):
            wild |= _is_wild(law, feature, cells[step * width + feature])
    return not wild


@kernel
def _mask(law: _Law, readings: Matrix, usual: OutMatrix) -> None:
    for feature in range(readings.shape[1]):
        for step in range(len(readings)):
            value = readings[step, feature]
            if law.whole and abs(value - np.rint(value)) < 0.5:
                value = np.rint(value) + 0.0  # never -0
            usual[step, feature] = math.nan if _is_wild(law, feature, value) else value


@kernel
def _bound(
    law: _Law, bottom: int, top: int, readings: Matrix, usual: Matrix, scores: OutMatrix
) -> None:
    """`scores` are for the last of the readings, as `usual` has them."""
    lows, highs, peaks, log_share, lean = law.low, law.high, law.log_peaks, law.log_share, law.lean
    skip, states, atom = len(readings) - len(scores), scores.shape[1], law.atom
    for step in range(len(scores)):
        floor, wild, leader, best = log_share, 0.0, -1, -math.inf
        for feature in range(readings.shape[1]):
            value, low, high = readings[skip + step, feature], lows[feature], highs[feature]
            if math.isnan(value):
                continue
            density = 0.0 if atom & (value == 0) else peaks[feature]
            if (value < low) | (value > high):
                distance = min(max(low - value, value - high) / (high - low), 1e300)
                density -= 2 * math.log1p(distance)
                if law.outermost:
                    leader = bottom if value < low else top
            if math.isnan(usual[skip + step, feature]):
                wild += log_share + density
            else:
                floor += density
        for state in range(states):
            best = max(best, scores[step, state])
        best = max(best, LOWEST_SCORE)
        if leader >= 0:
            for state in range(states):
                scores[step, state] = min(scores[step, state], best - lean)
            scores[step, leader] = best
        for state in range(states):
            behind = best - scores[step, state] if leader < 0 else lean * (state != leader)
            scores[step, state] = max(scores[step, state], floor - min(behind, lean)) + wild
