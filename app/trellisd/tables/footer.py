"""Leaving out rows of totals, which are known by their shape."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from trellisd.errors import InvalidRequest, shown
from trellisd.tables.cells import is_gap, is_time, is_word, mostly, values_of
from trellisd.tables.table import Table, join

_MOST_ROWS = 5  # as in a sum, a mean, a least, a greatest and a count


def without_totals(pieces: Iterable[Table]) -> Iterator[Table]:
    """Above the footer, only a word in a first column of times marks a row, such as a subtotal."""
    timed = None
    for table in _without_footer(pieces):
        if timed is None:
            timed = table.form == "delimited" and mostly(is_time, table[:20].sample(0))
        words = table.text(0).str.contains(r"^\D*\p{L}\D*$").arg_true() if timed else ()
        rows = [
            row
            for row in words
            if not is_gap(table.text(0)[row])
            and not any(is_time(cell or "") for cell in table.cells.row(row))
        ]
        if rows:
            more = f" So are {len(rows) - 1:,} more like it." * (len(rows) > 1)
            note = f"Line {table.line(rows[0])} has a word for a time, so it is left out.{more}"
            kept = np.delete(np.arange(len(table)), rows)
            yield replace(table[kept], notes=[*table.notes, note])
        else:
            yield table


def _without_footer(pieces: Iterable[Table]) -> Iterator[Table]:
    """Rows that would be a footer wait, and are left out if the file does end there."""
    given: list[Table] = []
    held: list[Table] = []
    for piece in pieces:
        table = join([*held, piece]) if held else piece
        if given and len(table) <= _MOST_ROWS:  # too short to judge alone
            end = max(_end_of_readings(join([*given, table])) - len(given[0]), 0)
        else:
            end = _end_of_readings(table)
        if end:
            given = [table[:end]]
            yield from given
        held = [replace(table[end:], notes=[])] if end < len(table) else []
    for table in held:
        notes = [
            f"Line {table.line(row)} is left out as a row of totals: {shown(cells)}."
            for row, typed in enumerate(table.cells.iter_rows())
            if any(cells := [cell or "" for cell in typed])
        ]
        yield replace(table[:0], notes=notes)


def _end_of_readings(table: Table) -> int:
    if table.form != "delimited":
        return len(table)
    end = _last_filled(table)
    for start in range(end - 1, max(end - _MOST_ROWS, 2) - 1, -1):
        cells = [cell or "" for cell in table.cells.row(start)]
        if any(map(is_time, cells)):
            break
        label = _find_label(table[:start], cells)
        if _sums_up(table[:start], cells, label):
            end = _last_filled(table[:start])
        elif label is None or not is_word(cells[label]):  # a labelled row may stand below totals
            break
    return end


def _last_filled(table: Table) -> int:
    """Only a table of one column has blank rows, and those at its end are no steps."""
    if len(table.names) > 1:
        return len(table)
    filled = table.cells.to_series().is_not_null().arg_true()
    return int(filled[-1]) + 1 if len(filled) else 0


def _find_label(above: Table, cells: Sequence[str]) -> int | None:
    """A word under times, or else text or a blank left of its numbers that no row above has."""
    for column, cell in enumerate(cells):
        if is_word(cell) and not is_gap(cell) and mostly(is_time, above[-20:].sample(column)):
            return column
    for column, cell in enumerate(cells):
        if values_of(cell):
            break
        failed = cell and is_gap(cell)
        if not (cell[:1].isdigit() or failed or (above.text(column) == cell).any()):
            return column
    return None


def _sums_up(above: Table, cells: Sequence[str], label: int | None) -> bool:
    """A word in place of a time settles it. Otherwise the numbers must match beyond chance."""
    enough = 10  # readings that add up to the row
    if label is not None:
        labels = above.sample(label)
        timed = mostly(is_time, labels) or (len(cells) > 1 and above.counts_rows(label))
        if timed and cells[label]:
            return True
        stands_out = len(set(labels)) == len(labels) and len(cells[label]) not in map(len, labels)
        enough = 2 if stands_out else 4 if is_word(cells[label]) else enough
    addends, chance = 0, 1.0
    for column, cell in enumerate(cells):
        if not (values := values_of(cell)):
            continue
        try:
            numbers = above.numbers([column])[:, 0]
        except InvalidRequest:
            continue
        numbers = numbers[np.isfinite(numbers)]
        decimals = len(cell.strip().partition(above.decimals.mark)[2])
        rounding = 0.5 * 10.0 ** -min(decimals, 9)
        value = values.get(above.decimals.mark, np.nan)
        count = int(np.count_nonzero(numbers))
        with np.errstate(all="ignore"):
            if abs(value - numbers.sum()) <= rounding * count**0.5:  # each may have been rounded
                addends += count * bool(abs(value) > np.abs(numbers).max(initial=0))
            elif label is None:
                return False
            elif is_word(cells[label]) and count and abs(value - numbers.mean()) <= rounding:
                chance *= min(1, rounding / numbers.std())
    return addends >= enough or chance < 1e-3
