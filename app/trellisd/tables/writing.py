"""CSV output in which a user's text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from trellisd.tables.cells import fold, values_of
from trellisd.tables.table import GAP, Table

_ROWS_AT_ONCE = 4096
_QUOTED = ',"\n\r;\t'  # spreadsheets in some regions split on the last two
_FORMULA_STARTS = ("=", "+", "-", "@")
_MAY_BE_FORMULA = re.compile(r"\0(?:[\s=+@]|-(?!\d+(?:[.,]\d+)?(?:e[-+]?\d+)?\0))")


def _written(cell: str) -> str:
    if cell.lstrip().startswith(_FORMULA_STARTS) and not values_of(cell):
        cell = "'" + cell
    if any(mark in cell for mark in _QUOTED):
        cell = '"' + cell.replace('"', '""') + '"'
    return cell


def _written_cells(cells: Sequence[str]) -> Iterator[str]:
    return map({cell: _written(cell) for cell in set(cells)}.__getitem__, cells)


def _written_column(packed: str) -> Iterator[str]:
    cells = packed.split(GAP)
    if any(mark in packed for mark in _QUOTED[1:]) or _MAY_BE_FORMULA.search(f"\0{packed}\0"):
        return _written_cells(cells)
    if "," in packed:  # as in a column with decimal commas
        return (f'"{cell}"' if "," in cell else cell for cell in cells)
    return iter(cells)


def written_rows(table: Table, width: int) -> Iterator[str]:
    """The first `width` cells of each row, as CSV."""
    for block in table.blocks:
        columns = [_written_column(block.packed(column)) for column in range(width)]
        yield from map(",".join, zip(*columns, strict=True))


def write_header(output: TextIO, kept: Sequence[str], added: Sequence[str]) -> None:
    names = list(kept)
    for i, name in enumerate(kept):
        if fold(name) in map(fold, added):  # such as the state_id of an earlier run
            while names[i] in kept:
                names[i] = f"input_{names[i]}"
    output.write(",".join(map(_written, [*names, *added])) + "\n")


def write_rows(output: TextIO, kept: Iterator[str] | None, added: Sequence[Sequence[Any]]) -> None:
    """Write the `added` columns, each row after the next of `kept`.

    A column holds text, or else numbers with None for an empty cell.
    """
    for start in range(0, len(added[0]), _ROWS_AT_ONCE):
        parts = [column[start : start + _ROWS_AT_ONCE] for column in added]
        columns: list[Iterable[str]] = [islice(kept, len(parts[0]))] if kept else []
        for part in parts:
            if isinstance(part[0], str):
                columns.append(_written_cells(part))
            else:
                columns.append(["" if number is None else str(number) for number in part])
        output.write("\n".join(map(",".join, zip(*columns, strict=True))) + "\n")
