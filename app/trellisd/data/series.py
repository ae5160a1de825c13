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
    # These columns take more: false and true as numbers, or an unknown symbol as missing.
    lenient: frozenset[int] = frozenset()

    @classmethod
    def of_numbers(cls, width: int, names: Names | None = None) -> Columns:
        return cls((None,) * width, names)

    @classmethod
    def joined(cls, parts: Sequence[Columns]) -> Columns:
        """Side by side. Several must all have names."""
        if len(parts) == 1:
            return parts[0]
        names = read_ids([name for part in parts for name in part.names or ()], "emission.features")
        lenient = [at in part.lenient for part in parts for at in range(part.width)]
        symbols = tuple(each for part in parts for each in part.symbols)
        return cls(symbols, names, frozenset(at for at, each in enumerate(lenient) if each))

    def taken(self, places: Sequence[int]) -> Columns:
        return Columns(
            tuple(self.symbols[at] for at in places),
            self.names and tuple(self.names[at] for at in places),
            frozenset(new for new, at in enumerate(places) if at in self.lenient),
        )

    def find(self, names: Names | None) -> list[int]:
        """Their places. With no names, all."""
        places = {name: at for at, name in enumerate(self.names or ())}
        return [places[name] for name in names] if names else list(range(self.width))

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

    Several sequences lie end to end, with `lengths` steps each. None means one sequence. In a
    fit, a sequence also begins anew at each of the rows in `breaks`.
    """

    values: NDArray[np.float64]
    columns: Columns
    lengths: Sequence[int] | None = None
    times: Times | None = None
    breaks: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Series:
        """Some steps of one sequence."""
        times = None if self.times is None else self.times[rows]
        return Series(self.values[rows], self.columns, times=times)

    @property
    def bounds(self) -> NDArray[np.int64]:
        """The first row of each sequence that has any, with the breaks among them, and then T."""
        bounds = np.cumsum([0, *filter(None, self.lengths or [len(self)])], dtype=np.int64)
        return bounds if self.breaks is None else np.union1d(bounds, self.breaks)

    def locate(self, row: int) -> tuple[int, int]:
        """The sequence that holds `row`, and the step that it is there."""
        firsts = np.cumsum([0, *(self.lengths or ())])
        sequence = int(np.searchsorted(firsts, row, "right")) - 1
        return sequence, row - int(firsts[sequence])

    def taken(self, places: Sequence[int]) -> Series:
        """Some of the columns."""
        if list(places) == list(range(self.columns.width)):
            return self
        values = self.values.take(places, axis=1)
        return Series(values, self.columns.taken(places), self.lengths, self.times, self.breaks)

    def divided(self, widths: Sequence[int]) -> list[Series]:
        """The first `widths[0]` columns, the next `widths[1]`, and so on."""
        return [self.taken(range(a, b)) for a, b in pairwise(accumulate(widths, initial=0))]

    def cells(self, column: int) -> Any:
        """A column as it was given: an array of numbers, or a list of symbols."""
        values, symbols = self.values[:, column], self.columns.symbols[column]
        if symbols is None:
            return values
        codes = np.nan_to_num(values, nan=len(symbols)).astype(np.intp)
        return np.array([*symbols, None], object)[codes].tolist()
