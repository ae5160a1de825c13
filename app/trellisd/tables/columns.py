"""Choosing the columns that hold a table's steps, and reading them."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trellisd.data import Columns, Series
from trellisd.errors import InvalidRequest, shown
from trellisd.tables.cells import fold
from trellisd.tables.layout import Hints
from trellisd.tables.mixing import (
    check_order,
    find_mixing,
    find_mixing_within,
    holds_dates,
    named_as_id,
    named_as_time,
    refuse_mixing,
)
from trellisd.tables.sequences import Roles, Sequences, find_sequences
from trellisd.tables.table import Table, Tell

Kind = Literal["number", "flag", "symbol"]  # how a column is read. A flag may be true or false.
Kinds = Literal["numbers", "numbers and flags", "symbols", "any"]  # which columns are chosen
COVARIATE: Kind = "flag"  # a number, and perhaps a switch
_FEW_WORDS = 32


def stand_in(names: Sequence[str], expected: Sequence[str]) -> Sequence[str]:
    """The user's `names` stand in for the `expected`, but never swap those that they repeat."""
    folded, places = {fold(name): name for name in names}, set(map(fold, expected))
    if len(names) == len(expected) == len(folded) == len(places):
        others = (name for name in names if fold(name) not in places)
        return [folded[name] if name in folded else next(others) for name in map(fold, expected)]
    return names or expected


def lay_out(
    table: Table,
    roles: Roles,
    names: Sequence[str],
    kinds: Kinds | None,
    taken: Sequence[int],
    tell: Tell,
) -> tuple[Sequences, list[int], dict[str, str]]:
    """The table's sequences, the columns to read, and why each other one is left out.

    With no `names`, the columns are chosen among those of these `kinds` that are not `taken`.
    """
    placed = table.find([*roles.by, *roles.time])
    columns = _find_columns(table, names, [*placed, *taken]) if names else []
    if twice := set(placed) & {*columns, *taken} or {c for c in placed if placed.count(c) > 1}:
        raise InvalidRequest(f"The column {shown(table.names[min(twice)])} is given two roles.")
    ids: list[int] = []
    if not roles.by and (mixed := find_mixing(table, roles, [*columns, *taken])):
        if not roles.one_sequence:
            refuse_mixing(table, roles, mixed)
        ids = mixed.by if mixed.time is None else [*mixed.by, mixed.time]
    sequences = find_sequences(table, roles, tell)
    checked = roles.by and not roles.one_sequence
    if checked and (mixed := find_mixing_within(sequences, [*columns, *taken])):
        refuse_mixing(table, roles, mixed)
    left_out: dict[str, str] = {}
    if kinds and not names:
        columns, left_out = _choose_columns(sequences, kinds, [*placed, *taken], ids)
        if left_out or (placed and not table.in_python):
            reasons = "; ".join(f"{name} ({reason})" for name, reason in left_out.items())
            read = ", ".join(table.names[column] for column in columns)
            tell(f"Reading the columns {read}." + f" Left out: {reasons}." * bool(reasons))
    if not (roles.time or roles.one_sequence or roles.streamed):
        check_order(sequences, [*placed, *taken, *columns], tell)
    skipped = table.line(-1) - table.line(0) + 1 - len(table)
    if skipped and len(columns) == len(table.names):  # a step with no readings would look so
        tell(
            f"Blank rows skipped: {skipped:,}. If they are steps with no readings, write NA there."
        )
    return sequences, columns, left_out


def _find_columns(table: Table, names: Sequence[str], taken: Sequence[int]) -> list[int]:
    """By name, or by position in a file that has no header and just as many columns."""
    free = [column for column in range(len(table.names)) if column not in taken]
    if not table.headed and len(names) == len(free) and names[0] not in table.names:
        return free
    columns = table.find(names)
    if len(set(columns)) < len(columns):
        raise InvalidRequest(f"A column is named twice in {shown(list(names))}.")
    return columns


def _choose_columns(
    sequences: Sequences, kinds: Kinds, taken: Sequence[int], ids: Collection[int]
) -> tuple[list[int], dict[str, str]]:
    table = sequences.table
    free = [column for column, name in enumerate(table.names) if name and column not in taken]
    if len(free) == 1 and (len(table.names) == 1 or not _may_have_role(table, free[0], ids)):
        return free, {}
    reasons = {
        column: "an id or a time" if column in ids else _unfit(sequences, column, kinds)
        for column in free
    }
    chosen = [column for column, reason in reasons.items() if not reason]
    if not chosen and kinds == "numbers and flags":
        return _choose_columns(sequences, "any", taken, ids)
    table.check_keys(chosen, named=False)
    fixed = [column for column in chosen if _names_its_sequence(sequences, column)]
    if len(fixed) < len(chosen):
        reasons |= dict.fromkeys(fixed, "the same all through each sequence")
    counters = [column for column in chosen if _counts_steps(sequences, column)]
    reasons |= dict.fromkeys(counters, "a time or a counter")
    chosen = [column for column in chosen if not reasons[column]]
    if counters and not sequences.time:
        name, others = table.names[counters[0]], [table.names[column] for column in chosen]
        raise InvalidRequest(
            f"The column {shown(name)} looks like a time or a row number. Say so with "
            f"{table.option('time', name)}, or say which columns to read, as in "
            f"{table.option('columns', others or ['A', 'B'])}"
        )
    if not chosen or (kinds == "symbols" and len(chosen) > 1):
        option = table.option("columns", ["A", "B"])
        raise InvalidRequest(f"Name the columns to read with {option}. {table.listing()}")
    return chosen, {table.names[column]: reason for column, reason in reasons.items() if reason}


def _may_have_role(table: Table, column: int, ids: Collection[int]) -> bool:
    name = table.names[column]
    return column in ids or named_as_id(name) or named_as_time(name) or holds_dates(table, column)


def _unfit(sequences: Sequences, column: int, kinds: Kinds) -> str | None:
    """Why the column holds no readings."""
    table = sequences.table
    name, numeric = table.names[column], table.holds_numbers(column)
    if re.fullmatch(r"(input_)*state_id(_\d+)?", name):
        return "an earlier result"
    if named_as_id(name) and not any(re.search(r"[.,]\d*[1-9]", c) for c in table.sample(column)):
        return "an id"
    if numeric:
        return None
    if holds_dates(table, column):
        return "a time"
    if kinds == "symbols" or (kinds != "numbers" and table.holds_flags(column)):
        return None
    if kinds != "any":
        return "not numbers"
    words = len(table.codes(column)[0])
    if words < 2:
        return "always the same" if words else "empty"
    return "too many different words" if words > min(_FEW_WORDS, len(table) / 2) else None


def _names_its_sequence(sequences: Sequences, column: int) -> bool:
    table = sequences.table
    if not sequences.by or len(table) < 2 * len(sequences):
        return False
    cells = table.cells.to_series(column)[sequences.rows(slice(None))]
    return not (cells[1:].ne_missing(cells[:-1]).to_numpy() & sequences.inside()).any()


def _counts_steps(sequences: Sequences, column: int) -> bool:
    """Whether it only rises, down the table or along its sequences, or is named as a time."""
    table = sequences.table
    if not table.holds_numbers(column):
        return False
    if table.counts_rows(column):
        return True
    with suppress(InvalidRequest), np.errstate(invalid="ignore"):
        steps = sequences.rows(np.arange(min(len(table), 4096)))
        numbers = table[steps].numbers([column])[:, 0]
        rises = np.diff(numbers)[sequences.inside()[: len(steps) - 1]]
        if named_as_time(table.names[column]):  # but `t` may be a temperature
            return len(table.names[column]) > 2 or bool((rises >= 0).all() or numbers[0] > 1e8)
        return len(rises) >= 10 and bool((rises >= 0).all() and 2 * (rises > 0).sum() > len(rises))
    return False


def check_header(table: Table, hints: Hints, symbols: Collection[str] | None) -> None:
    """In a lone column of words, only its being a symbol tells a first reading from a name."""
    assumed = table.form == "delimited" and table.headed and hints.header_line is None
    if assumed and not hints.names and len(table.names) == 1 and table.names[0] in (symbols or ()):
        raise InvalidRequest(
            f"The header {shown(table.names[0])} is also a symbol. Give --header-line 0 if the "
            "file has no header, or else name the column with --columns."
        )


def refuse_cells(table: Table, columns: Sequence[int], faulty: Any, fault: str) -> None:
    """Name the first cell that is true in `faulty`, an array of rows x `columns`."""
    if faulty.any():
        row, at = np.argwhere(faulty)[0]
        raise table.bad_cell(int(row), columns[at], f" {fault}")


def kind_of(table: Table, column: int) -> Kind:
    """For when no family says."""
    if table.holds_flags(column):
        return "flag"
    return "symbol" if table.sample(column) and not table.holds_numbers(column) else "number"


def read_readings(
    table: Table,
    columns: Sequence[int],
    kinds: Sequence[Kind],
    names: Sequence[str] | None,
    tell: Tell,
    bounded: Sequence[int],
    any_text: bool = False,
) -> Series:
    """The table's rows as they stand. A column of symbols gets those that occur in it.

    `bounded` has the places among `columns` of those with `outliers`, which may be infinite.
    """
    table.check_keys(columns)
    values = np.empty((len(table), len(columns)))
    symbols: list[tuple[str, ...] | None] = []
    notes: list[str] = []
    for at, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
        ids = None
        if kind == "symbol":
            ids, codes = table.codes(column)
            values[:, at] = np.where(codes < 0, np.nan, codes)
        else:
            own = table.flags_as_numbers(column) if kind == "flag" else table
            values[:, at] = own.numbers([column], notes, any_text)[:, 0]
        symbols.append(ids or None)
    infinite = np.isinf(values)
    infinite[:, list(bounded)] = False
    refuse_cells(table, columns, infinite, "is infinite. Leave it empty if it failed")
    tell(*notes)
    return Series(values, Columns(tuple(symbols), tuple(names) if names else None))


def read_labels(table: Table, column: int) -> NDArray[np.object_]:
    """The true state of each row, or None."""
    table.check_keys([column], named=False)
    ids, codes = table.codes(column)
    # pandas writes 1 as 1.0 in a column that has gaps.
    labels = [re.sub(r"^(-?\d+)[.,]0$", r"\1", label) for label in ids]
    spellings: dict[str, int] = {}
    for code, label in enumerate(labels):
        other = spellings.setdefault(fold(label).rstrip("."), code)
        if labels[other] != label:
            first, second = (table.where(int((codes == each).argmax())) for each in (other, code))
            raise InvalidRequest(
                f"The labels {shown(labels[other])} ({first}) and {shown(label)} ({second}) "
                "look like one state. Spell them alike, or make them plainly different."
            )
    known: NDArray[np.object_] = np.array([*labels, None], object)[codes]
    return known
