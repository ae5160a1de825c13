"""Columns of different kinds: p(x | k) is the product of the parts' densities."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trellisd.checks import is_list
from trellisd.compiled import Floats, Ints, Matrix, OutMatrix
from trellisd.data import Columns, Series
from trellisd.emissions.emission import Emission, read_emission
from trellisd.emissions.parameters import Option
from trellisd.errors import InvalidRequest, TrellisError, shown


class Independent(Emission):
    """Emissions of any other type, each over its own `features`."""

    type = "independent"
    summary = "Mixed"
    options = (Option("parts", list[Emission], "Each has its own `features`.", required=True),)

    def __init__(self, parts: Any, features: Any = None) -> None:
        self.parts = tuple(_read_part(at, part) for at, part in enumerate(_check_parts(parts)))
        self.columns = Columns.joined([part.columns for part in self.parts])
        if features is not None and (not is_list(features) or tuple(features) != self.features):
            raise InvalidRequest('The parts name the "features". Leave the other list out.')
        if len(counts := {part.state_count for part in self.parts}) > 1:
            raise InvalidRequest(
                f"The parts have rows for {' and '.join(map(str, sorted(counts)))} states. "
                "Give each part one row for each state."
            )
        self.state_count, self.width = counts.pop(), self.columns.width
        self.work = sum(part.work + part.width + part.state_count for part in self.parts)
        self.history = max(part.history for part in self.parts)

    @property
    def factors(self) -> tuple[Emission, ...]:
        return self.parts

    def fields(self) -> dict[str, Any]:
        return {"type": self.type, "parts": [part.fields() for part in self.parts]}

    def _with_readings(self, readings: Matrix) -> Iterator[tuple[Emission, Series]]:
        divided = Series(readings, self.columns).divided([part.width for part in self.parts])
        return zip(self.parts, divided, strict=True)

    def check(self, series: Series, first_step: int) -> None:
        for part, own in self._with_readings(series.values):
            part.check(own, first_step)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        scores[:] = 0
        for part, own in self._with_readings(readings):
            scores += part.score(own.values, len(readings) - len(scores))

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        drawn = [part.draw(path, random) for part in self.parts]
        if len({each.dtype for each in drawn}) > 1:  # so that counts stay whole numbers
            drawn = [each.astype(object) for each in drawn]
        return np.column_stack(drawn)

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        pairs = self._with_readings(readings)
        return np.hstack([p.forecast(ahead, now, transitions, own.values) for p, own in pairs])

    @classmethod
    def fit_options(cls) -> tuple[Option, ...]:
        return (cls.options[0]._replace(required=False),)

    @classmethod
    def factor_options(cls, options: dict[str, Any], start: Any) -> dict[str, Any]:
        if "features" in options:
            raise InvalidRequest('The parts name the "features". Leave the other list out.')
        given = start and [{"type": part.type, "features": part.features} for part in start.parts]
        parts = _check_parts(options.get("parts", given))
        if start and len(parts) != len(given):
            raise InvalidRequest("emission.parts differs from start's. Leave it out.")
        return {f"parts[{at}].": part for at, part in enumerate(parts)}

    @classmethod
    def from_factors(cls, factors: list[Emission]) -> Emission:
        return cls(factors)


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
