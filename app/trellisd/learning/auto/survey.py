"""What the columns are like, before anything is known of the states."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from trellisd.checks import is_number, read_ids
from trellisd.compiled import Floats, Ints
from trellisd.data import Columns, Series, as_steps, infer_columns, is_table, read_sequences
from trellisd.data.cells import flag_of, is_missing
from trellisd.data.reading import naming_sequence, split_columns
from trellisd.emissions.scales import rounding_step
from trellisd.errors import InvalidRequest, shown
from trellisd.learning import brackets
from trellisd.learning.glitches import binned, find_glitches, has_memory
from trellisd.learning.labels import NO_LABELS, Labels

_MOST_SYMBOLS = 1000


@dataclass(frozen=True, eq=False)
class Column:
    """`values` has NaN for glitches. Words are held as their places among the `symbols`."""

    name: str
    values: Floats
    symbols: tuple[str, ...] | None

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def whole(self) -> bool:
        return bool((self.distinct == np.floor(self.distinct)).all())

    @cached_property
    def step(self) -> float:
        """The least difference that its readings show."""
        span = self.distinct[-1] - self.distinct[0] or 1.0
        return rounding_step(self.distinct / span, 0) * span or (1.0 if self.whole else span / 10)

    @cached_property
    def codes(self) -> Ints:
        """A coarse view, which no change of unit alters."""
        return binned(self.values, int(np.clip(math.sqrt(len(self.values)) / 4, 3, 16)))


@dataclass(frozen=True)
class Survey:
    columns: list[Column]
    series: Series  # of those columns. Where the data names none, they are "0", "1" and so on.
    named: bool
    gaps: Floats | None  # into each step, if the model is to be timed

    def with_spare_state(self) -> Survey | None:
        """With the glitches that a spare state could stand for put back. None if there are none."""
        columns, more = list(self.columns), False
        for at, column in enumerate(self.columns):
            values = self.series.values[:, at]
            if (lost := np.isnan(column.values) & ~np.isnan(values)).any():
                glitches = find_glitches(values, NO_LABELS.codes, spare_state=True)
                columns[at] = replace(column, values=np.where(glitches, np.nan, values))
                more |= bool((lost & ~glitches).any())
        return replace(self, columns=columns) if more else None

    def sequences(self, columns: list[Column]) -> list[Series]:
        kinds = Columns(tuple(c.symbols for c in columns), tuple(c.name for c in columns))
        values = np.column_stack([column.values for column in columns])
        return [Series(own, kinds) for own in self.split(values)]

    def split(self, steps: Any) -> list[Any]:
        """An array for each sequence, empty ones included."""
        return np.split(steps, np.cumsum(self.series.lengths or ())[:-1])


def survey(sequences: Any, features: Any, labels: Labels, gaps: Floats | None) -> Survey:
    found = _find_columns(sequences, features)
    brackets.check_width(sequences, found.width)
    series = read_sequences(sequences, _with_kinds(found, sequences))
    if not (labels.names or found.names) and type(sequences[0]) is list:
        brackets.check_order(series, sequences)
    columns = []
    for at, symbols in enumerate(series.columns.symbols):
        values = series.values[:, at].copy()
        if symbols is None:
            values[find_glitches(values, labels.codes)] = np.nan
        columns.append(column := Column(found.name(at) or str(at), values, symbols))
        if not len(column.distinct):
            raise InvalidRequest(
                f"Feature {shown(found.name(at) or at)} is missing at every step. Leave it out."
            )
        if what := _no_reading(column, series):
            raise InvalidRequest(
                f"Column {shown(found.name(at) or at)} {what}, so it says nothing of a state. "
                'Choose the columns to read, with "columns" for a table or the emission\'s '
                '"features". To fit it all the same, name a family.'
            )
    return Survey(columns, series, bool(found.names), gaps)


def _find_columns(sequences: Any, features: Any) -> Columns:
    """Without `features`, a frame names them, or the keys of the first objects do."""
    if features is None:
        lists = (as_steps(each) for each in sequences if not is_table(each))
        readings = islice((row for each in lists for row in each if not is_missing(row)), 1000)
        features = list({key: 0 for row in readings if isinstance(row, Mapping) for key in row})
        if not features:
            return infer_columns(sequences)
    names = read_ids(features, "emission.features")
    return Columns.of_numbers(len(names), names)


def _with_kinds(columns: Columns, sequences: Any) -> Columns:
    """A column holds words if most of its cells do. False and true are numbers."""
    words, numbers = np.zeros(columns.width), np.zeros(columns.width)
    for at, sequence in enumerate(sequences):
        with naming_sequence(at):
            for column, cells in enumerate(
                split_columns(sequence, columns, 0) if len(sequence) else ()
            ):
                if isinstance(cells, np.ndarray):
                    numbers[column] += np.count_nonzero(~np.isnan(cells))
                else:
                    texts = [cell for cell in cells if isinstance(cell, str)]
                    others = {text for text in set(texts) if not is_number(flag_of(text))}
                    words[column] += len(texts) if others else 0
                    numbers[column] += len(cells) - len(texts) - cells.count(None)
    symbols = tuple(() if each else None for each in words > numbers)
    return replace(
        columns, symbols=symbols, lenient=frozenset(np.flatnonzero(words <= numbers).tolist())
    )


def _is_counting(moves: Floats) -> bool:
    """Whether a column counts down evenly, or rises but for resets. A reset takes one step, where
    a tank takes several to drain."""
    falls = moves < 0
    if len(moves) >= 20 and falls.all():
        return bool(np.ptp(moves) == 0)
    draining = (falls[1:] & falls[:-1]).sum() > falls.sum() / 3
    return bool((moves > 0).sum() >= max(20, 50 * int(falls.sum())) and not draining)


def _no_reading(column: Column, series: Series) -> str | None:
    """What a column is, if it is plainly no sensor's."""
    seen, kinds = ~np.isnan(column.values), len(column.distinct)
    values, sequences = (
        column.values[seen],
        np.searchsorted(series.bounds, np.flatnonzero(seen), "right"),
    )
    moves = np.diff(values)[np.diff(sequences) == 0]
    if column.symbols and kinds > min(max(20, len(values) / 5), _MOST_SYMBOLS):
        return "holds ids or free text"
    if not column.symbols and _is_counting(moves):
        return "is a running counter or a clock"
    if not column.whole or kinds < 2:
        return None
    is_flag = not column.symbols and set(column.distinct.tolist()) == {0, 1}
    if series.columns.width > 1 and len(moves) >= 20 and not moves.any() and not is_flag:
        return "holds an id for each sequence"
    if re.search(r"(^|[_ .-])(id|Id|ID)$|[a-z]I[dD]$", column.name) and kinds > 20:
        return "holds ids"
    if kinds == len(values) >= 50 and not has_memory(column.codes):
        places = (column.distinct - column.distinct[0]) / np.ptp(column.distinct)
        if np.abs(places - np.linspace(0, 1, kinds)).max() < 2 / math.sqrt(kinds):
            return "holds ids"  # all different, and spread evenly at random
    return None
