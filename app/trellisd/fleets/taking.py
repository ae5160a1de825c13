"""Taking a batch: what becomes of each row, and of the devices that it names."""

from typing import NamedTuple

import msgspec
import numpy as np

from trellisd.compiled import Ints, Matrix, OutInts, Sizes
from trellisd.errors import shown
from trellisd.fleets import merging
from trellisd.fleets.decoding import Decoded, Decoder
from trellisd.fleets.definition import Definition
from trellisd.fleets.entries import Take
from trellisd.fleets.events import clock_text
from trellisd.fleets.merging import AHEAD, LATE, NO_PATH, NO_ROOM, TAKEN, Merged, Rules, merge
from trellisd.fleets.reading import Reading
from trellisd.fleets.records import TIME, Held, write_stamps
from trellisd.wire.fleets import Receipt, Refusal


class Taken(NamedTuple):
    verdicts: Ints  # by row of the batch; see `merging`
    merged: Held  # the devices with their new rows
    decoded: Decoded


def take(decoder: Decoder, old: Held, entry: Take) -> Taken:
    """`old` holds the batch's devices, and is left as it is."""
    definition, batch = decoder.definition, entry.batch
    rules = Rules(
        now=entry.now,
        latest=entry.now + definition.max_ahead,
        stamped=definition.time is None,
        values=definition.columns.width,
        covariates=len(definition.model.covariates),
        covariates_at=decoder.head.covariates,
    )
    rows = _with_times(decoder, old, entry)
    verdicts, featureless = np.zeros((2, len(rows)), np.int32)
    featureless[batch.featureless] = True
    no_flushes = np.zeros(len(batch.devices), np.int64)
    while True:  # once, unless the decoder finds rows that it cannot take
        merged = merge(rules, old, rows, batch.owners, featureless, verdicts)
        if entry.room < len(batch.devices):
            new = np.flatnonzero((old.counts == 0) & (merged.held.counts > 0))
            if len(turned_away := new[entry.room :]):
                verdicts[np.isin(batch.owners, turned_away) & (verdicts < AHEAD)] = NO_ROOM
                continue
        while True:
            decoded = decoder.decode(merged.held, merged.unseen, no_flushes)
            if not len(failed := np.flatnonzero(decoded.failures)):
                return Taken(verdicts, merged.held, decoded)
            if _refuse_culprits(merged, failed, verdicts):
                break
            decoder.give_up_on(merged.held, failed)


def _refuse_culprits(merged: Merged, failed: Sizes, verdicts: OutInts) -> bool:
    """For each failed row, its device's last new one up to there. False if there is none."""
    held, new = merged.held, np.sort([-1, *merged.places[verdicts == TAKEN]])
    culprits = new[new.searchsorted(failed, "right") - 1]
    culprits = culprits[culprits >= held.starts[held.starts.searchsorted(failed, "right") - 1]]
    verdicts[np.isin(merged.places, culprits)] = NO_PATH
    return len(culprits) > 0


def _with_times(decoder: Decoder, old: Held, entry: Take) -> Matrix:
    """The batch's rows, with the times that depend on the clock or on the device."""
    batch, now = entry.batch, entry.now
    if decoder.definition.time is None:
        stamp = write_stamps(msgspec.json.encode(clock_text(now)) + b"\n")
        rows = np.hstack([batch.rows[:, : decoder.stamp_at], stamp.repeat(len(batch.rows), axis=0)])
        rows[:, TIME] = now
        return rows
    # In an hour that clocks repeat, a time means the pass that is nearer to the device's newest.
    rows = batch.rows.copy() if batch.second_pass else batch.rows
    newest: dict[int, float] = {}
    for row, second in batch.second_pass.items():
        g, first = batch.owners.item(row), rows.item(row, TIME)
        if g not in newest:
            newest[g] = (
                old.rows[old.starts[g] + old.counts[g] - 1, TIME] if old.counts[g] else first
            )
        if newest[g] >= (first + second) / 2 and second <= now + decoder.definition.max_ahead:
            rows[row, TIME] = second
        newest[g] = max(newest[g], rows.item(row, TIME))
    return rows


def receipts(
    definition: Definition, reading: Reading, sizes: list[int], no_room: str, verdicts: Ints
) -> list[Receipt]:
    """One for each of the calls whose rows were read together, which had these `sizes`.

    `no_room` is what to tell a new device that found none.
    """
    firsts = np.cumsum([0, *sizes])
    answers = [Receipt(taken=n, repeats=0, late=0, late_rows=[], refused=[]) for n in sizes]
    odd = np.flatnonzero(verdicts)
    outcomes: list[tuple[int, int | str]] = [(r["row"], r["detail"]) for r in reading.refused]
    outcomes += zip(reading.numbers[odd].tolist(), verdicts[odd].tolist(), strict=True)
    outcomes.sort()
    calls = firsts.searchsorted([number for number, _ in outcomes], "right") - 1
    details = _details(definition) | {NO_ROOM: no_room} if outcomes else {}
    for call, (number, outcome) in zip(calls.tolist(), outcomes, strict=True):
        answer, row = answers[call], number - firsts.item(call)
        answer["taken"] -= 1
        if outcome == merging.REPEAT:
            answer["repeats"] += 1
        elif outcome == LATE:
            answer["late"] += 1
            answer["late_rows"].append(row)
        else:
            detail = outcome if isinstance(outcome, str) else details[outcome]
            answer["refused"].append(Refusal(row=row, detail=detail))
    return answers


def _details(definition: Definition) -> dict[int, str]:
    return {
        AHEAD: f"The time is more than max_ahead, {definition.max_ahead:g} seconds, ahead of the "
        "server's clock. Check the device's clock, and the fleet's time_unit and timezone.",
        merging.CROWDED: f"The device has {merging.MOST_AT_ONE_TIME:,} rows with this very time "
        "already. Check its clock.",
        merging.NO_COVARIATE: f"One of the covariates {shown(list(definition.model.covariates))} "
        "is missing, and there is no earlier one to repeat. Give it with the first reading.",
        merging.NO_FEATURES: "The row has none of the features "
        f"{shown(list(definition.columns.names or ()))}. Check the names of its fields.",
        NO_PATH: "No path can take this reading: the model rules it out, or its scores are too "
        "large to compare. Send a wild reading as null, or fit the model with outliers.",
    }
