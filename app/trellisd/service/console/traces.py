"""A decoded file as the chart draws it: one device's steps, and figures over all of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.errors import InvalidRequest, shown
from trellisd.service.console.matching import MOST_LABELS, match_states
from trellisd.service.console.portrait import Decoding, portray
from trellisd.service.console.upload import Steps, Upload
from trellisd.tables.columns import read_labels

_FIRST_DATE = 1e8  # seconds. Smaller numbers count from a start of their own, and not from 1970


def trace(upload: Upload) -> dict[str, Any]:
    steps = Steps(upload)
    decoded, model, sequences = steps.decode(), steps.model, steps.sequences
    states, times = decoded.states(), sequences.times
    readings = np.concatenate([each.values for each in steps.series])
    devices = _devices(steps)
    number = devices.index(upload.choices.device) if upload.choices.device in devices else 0
    span = slice(*sequences.bounds[number : number + 2])
    own, covariates = model.read(steps.series[number])
    breaks = decoded.breaks[(decoded.breaks >= span.start) & (decoded.breaks < span.stop)]
    reply = {
        "devices": devices,
        "device": devices[number] if devices else None,
        "names": [*steps.names, *model.covariates],
        "readings": _packed(
            (own.values if covariates is None else np.c_[own.values, covariates]).T
        ),
        "path": _packed(states[span]),
        "breaks": breaks - span.start,
        "times": times and _packed(times.values[span]),
        "clock": _clock(steps),
        "switches": int(np.count_nonzero((states[1:] != states[:-1]) & sequences.inside())),
        "portrait": portray(
            model, Decoding(readings, states, sequences.bounds, times.values if times else None)
        ),
        "notes": upload.notes,
    }
    if steps.label_column is not None:
        truth, matched = _match(steps, steps.label_column, states)
        known = np.count_nonzero(~np.isnan(truth))
        reply |= {"truth": _packed(truth[span]), "matched": matched}
        reply["right"] = int(np.count_nonzero(truth == states)) / int(known)
    return reply


def _packed(values: Any) -> bytes:
    return np.asarray(values, "<f8").tobytes()


def _devices(steps: Steps) -> list[str]:
    sequences = steps.sequences
    firsts = steps.table[sequences.rows(sequences.bounds[:-1])]
    columns = [firsts.text(column).to_list() for column in sequences.by]
    return list(map(", ".join, zip(*columns, strict=True)))


def _clock(steps: Steps) -> str | None:
    """Whether times are dates, seconds, or numbers in a unit of the user's."""
    if (times := steps.sequences.times) is None:
        return None
    if not times.in_seconds:
        return "numbers"
    counted = steps.table.holds_numbers(steps.sequences.time[0])
    return "seconds" if counted and np.abs(times.values).max() < _FIRST_DATE else "dates"


def _match(
    steps: Steps, column: int, states: NDArray[np.integer]
) -> tuple[NDArray[np.float64], list[str | None]]:
    """Each step's true state as one of the model's, or -1, or NaN if unknown. Also their labels."""
    cells = read_labels(steps.table, column)[steps.sequences.rows(slice(None))].tolist()
    labels, ids = sorted({*cells} - {None}), steps.model.states
    if not 0 < len(labels) <= MOST_LABELS:
        raise InvalidRequest(
            f"The column {shown(steps.table.names[column])} has {len(labels):,} different labels. "
            f"True states need from 1 to {MOST_LABELS}."
        )
    places = {label: at for at, label in enumerate([*labels, None])}
    codes = np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))
    pairs = np.bincount(states * np.int64(len(places)) + codes, minlength=len(ids) * len(places))
    matched = match_states(ids, labels, pairs.reshape(len(ids), -1)[:, :-1])
    meanings = np.append(np.full(len(labels), -1.0), np.nan)
    meanings[list(matched.values())] = list(matched)
    return meanings[codes], [
        labels[matched[at]] if at in matched else None for at in range(len(ids))
    ]
