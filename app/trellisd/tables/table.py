"""A table's cells, and its columns as numbers or ids."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.errors import InvalidRequest, shown
from trellisd.tables.cells import MISSING, Decimals, fold, tidy

GAP = "\0"  # between the cells of a packed column; no cell holds it
_MOST_IDS = 256  # a column with more distinct numbers holds no labels or symbols
_AS_NAN = dict.fromkeys(MISSING, "nan")


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Each column is packed into one string, which takes a tenth of the
    memory of its cells and lets one search speak for all of them."""

    lines: NDArray[np.int64]  # where each row stands in the file
    columns: list[str]

    def packed(self, column: int) -> str:
        """JSON Lines may bring new columns at any line, so early blocks can lack some."""
        return self.columns[column] if column < len(self.columns) else GAP * (len(self.lines) - 1)


@dataclass(frozen=True)
class Table:
    names: list[str]  # "" for a column with no name, such as R's row ids
    blocks: list[Block]
    decimals: Decimals
    headed: bool = True  # false if the file names no columns, and `names` are made up

    def __len__(self) -> int:
        return sum(len(block.lines) for block in self.blocks)

    def line(self, row: int) -> int:
        return int(np.concatenate([block.lines for block in self.blocks])[row])

    def rows(self) -> Iterator["Table"]:
        """Each row as a table of its own."""
        for block in self.blocks:
            rows = zip(*(column.split(GAP) for column in block.columns), strict=True)
            for at, cells in enumerate(rows):
                yield replace(self, blocks=[Block(block.lines[at : at + 1], list(cells))])

    def find(self, names: Sequence[str]) -> list[int]:
        """The column of each name. Letter case counts only between names that it alone parts."""
        alike: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            alike.setdefault(fold(name), []).append(column)
        columns = []
        for name in names:
            found = alike.get(fold(name), [])
            found = [column for column in found if self.names[column] == name] or found
            if not found:
                raise InvalidRequest(f"No column is named {shown(name)}. {self.listing()}")
            if len(found) > 1:
                raise InvalidRequest(f"{len(found)} columns are named {shown(name)}. Rename one.")
            columns += found
        return columns

    def listing(self) -> str:
        names = [repr(name[:80]) for name in self.names if name]
        return f"The file has {', '.join(names[:30])}{' and more' * (len(names) > 30)}."

    def cells(self, column: int) -> Iterator[str]:
        for block in self.blocks:
            yield from block.packed(column).split(GAP)

    def ids(self, column: int) -> list[str | None]:
        """A column as labels or symbols, with None where one is missing."""
        meanings: dict[str, str | None] = {}
        ids: list[str | None] = []
        for block in self.blocks:
            cells = block.packed(column).split(GAP)
            for cell in set(cells).difference(meanings):
                meanings[cell] = None if (text := tidy(cell)) in MISSING else text
            ids += map(meanings.__getitem__, cells)
        return ids

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Rows x columns, with NaN where a number is missing."""
        numbers = np.empty((len(self), len(columns)))
        row = 0
        for block in self.blocks:
            for i, column in enumerate(columns):
                numbers[row : row + len(block.lines), i] = self._read_numbers(block, column)
            row += len(block.lines)
        return numbers

    def _read_numbers(self, block: Block, column: int) -> NDArray[np.float64]:
        packed = block.packed(column)
        commas = self.decimals.mark == ","
        if "_" not in packed and not (commas and "." in packed):  # float() would take these
            cells = (packed.replace(",", ".") if commas else packed).split(GAP)
            with suppress(ValueError):
                return np.array(cells, np.float64)
            with suppress(ValueError):
                return np.array(list(map(_AS_NAN.get, cells, cells)), np.float64)
        numbers = []
        for line, cell in zip(block.lines, packed.split(GAP), strict=True):
            try:
                numbers.append(self.decimals.number(cell))
            except ValueError as fault:
                place = f"Line {line}, column {shown(self.names[column])}"
                raise InvalidRequest(f"{place}: {shown(cell)} {fault}.") from None
        return np.array(numbers)

    def to_dict(self) -> dict[str, Any]:
        return {"columns": [self._describe(column) for column in range(len(self.names))]}

    def _describe(self, column: int) -> dict[str, Any]:
        """`problem` says why a column is not numeric. `ids` keeps 07 apart from 7."""
        described: dict[str, Any] = {"name": self.names[column]}
        try:
            numbers = self.numbers([column])[:, 0]
        except InvalidRequest as error:
            problem = error.detail
        else:
            infinite, missing = np.isinf(numbers), np.isnan(numbers)
            if infinite.any():
                problem = f"Line {self.line(int(infinite.argmax()))} holds an infinity."
            elif missing.all():
                problem = "The column holds no numbers."
            else:
                values = numbers.astype(object)
                values[missing] = None
                if len(np.unique(numbers)) <= _MOST_IDS:
                    described["ids"] = self.ids(column)
                return described | {"numeric": True, "values": values.tolist()}
        return described | {"numeric": False, "values": self.ids(column), "problem": problem}
