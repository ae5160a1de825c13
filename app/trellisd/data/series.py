"""Readings as one array, with the names of its columns, its times and its sequences' bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import read_ids
from trellisd.data.times import Times

Names = tuple[str, ...]


@dataclass(frozen=True)
class Columns:
    """For each column, its symbols, or None if it holds numbers. Unnamed ones go by position."""

    symbols: tuple[Names | None, ...]
    names: Names | None = None

    @classmethod
    def of_numbers(cls, width: int, names: Names | None = None) -> "Columns":
        return cls((None,) * width, names)

    @classmethod
    def joined(cls, parts: Sequence["Columns"]) -> "Columns":
        """Side by side. Several must all have names."""
        if len(parts) == 1:
            return parts[0]
        names = read_ids([name for part in parts for name in part.names or ()], "emission.features")
        return cls(tuple(each for part in parts for each in part.symbols), names)

    @cached_property
    def width(self) -> int:
        return len(self.symbols)

    @cached_property
    def numeric(self) -> bool:
        return all(symbols is None for symbols in self.symbols)

    @cached_property
    def codes(self) -> tuple[dict[str, int] | None, ...]:
        """For each column of symbols, the number that stands for each."""
        return tuple(
            None if symbols is None else {symbol: code for code, symbol in enumerate(symbols)}
            for symbols in self.symbols
        )

    def name(self, column: int) -> str | None:
        return self.names[column] if self.names else None


@dataclass(slots=True, eq=False)
class Series:
    """`values` is T x D, with NaN for what is missing. A symbol is held as its code.

    Several sequences lie end to end, with `lengths` steps each. None means one sequence.
    """

    values: NDArray[np.float64]
    columns: Columns
    lengths: Sequence[int] | None = None
    times: Times | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Series":
        """Some steps of one sequence."""
        times = None if self.times is None else self.times[rows]
        return Series(self.values[rows], self.columns, times=times)

    @property
    def bounds(self) -> NDArray[np.int64]:
        """The first row of each sequence that has any, and then T."""
        return np.cumsum([0, *filter(None, self.lengths or [len(self)])], dtype=np.int64)

    def locate(self, row: int) -> tuple[int, int]:
        """The sequence that holds `row`, and the step that it is there."""
        firsts = np.cumsum([0, *(self.lengths or ())])
        sequence = int(np.searchsorted(firsts, row, "right")) - 1
        return sequence, row - int(firsts[sequence])

    def divided(self, widths: Sequence[int]) -> list["Series"]:
        """The first `widths[0]` columns, the next `widths[1]`, and so on."""
        if len(widths) == 1:
            return [self]
        symbols, names, parts = self.columns.symbols, self.columns.names, []
        for a, b in pairwise(accumulate(widths, initial=0)):
            columns = Columns(symbols[a:b], names and names[a:b])
            values = np.ascontiguousarray(self.values[:, a:b])
            parts.append(Series(values, columns, self.lengths, self.times))
        return parts

    def cells(self, column: int) -> Any:
        """A column as it was given: an array of numbers, or a list of symbols."""
        values, symbols = self.values[:, column], self.columns.symbols[column]
        if symbols is None:
            return values
        codes = np.nan_to_num(values, nan=len(symbols)).astype(np.intp)
        return np.array([*symbols, None], object)[codes].tolist()
