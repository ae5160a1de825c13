"""Reading a table as the steps that a decoder's settings ask for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from trellisd.data import Columns, Series, Times
from trellisd.errors import InvalidRequest
from trellisd.tables.cells import values_of
from trellisd.tables.columns import (
    COVARIATE,
    Kind,
    check_header,
    lay_out,
    read_readings,
    refuse_cells,
    stand_in,
)
from trellisd.tables.dates import localize_rows, read_time_column
from trellisd.tables.layout import Hints
from trellisd.tables.sequences import Roles, Sequences
from trellisd.tables.table import Table, Tell
from trellisd.wire.models import features_of, names_in


class StepReader:
    """Works on the model's JSON form, so that a stream's client need not load the decoders.

    `hints.names` are the columns that the user named. The columns hold scores if the model has no
    emission, or if `scores` says "scores" or "probabilities".
    """

    def __init__(
        self, settings: dict[str, Any], hints: Hints, roles: Roles, tell: Tell, scores: str = ""
    ) -> None:
        self.settings, self.roles, self._tell = settings, roles, tell
        self.columns: list[int] = []
        self._probabilities = scores == "probabilities"
        self._model = model = settings.get("model") or {}
        self._covariates = names_in(model.get("covariates"))
        self.form: Literal["scores", "observations"] = "observations"
        self._features, self._parts = features_of(model)
        if scores or not model.get("emission"):
            self.form, self._parts = "scores", [{}]
            self._features = names_in(model.get("states") or settings.get("states"))
        self.hints = replace(hints, names=stand_in(hints.names, self._features))

    def pick_columns(self, table: Table, taken: Sequence[int] = ()) -> Sequences:
        """Settle which columns are read, and sort the table's rows into sequences."""
        first, covariates = _kind_read_by(self._parts[0]), table.find(self._covariates)
        kinds: Any = {"symbol": "symbols", "flag": "numbers and flags"}.get(first, "numbers")
        sequences, self.columns, _ = lay_out(
            table, self.roles, self.hints.names, kinds, [*taken, *covariates], self._tell
        )
        if self._model.get("transition_rates") is not None and not self.roles.time:
            raise InvalidRequest(
                "The model's moves depend on the time between steps. Name the column of times "
                f"with {table.option('time', 'COLUMN')}. {table.listing()}"
            )
        names = [table.names[column] for column in self.columns]
        if self.form == "scores" and table.headed and not self._model:
            self.settings.setdefault("states", names)
        takes = len(self._features) or first == "symbol"  # unknown for numbers with no names
        if self.form == "observations" and takes and len(names) != takes:
            raise InvalidRequest(f"The model takes {takes:d} of the columns, not {len(names)}.")
        if len(self._parts) == 1:
            self._parts *= len(names)
        check_header(table, self.hints, names_in(self._parts[0].get("symbols")))
        self._covariate_columns = covariates if self.form == "observations" else []
        if sequences.times:
            self._check_unit(table, sequences.times)
        return sequences

    def read_times(self, table: Table, after: float | None) -> Times:
        """Of a piece of a stream, as its rows stand. `after` is the time before them."""
        columns, clock = table.find(self.roles.time), self.roles.clock
        times, local, _ = read_time_column(table, columns, clock, self.roles.date_order)
        times.require_unit()
        self._check_unit(table, times)
        if clock.timezone:
            rows = np.arange(len(table))
            times.values = localize_rows(
                table, rows, columns[0], times.values, local, clock.timezone, after
            )
        return times

    def _check_unit(self, table: Table, times: Times) -> None:
        if self._model.get("per_second") and not times.in_seconds:
            raise InvalidRequest(
                "The model's rates are per second, but the times are numbers of no known unit. "
                f"Give their unit, as in {table.option('time_unit', 's')}."
            )

    def read(self, table: Table, live: bool = False) -> Series:
        """The rows as they stand, with unnamed columns: the features, and then any covariates.

        On a `live` feed, which nobody can mend, any unreadable cell is a missing reading.
        """
        if self.form == "scores":
            return Series(self._read_scores(table, live), Columns.of_numbers(len(self.columns)))
        columns = [*self.columns, *self._covariate_columns]
        parts = [*self._parts, *[{}] * len(self._covariate_columns)]
        kinds = [*map(_kind_read_by, self._parts), *[COVARIATE] * len(self._covariate_columns)]
        known = [set(names_in(part.get("symbols"))) for part in parts]
        bounded = [at for at, part in enumerate(parts) if part.get("outliers")]
        series = read_readings(table, columns, kinds, None, self._tell, bounded, live)
        symbols = [
            found and tuple(_respelt(symbol, wanted) for symbol in found)
            for found, wanted in zip(series.columns.symbols, known, strict=True)
        ]
        for at, found in enumerate(symbols):
            strange = [code for code, symbol in enumerate(found or ()) if symbol not in known[at]]
            if strange and (live or parts[at].get("ignore_unknown")):
                rows = np.flatnonzero(np.isin(series.values[:, at], strange)).tolist()
                self._tell(table.note_missing(rows, columns[at], "is not a symbol of the model"))
                series.values[rows, at] = np.nan
        return Series(series.values, Columns(tuple(symbols)))

    def _read_scores(self, table: Table, live: bool) -> Any:
        notes: list[str] = []
        steps = table.numbers(self.columns, notes, any_text=live)
        empty = np.isnan(steps)
        no_evidence = empty.all(axis=1, keepdims=True)
        if notes:  # with one score unknown, the others say nothing
            no_evidence |= table.failures(self.columns)[:, None]
        refuse_cells(
            table,
            self.columns,
            empty & ~no_evidence,
            "is empty, but others in its row are not. Rule a state out with a score of -inf or a "
            "probability of 0, or leave the whole row empty",
        )
        if self._probabilities:
            improbable = (steps < 0) | (steps > 1)
            refuse_cells(table, self.columns, improbable, "is not a probability from 0 to 1")
            with np.errstate(divide="ignore"):
                np.log(steps, out=steps)
        np.copyto(steps, 0, where=no_evidence)
        self._tell(*notes)
        return steps


def _respelt(symbol: str, known: set[str]) -> str:
    """A symbol that was learnt from the number 1 may be written 1.0."""
    if symbol in known:
        return symbol
    numbers = (f"{value:.0f}" for value in values_of(symbol).values() if value.is_integer())
    return next((number for number in numbers if number in known), symbol)


def _kind_read_by(part: dict[str, Any]) -> Kind:
    if part.get("symbols"):
        return "symbol"
    return "flag" if part.get("type") == "bernoulli" else "number"
