"""Columns of different kinds: p(x | k) is the product of the parts' densities."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trellisd.checks import is_list, read_ids
from trellisd.compiled import Cube, Floats, Ints, Matrix, OutMatrix
from trellisd.data import Columns, Series
from trellisd.emissions.emission import Emission, read_emission
from trellisd.emissions.parameters import Option
from trellisd.errors import InvalidRequest, TrellisError, shown


class Independent(Emission):
    """Emissions of any other type, each over its own `features`.

    A vector of readings follows the parts, unless `features` lists theirs in another order.
    """

    type = "independent"
    summary = "Mixed"
    options = (Option("parts", list[Emission], "Each has its own `features`.", required=True),)

    def __init__(self, parts: Any, features: Any = None) -> None:
        self.parts = tuple(_read_part(at, part) for at, part in enumerate(_check_parts(parts)))
        self.columns = in_order(Columns.joined([part.columns for part in self.parts]), features)
        self._places = [self.columns.find(part.features) for part in self.parts]
        if len(counts := {part.state_count for part in self.parts}) > 1:
            raise InvalidRequest(
                f"The parts have rows for {' and '.join(map(str, sorted(counts)))} states. "
                "Give each part one row for each state."
            )
        self.state_count, self.width = counts.pop(), self.columns.width
        self.work = sum(part.work + part.width + part.state_count for part in self.parts)
        self.history = max(part.history for part in self.parts)
        self.lags = max(part.lags for part in self.parts)

    @property
    def factors(self) -> tuple[Emission, ...]:
        return self.parts

    def fields(self) -> dict[str, Any]:
        fields = {"type": self.type, "parts": [part.fields() for part in self.parts]}
        return (
            fields if self._order == sorted(self._order) else fields | {"features": self.features}
        )

    @property
    def _order(self) -> list[int]:
        """For each column in a vector, its place among those of the parts."""
        return [int(at) for at in np.argsort(np.concatenate(self._places))]

    def _with_readings(self, readings: Matrix) -> Iterator[tuple[Emission, Matrix]]:
        return zip(self.parts, (readings.take(own, axis=1) for own in self._places), strict=True)

    def check(self, series: Series, first_step: int) -> None:
        for part, places in zip(self.parts, self._places, strict=True):
            if not part.outliers:
                part.check(series.taken(places), first_step)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        scores[:] = 0
        for part, own in self._with_readings(readings):
            scores += part.score(own, len(readings) - len(scores))

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        drawn = [part.draw(path, random) for part in self.parts]
        if len({each.dtype for each in drawn}) > 1:  # so that counts stay whole numbers
            drawn = [each.astype(object) for each in drawn]
        return np.column_stack(drawn)[:, self._order]

    def forecast(self, ahead: Matrix, now: Floats, moves: Cube, readings: Matrix) -> Matrix:
        blocks = [  # one for each column; a column of symbols has a probability for each
            block
            for part, own in self._with_readings(readings)
            for block in np.hsplit(part.forecast(ahead, now, moves, own), part.width)
        ]
        return np.hstack([blocks[at] for at in self._order])

    @classmethod
    def fit_options(cls) -> tuple[Option, ...]:
        return (cls.options[0]._replace(required=False),)

    @classmethod
    def factor_options(cls, options: dict[str, Any], start: Any) -> dict[str, Any]:
        given = start and [{"type": part.type, "features": part.features} for part in start.parts]
        parts = _check_parts(options.get("parts", given))
        if start and len(parts) != len(given):
            raise InvalidRequest("emission.parts differs from start's. Leave it out.")
        return {f"parts[{at}].": part for at, part in enumerate(parts)}

    @classmethod
    def from_factors(cls, factors: list[Emission], features: Any) -> Emission:
        return cls(factors, features)


def in_order(columns: Columns, features: Any) -> Columns:
    """The columns of the parts, in the order of `features` if those are given."""
    if features is None:
        return columns
    if set(names := read_ids(features, "emission.features")) != set(columns.names or ()):
        raise InvalidRequest('The parts name other "features". Leave the other list out.')
    return columns.taken(columns.find(names))


def _check_parts(parts: Any) -> Any:
    if not is_list(parts) or not len(parts):
        raise InvalidRequest(f"emission.parts is {shown(parts)}. Use a list of emissions.")
    for at, part in enumerate(parts):
        fields = part.fields() if isinstance(part, Emission) else part
        if not isinstance(fields, dict) or fields.get("type") == Independent.type:
            raise InvalidRequest(f"emission.parts[{at}] must be an emission of another type.")
        if fields.get("features") is None:
            raise InvalidRequest(f'emission.parts[{at}] needs "features", the columns it reads.')
    return parts


def _read_part(at: int, part: Any) -> Emission:
    try:
        return part if isinstance(part, Emission) else read_emission(part)
    except TrellisError as error:
        raise type(error)(f"In emission.parts[{at}]: {error.detail}") from None
