"""Taking the covariates out of a fit's sequences, so that the emission sees only its features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trellisd.checks import is_list, read_ids
from trellisd.data import Series, as_steps, is_table, read_sequences
from trellisd.data.cells import is_missing, refuse
from trellisd.data.reading import naming_sequence
from trellisd.data.series import Names
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM
from trellisd.hmm.covariates import check_apart, filled, with_covariates
lazy from trellisd.data.frames import Frame  # Narwhals is slow to import


def take_covariates(
    sequences: Any, covariates: Any, emission: Any, start: HMM | None
) -> tuple[Any, Series | None]:
    """The sequences without them, or None if nothing else is there, and the covariates."""
    names = start.covariates if start else ()
    if covariates is not None and (not is_list(covariates) or len(covariates)):
        given = read_ids(covariates, "covariates")
        if names and set(names) != set(given):
            raise InvalidRequest(f"start has the covariates {shown(names)}. Leave covariates out.")
        names = names or given
    if not names:
        return sequences, None
    if sequences is None:
        raise InvalidRequest("Readings carry the covariates. Give sequences that hold them.")
    check_apart(_features_in(emission), names)
    parts = []
    for at, sequence in enumerate(sequences):
        with naming_sequence(at):
            parts.append(_divide(sequence, names) if len(sequence) else (None, []))
    rests = [rest for rest, _ in parts]
    series = read_sequences([own for _, own in parts], with_covariates(None, names))
    series = replace(series, values=filled(series))
    if all(rest is None for rest in rests):
        return None, series
    return [[None] * len(own) if rest is None else rest for rest, own in parts], series


def _features_in(emission: Any) -> list[Any]:
    """Those that a fit's `emission` names, which has yet to be checked."""
    parts = emission.get("parts") if isinstance(emission, Mapping) else None
    named = [emission, *(parts if is_list(parts) else ())]  # type: ignore[misc]
    lists = [each.get("features") for each in named if isinstance(each, Mapping)]
    return [name for each in lists if is_list(each) for name in each]  # type: ignore[union-attr]


def _divide(sequence: Any, names: Names) -> tuple[Any, Any]:
    """What is left, or None, and something that the covariates can be read from."""
    if type(sequence) is Series:
        known = sequence.columns.names or ()
        kept = [at for at, name in enumerate(known) if name not in names]
        return sequence.taken(kept) if kept else None, sequence
    if is_table(sequence):
        return Frame(sequence).without(names), sequence
    steps = as_steps(sequence)
    if isinstance(steps, np.ndarray) and steps.dtype.names:
        steps = [dict(zip(steps.dtype.names, row, strict=True)) for row in steps.tolist()]
    elif isinstance(steps, np.ndarray) and steps.ndim == 2 and steps.shape[1] > len(names):
        return steps[:, : -len(names)], steps[:, -len(names) :]
    rests, own = zip(*(_divide_reading(r, names, t) for t, r in enumerate(steps)), strict=True)
    return list(rests) if any(rest is not None for rest in rests) else None, list(own)


def _divide_reading(reading: Any, names: Names, step: int) -> tuple[Any, Any]:
    """In a vector, the covariates come last."""
    if hasattr(reading, "to_dict"):  # a row of a pandas frame
        reading = reading.to_dict()
    elif set(names) <= set(getattr(reading, "_fields", ())):  # a named tuple
        reading = reading._asdict()
    if isinstance(reading, Mapping):
        rest = dict(reading)
        own = [rest.pop(name, None) for name in names]
        return rest or None, own
    if is_missing(reading):
        return None, None
    row = list(reading) if is_list(reading) else [reading]
    if len(row) < len(names):
        refuse(step, f"has too few values to carry the covariates {shown(names)}")
    return row[: -len(names)] or None, row[-len(names) :]
