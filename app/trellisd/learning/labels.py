"""Reading labels, and settling which states a fit has."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

import numpy as np

from trellisd.checks import is_list, read_count, read_fields, read_ids
from trellisd.compiled import Ints
from trellisd.data import as_steps, is_table
from trellisd.data.cells import SCALARS, id_of, is_missing, sorted_ids
from trellisd.errors import InvalidRequest, shown


@dataclass(frozen=True)
class Labels:
    """`codes` holds each step's place in `names`, or -1."""

    names: tuple[str, ...]
    codes: Ints

    @property
    def complete(self) -> bool:
        return bool(len(self.codes) and self.codes.min() >= 0)

    def indices(self, states: tuple[str, ...]) -> Ints:
        places = {state: at for at, state in enumerate(states)}
        return np.array([*map(places.__getitem__, self.names), -1], np.int32)[self.codes]


NO_LABELS = Labels((), np.empty(0, np.int32))


def read_lengths(sequences: Any, what: str) -> list[int]:
    hint = f"Put a single sequence in a list of its own: {what}=[[...]]"
    if not is_list(sequences) or not len(sequences):
        raise InvalidRequest(f"{what} must be a list of at least one sequence. {hint}.")
    if isinstance(sequences, np.ndarray) and sequences.ndim == 2:
        raise InvalidRequest(
            f"{what} is one array with two axes, which can be read in two ways. Pass [array] for "
            "one sequence with a row a step, or list(array) for one sequence a row."
        )
    for at, sequence in enumerate(sequences):
        is_array = hasattr(sequence, "__array__") and getattr(sequence, "shape", None) != ()
        if not (isinstance(sequence, list | tuple) or is_table(sequence) or is_array):
            raise InvalidRequest(f"{what}[{at}] is {shown(sequence)}, not a list. {hint}.")
        if not isinstance(sequence, Sized):
            raise InvalidRequest(f"{what}[{at}] is not in memory. Collect it first.")
    lengths = list(map(len, sequences))
    if not any(lengths):
        raise InvalidRequest(f"{what} holds no steps. Give some data to learn from.")
    return lengths


def read_labels(labels: Any, lengths: list[int] | None) -> Labels:
    """`lengths` are those of the sequences of readings. A sequence's labels may be null."""
    if lengths is not None and is_list(labels):
        if len(labels) != len(lengths):
            raise InvalidRequest(
                f"labels has {len(labels)} items for {len(lengths)} sequences. "
                "Give one list of labels for each sequence."
            )
        labels = [
            [None] * n if row is None else row for row, n in zip(labels, lengths, strict=True)
        ]
    for at, length in enumerate(read_lengths(labels, "labels")):
        if lengths is not None and length != lengths[at]:
            raise InvalidRequest(
                f"labels[{at}] has {length} steps, but sequences[{at}] has {lengths[at]}. "
                "Give a label for each step, null where it is unknown."
            )
    rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in map(as_steps, labels)]
    cells = list(chain.from_iterable(rows))
    plain = set(map(type, cells)) <= SCALARS
    if not all(map(_is_label, set(cells) if plain else cells)):
        at, step = next(
            (at, step)
            for at, row in enumerate(rows)
            for step, cell in enumerate(row)
            if not _is_label(cell)
        )
        raise InvalidRequest(
            f"labels[{at}][{step}] is {shown(rows[at][step])}. "
            "Use a string or a whole number, or null where the state is unknown.",
            step,
        )
    ids = {cell: id_of(cell) for cell in set(cells)}
    names = sorted_ids(name for name in ids.values() if name is not None)
    places: dict[str | None, int] = {name: at for at, name in enumerate(names)}
    codes = {cell: places.get(name, -1) for cell, name in ids.items()}
    if not names:
        return NO_LABELS
    return Labels(names, np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)))


def _is_label(cell: Any) -> bool:
    return is_missing(cell) or id_of(cell) is not None


def read_states(
    states: Any, labels: Labels, start: tuple[str, ...] | None
) -> tuple[range, tuple[str, ...] | None]:
    """The state counts to try, and the states' names if the caller gave them."""
    names = read_ids(states, "states") if is_list(states) else start
    if isinstance(states, Mapping):
        read_fields(states, "states", ("min", "max"), ())
        least = read_count(states["min"], "states.min", 1)
        most = read_count(states["max"], "states.max", least)
    elif states is not None and not is_list(states):
        least = most = read_count(states, "states", 1)
    elif not (least := (most := len(names or labels.names))):
        raise InvalidRequest(
            'Give states: a count, a list of ids, or {"min": 2, "max": 5} to choose by BIC.'
        )
    if start and (names != start or not least == most == len(start)):
        raise InvalidRequest(f"start has the states {shown(start)}. Leave states out.")
    if names and (strangers := set(labels.names) - set(names)):
        raise InvalidRequest(
            f"The label {shown(min(strangers))} is not among the states {shown(names)}."
        )
    if most < len(labels.names):
        raise InvalidRequest(
            f"The labels name {len(labels.names)} states, but states allows only {most}."
        )
    if most > 10**9:
        raise InvalidRequest(f"states is {shown(states)}. Use far fewer.")
    least = max(least, len(labels.names))
    return range(least, (least if labels.complete else most) + 1), names


def name_states(size: int, labels: Labels) -> tuple[str, ...]:
    """The labels, and as many of "0", "1", ... as it takes."""
    taken = set(labels.names)
    spare = (name for name in map(str, count()) if name not in taken)
    return sorted_ids([*taken, *islice(spare, size - len(taken))])
