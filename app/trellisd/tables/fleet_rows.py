"""A user's table as a fleet's rows. It is read as for a decode, but a bad row is left out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trellisd.data import Clock, Series
from trellisd.data.zones import both_readings
from trellisd.errors import InvalidRequest
from trellisd.tables.cells import fold
from trellisd.tables.columns import kind_of, read_readings
from trellisd.tables.dates import read_time_column
from trellisd.tables.layout import Hints
from trellisd.tables.sequences import Roles, Sequences, find_sequences
from trellisd.tables.steps import StepReader
from trellisd.tables.table import BadCell, BadKey, Table, Tell
from trellisd.wire.models import features_of, names_in

_PLAIN_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:\d\d)?)?$"
_MOST_FAULTS = 100  # different ones in a file. Each costs another reading of it


@dataclass(frozen=True)
class FleetRows:
    """In order of time."""

    cells: pl.DataFrame  # under the fleet's names
    lines: NDArray[np.integer]

    def parts(self, size: int) -> Iterator[tuple[list[dict[str, Any]], list[int]]]:
        for at in range(0, len(self.lines), size):
            yield self.cells[at : at + size].to_dicts(), self.lines[at : at + size].tolist()


class RowReader:
    """`fleet` is a fleet's definition. If that lacks the `model`, every column is sent.

    `roles` and `hints` say how the file differs from it. `refuse` is told of each row left out.
    """

    def __init__(
        self, fleet: dict[str, Any], hints: Hints, roles: Roles, tell: Tell, refuse: Tell
    ) -> None:
        self._fleet, self._roles, self._tell, self._refuse = fleet, roles, tell, refuse
        # A fleet knows the unit of its numbers, so the model need not ask for it.
        self._model = fleet.get("model", {}) | {"per_second": None}
        self._features = features_of(self._model)[0]
        self._covariates = names_in(self._model.get("covariates"))
        self.hints = self._step_reader(hints).hints if "model" in fleet else hints
        self._notes: list[str] = []

    def read(self, table: Table) -> FleetRows:
        if self._roles.streamed and table.form == "json":
            table = _with_keys(
                table, [*self._roles.by, *self._roles.time, *self.hints.names, *self._covariates]
            )
        faults: list[str] = []
        for _ in range(len(table) + 1 if self._roles.streamed else _MOST_FAULTS):
            self._notes = []
            try:
                rows = self._read(table) if len(table) else FleetRows(pl.DataFrame(), table.lines)
            except BadCell as error:
                if error.column is None:
                    raise
                alike = _rows_like(table, error)
                here = table.where(error.row).capitalize()
                faults += [error.detail.replace(here, f"Line {n}", 1) for n in table.lines[alike]]
                table = table[np.flatnonzero(~alike)]
            else:
                self._tell(*self._notes)
                self._refuse(*faults)
                return rows
        raise InvalidRequest(f"Too many cells cannot be read, so stopped. The first: {faults[0]}")

    def _note(self, *notes: str) -> None:
        self._notes += notes

    def _step_reader(self, hints: Hints) -> StepReader:
        return StepReader({"model": self._model}, hints, self._roles, self._note)

    def _read(self, table: Table) -> FleetRows:
        known = "model" in self._fleet
        found, readings = self._read_for_model(table) if known else self._read_all(table)
        columns = {self._fleet["by"]: _read_ids(table, found.by[0])}
        order = np.arange(len(table))
        if found.time:
            # Equal times keep the order that they have in their sequence.
            order = order[found.rows(slice(None))]
            seconds, converted = self._read_times(found)
            order = order[np.argsort(seconds[order], kind="stable")]
            if name := self._fleet["time"]:
                columns[name] = self._write_times(found, seconds, converted)
        return FleetRows(pl.DataFrame(readings | columns)[order], table.lines[order])

    def _read_for_model(self, table: Table) -> tuple[Sequences, dict[str, pl.Series]]:
        if not self.hints.names and "value" in map(fold, table.names):
            self.hints = replace(self.hints, names=["value"])
        reader = self._step_reader(self.hints)
        found = reader.pick_columns(table)
        series, width = reader.read(table), len(reader.columns)
        # The next piece of a feed is read by the same columns.
        self.hints = replace(self.hints, names=[table.names[at] for at in reader.columns])
        cells = _columns_of(series)
        if not self._features and width > 1:
            cells[:width] = [pl.select(pl.concat_list(cells[:width])).to_series()]
        names = [*(self._features or ["value"]), *self._covariates]
        return found, dict(zip(names, cells, strict=True))

    def _read_all(self, table: Table) -> tuple[Sequences, dict[str, pl.Series]]:
        roles = self._roles
        if roles.time == ["time"] and "time" not in map(fold, table.names):
            roles = replace(roles, time=[])  # the fleet may stamp rows itself
        found = find_sequences(table, roles, self._note)
        others = [at for at, name in enumerate(table.names) if name]
        others = table.find(self.hints.names) or others
        columns = [at for at in others if at not in (*found.by, *found.time)]
        kinds = [kind_of(table, column) for column in columns]
        series = read_readings(table, columns, kinds, None, self._note, range(len(columns)), True)
        names = [table.names[column] for column in columns]
        return found, dict(zip(names, _columns_of(series), strict=True))

    def _read_times(self, found: Sequences) -> tuple[NDArray[np.float64], bool]:
        """Of each row, and whether they are in seconds."""
        if found.times is None:  # a feed, whose rows stay as they come
            times = self._step_reader(self.hints).read_times(found.table, None)
            return times.values, times.converted
        seconds = np.empty(len(found.table))
        seconds[found.rows(slice(None))] = found.times.values
        return seconds, found.times.converted

    def _write_times(self, found: Sequences, seconds: Any, converted: bool) -> pl.Series:
        """Events echo a time, so it goes as it was typed wherever the fleet would read it alike."""
        table, column, clock = found.table, found.time[0], self._roles.clock
        numeric = len(found.time) == 1 and table.holds_numbers(column)
        if not converted or (numeric and clock.time_unit == self._fleet.get("time_unit")):
            whole = table.text(column).str.strip_chars().cast(pl.Int64, strict=False)
            return pl.Series(table.numbers([column])[:, 0]) if whole.has_nulls() else whole
        moments = pl.Series(np.rint(seconds * 1e6).astype("datetime64[us]"))
        in_utc = moments.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        if not (clock.timezone or "model" in self._fleet):  # the fleet may have a zone of its own
            local = read_time_column(table, found.time, clock, self._roles.date_order).local
            in_utc = in_utc.str.strip_suffix("Z") if np.all(local) else in_utc
        if len(found.time) > 1 or clock.timezone != self._fleet.get("timezone"):
            return in_utc
        typed = table.text(column).str.strip_chars()
        alike = typed.str.contains(_PLAIN_ISO)
        if clock.timezone and not self._roles.streamed:  # the whole file settles a repeated hour
            wall = read_time_column(table, found.time, Clock(), self._roles.date_order).times.values
            alike &= pl.Series(np.equal(*both_readings(wall, clock.timezone)))
        return typed.zip_with(alike, in_utc)


def _read_ids(table: Table, column: int) -> pl.Series:
    """As they were typed, so that a device is the same one by any way in."""
    if table.cells.dtypes[column].is_float():
        return table.text(column).str.strip_suffix(".0")
    return table.text(column).str.strip_chars() if table.form == "delimited" else table.text(column)


def _columns_of(series: Series) -> list[pl.Series]:
    return [
        pl.Series(series.values[:, at], nan_to_null=True)
        if symbols is None
        else pl.Series(series.cells(at), dtype=pl.String)
        for at, symbols in enumerate(series.columns.symbols)
    ]


def _rows_like(table: Table, error: BadCell) -> NDArray[np.bool_]:
    """The rows that have the same fault."""
    assert error.column is not None
    if type(error) is BadKey:
        return table.cells.to_series(error.column).is_not_null().to_numpy()
    cells = table.text(error.column)
    return np.asarray(cells == cells[error.row])


def _with_keys(table: Table, names: list[str]) -> Table:
    """A line of a feed may leave out a key that later ones have."""
    absent = [name for name in names if fold(name) not in map(fold, table.names)]
    empty = [pl.lit(None, pl.String).alias(f"absent{at}") for at in range(len(absent))]
    return replace(table, names=[*table.names, *absent], cells=table.cells.with_columns(empty))
