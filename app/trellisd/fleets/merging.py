"""Putting a batch's rows among those that their devices hold, and dropping what must not count."""

import math
from typing import NamedTuple

import numpy as np

from trellisd.compiled import Ints, Matrix, OutInts, OutMatrix, OutSizes, Sizes, inline, kernel
from trellisd.compiled.struct import Struct
from trellisd.fleets import records
from trellisd.fleets.records import (
    ARRIVED,
    COMMITTED,
    FLOOR,
    READINGS,
    TIME,
    VALUES,
    Held,
    copy_row,
)

# What becomes of a row. From AHEAD on, it is refused.
TAKEN, REPEAT, LATE, AHEAD, CROWDED, NO_COVARIATE, NO_FEATURES, NO_ROOM, NO_PATH = range(9)
MOST_AT_ONE_TIME = 10_000  # rows of one device, which are all kept to know their repeats


class Rules(Struct):
    now: float
    latest: float  # the time past which a row is ahead
    stamped: bool  # times are those of arrival, so no row is late or a repeat
    values: int  # in a row
    covariates: int  # the last of those
    covariates_at: int  # in a head


class Merged(NamedTuple):
    held: Held
    places: Sizes  # by row of the batch: where it is among `held.rows`, or its twin is; else -1
    unseen: Sizes  # by device: its first row that is newer than all it held before


def merge(
    rules: Rules, old: Held, rows: Matrix, owners: Sizes, featureless: Ints, verdicts: OutInts
) -> Merged:
    """Fills in `verdicts`, apart from the refusals that are there already."""
    devices, order = len(old.counts), np.empty(len(rows), np.int64)
    bounds = np.zeros(devices + 2, np.int64)
    _group(owners, rows[:, TIME].argsort(kind="stable"), bounds, order)
    room = np.empty((len(old.rows) + len(rows), max(old.rows.shape[1], rows.shape[1])))
    starts, counts, unseen = np.empty((3, devices), np.int64)
    heads, places = old.heads.copy(), np.full(len(rows), -1)
    arrays = rows, order, bounds, featureless, verdicts, places, room, starts, counts, unseen
    used = _merge(rules, heads, old.rows, old.starts, old.counts, *arrays)
    return Merged(Held(heads, room[:used], starts, counts), places, unseen)


@kernel
def _group(owners: Sizes, by_time: Sizes, bounds: OutSizes, order: OutSizes) -> None:
    """A counting sort. Device g's rows are `order[bounds[g] : bounds[g + 1]]`."""
    for owner in owners:
        bounds[owner + 2] += 1
    for g in range(2, len(bounds)):
        bounds[g] += bounds[g - 1]
    for row in by_time:
        order[bounds[owners[row] + 1]] = row
        bounds[owners[row] + 1] += 1


@inline
def _same_values(rules: Rules, rows: Matrix, row: int, others: Matrix, other: int) -> bool:
    for column in range(VALUES, VALUES + rules.values):
        a, b = rows[row, column], others[other, column]
        if a != b and not (math.isnan(a) and math.isnan(b)):
            return False
    return True


@inline
def _lacks_covariate(
    rules: Rules, heads: Matrix, g: int, rows: Matrix, row: int, earlier: Matrix
) -> bool:
    """Whether one is missing, with none before it to repeat."""
    for c in range(rules.covariates):
        column = VALUES + rules.values - rules.covariates + c
        lacks = math.isnan(rows[row, column]) and math.isnan(heads[g, rules.covariates_at + c])
        for before in range(len(earlier) if lacks else 0):
            if not math.isnan(earlier[before, column]):
                lacks = False
                break
        if lacks:
            return True
    return False


@inline
def _find_twin(rules: Rules, rows: Matrix, row: int, earlier: Matrix) -> tuple[int, int]:
    """The last of `earlier` that the row repeats, or -1; and how many share its time."""
    at = len(earlier) - 1
    while at >= 0 and earlier[at, TIME] == rows[row, TIME] and not rules.stamped:
        if _same_values(rules, rows, row, earlier, at):
            return at, 0
        at -= 1
    return -1, len(earlier) - 1 - at


@kernel
def _merge(
    rules: Rules,
    heads: OutMatrix,
    old: Matrix,
    old_starts: Sizes,
    old_counts: Sizes,
    rows: Matrix,
    order: Sizes,
    bounds: Sizes,
    featureless: Ints,
    verdicts: OutInts,
    places: OutSizes,
    out: OutMatrix,
    starts: OutSizes,
    counts: OutSizes,
    unseen: OutSizes,
) -> int:
    """Two sorted lists become one, device by device. At equal times, the old rows come first."""
    end = 0
    for g in range(len(heads)):
        at, stop = old_starts[g], old_starts[g] + old_counts[g]
        starts[g] = unseen[g] = start = end
        waiting = start + int(heads[g, COMMITTED])
        for row in order[bounds[g] : bounds[g + 1]]:
            time = rows[row, TIME]
            if verdicts[row] >= AHEAD:
                continue
            if time < heads[g, FLOOR] and not rules.stamped:
                verdicts[row] = LATE
                heads[g, records.LATE] += 1
                continue
            while at < stop and (old[at, TIME] <= time or rules.stamped):
                copy_row(old, at, out, end)
                at, end = at + 1, end + 1
                unseen[g] = end
            twin, sharing = _find_twin(rules, rows, row, out[start:end])
            if twin >= 0:
                verdicts[row], places[row] = REPEAT, start + twin
            elif time > rules.latest:
                verdicts[row] = AHEAD
            elif sharing >= MOST_AT_ONE_TIME:
                verdicts[row] = CROWDED
            elif featureless[row] and not heads[g, READINGS]:
                verdicts[row] = NO_FEATURES
            elif _lacks_covariate(rules, heads, g, rows, row, out[waiting:end]):
                verdicts[row] = NO_COVARIATE
            else:
                verdicts[row], places[row] = TAKEN, end
                copy_row(rows, row, out, end)
                out[end, ARRIVED] = rules.now
                if end > start:  # a clock that stamps rows may step back
                    out[end, TIME] = max(time, out[end - 1, TIME])
                heads[g, READINGS] += 1
                end += 1
        for rest in range(at, stop):
            copy_row(old, rest, out, end)
            unseen[g] = end = end + 1
        counts[g] = end - start
    return end
