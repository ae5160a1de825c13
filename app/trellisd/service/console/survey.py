"""A first look at a file, from which the page fills in its form."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from trellisd.errors import InvalidRequest, TrellisError
from trellisd.service.console.matching import MOST_LABELS
from trellisd.service.console.upload import Upload
from trellisd.tables import Table
from trellisd.tables.mixing import find_mixing, holds_dates, named_as_id, named_as_time
from trellisd.tables.sequences import Roles

_FEW_STATES = 12
_SHORTEST_RUN = 8  # rows, on average, of a column that looks like true states
_MOST_SEARCHED = 200  # columns, for those with a role


def survey(upload: Upload) -> dict[str, Any]:
    """The columns, their likely roles, and what a fit would read or why it would be refused."""
    table, given = upload.table(replace(upload.hints, names=())), upload.choices
    upload.context.report({"done": 1, "total": 3})
    if not table.headed and len(table.names) == 2 and not given.separator:
        upload.tell(
            "No line names the two columns. If they are one, with decimal commas, give "
            "--separator ';'."
        )
    named = [at for at, name in enumerate(table.names) if name]
    few = [at for at in named if _count_distinct(table, at) <= MOST_LABELS]
    # The page asks for the user's choices again, though this file may lack their columns.
    if given.labels not in table.names:
        given.labels = None
    absent = {role for role in ("by", "time") if set(getattr(given, role) or ()) - {*table.names}}
    if set(given.columns) - {*table.names}:
        upload.hints = replace(upload.hints, names=())
    pairs = _dates_with_hours(table, named[:_MOST_SEARCHED])
    if unset := absent | {*given.guess}:
        by, time = _guess_roles(table, named[:_MOST_SEARCHED], pairs, given.labels)
        own = {*upload.hints.names}
        for role, columns in ("by", by), ("time", time):
            if role in unset:
                names = [table.names[at] for at in columns]
                setattr(given, role, names if own.isdisjoint(names) else [])
    upload.context.report({"done": 2, "total": 3})

    training, problem = upload.new_training(), None
    try:
        training.add(table, training.wanted(upload.hints))
    except TrellisError as error:
        problem = error.detail
    doubtful = [
        table.names[at]
        for at in few
        if not (given.labels or upload.hints.names)
        and table.names[at] in training.chosen
        and _looks_like_states(table, at)
    ]
    return {
        "rows": len(table),
        "headed": table.headed,
        "columns": [{"name": table.names[at], "few": at in few} for at in named],
        "time_pairs": [[table.names[at] for at in pair] for pair in pairs],
        "by": given.by or [],
        "time": given.time or [],
        "readings": training.chosen,
        "left_out": training.left_out,
        "doubtful": doubtful if len(doubtful) < len(training.chosen) else [],
        "problem": problem,
        "notes": upload.notes,
    }


def _count_distinct(table: Table, column: int) -> float:
    cells = table.cells.to_series(column)
    if cells.dtype.is_nested() or cells.head(4 * MOST_LABELS).n_unique() > MOST_LABELS:
        return np.inf
    return cells.n_unique()


def _looks_like_states(table: Table, column: int) -> bool:
    """A few small whole numbers, in runs."""
    ids, codes = table.codes(column)
    small = len(ids) <= _FEW_STATES and all(re.fullmatch(r"\d\d?(\.0)?", each) for each in ids)
    return small and _SHORTEST_RUN * int(np.count_nonzero(np.diff(codes))) < len(codes)


def _dates_with_hours(table: Table, columns: list[int]) -> list[list[int]]:
    """The pairs of a column of dates and one of times of day."""
    firsts = {
        at: table.sample(at)[0] for at in columns if holds_dates(table, at) and table.sample(at)
    }
    days = [at for at, cell in firsts.items() if ":" not in cell]
    hours = [at for at, cell in firsts.items() if re.match(r"\s*\d\d?:", cell)]
    return [[day, hour] for day in days[:3] for hour in hours[:3]]


def _guess_roles(
    table: Table, columns: list[int], pairs: list[list[int]], labels: str | None
) -> tuple[list[int], list[int]]:
    """The columns of devices and of times: those that the command line would ask for."""
    free = [at for at in columns if table.names[at] != labels]
    if len(free) < 2:
        return [], []
    known = [at for at in columns if at not in free]
    clocks = [[at] for at in free if holds_dates(table, at)]
    clocks += [[at] for at in free if table.counts_rows(at) and not named_as_id(table.names[at])]
    clocks.sort(key=lambda clock: not named_as_time(table.names[clock[0]]))
    time = next(iter(pairs + clocks), [])
    with suppress(InvalidRequest):
        if mixed := find_mixing(table, Roles(), known):
            return mixed.by, time if pairs or mixed.time is None else [mixed.time]
    ids = [
        at
        for at in free
        if [at] != time
        and named_as_id(table.names[at])
        and not table.cells.dtypes[at].is_nested()
        and 2 <= table.cells.to_series(at).n_unique() <= len(table) / 2
    ]
    return ids[:1], time
