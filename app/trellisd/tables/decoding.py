"""Decoding each sequence of a table, and laying the results out as columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trellisd import trellis
from trellisd.data import Series, read_series
from trellisd.errors import InvalidRequest, TrellisError
from trellisd.hmm import HMM
from trellisd.tables.dates import time_cells
from trellisd.tables.sequences import Rows, Sequences
from trellisd.tables.steps import StepReader
from trellisd.tables.table import Table, Tell
from trellisd.tables.writing import output_names, record_columns
from trellisd.trellis import Form, Path, Settings

OnProgress = Callable[[int, int], object]


@dataclass(frozen=True)
class Decoded:
    sequences: Sequences
    ids: Sequence[str]  # of the states
    columns: dict[str, pl.Series]  # `state_id` and any others, with a cell for each row
    breaks: NDArray[np.int64]  # the steps where a path begins anew

    def states(self) -> Any:
        """The number of each step's state."""
        return self.columns["state_id"].to_physical().to_numpy()[self.sequences.rows(slice(None))]

    def segments(self) -> tuple[Rows, Rows, dict[str, Any]]:
        """The first and last row of each run of a state, and the columns that describe the runs."""
        sequences, states = self.sequences, self.states()
        edges = np.ones(len(states) + 1, bool)
        edges[1:-1] = states[1:] != states[:-1]
        edges[sequences.bounds] = edges[self.breaks] = True
        steps = np.flatnonzero(edges)
        firsts, lasts = sequences.rows(steps[:-1]), sequences.rows(steps[1:] - 1)
        starts = sequences.bounds[np.searchsorted(sequences.bounds, steps[:-1], "right") - 1]
        columns = {"state_id": self.columns["state_id"][firsts]}
        if sequences.time:
            for name, rows in ("start", firsts), ("end", lasts):
                columns[name] = time_cells(sequences.table[rows], sequences.time)
        columns["first_index"] = pl.Series(steps[:-1] - starts)
        columns["steps"] = pl.Series(np.diff(steps))
        return firsts, lasts, columns

    def segment_table(self) -> Table:
        """The segments after their sequences' ids, with cells as in the file."""
        (firsts, _, added), table, by = self.segments(), self.sequences.table, self.sequences.by
        own = table[firsts]
        cells = [*(own.cells.to_series(column) for column in by), *added.values()]
        names = output_names([table.names[column] for column in by], list(added))
        return replace(own, names=names, cells=pl.DataFrame(dict(zip(names, cells, strict=True))))


def check_segments(segments: bool, names: Sequence[str], n_best: int) -> None:
    if segments and (names or n_best != 1):
        raise InvalidRequest(
            "A segment has no explain, confidence, surprise or n_best. Leave one out."
        )


def local_settings(reader: StepReader) -> dict[str, Any]:
    """The settings as the decoders in this process take them."""
    model = reader.settings.get("model")
    return reader.settings | ({} if model is None else {"model": HMM.from_dict(model)})


def split_steps(
    sequences: Sequences, series: Series, model: HMM | None, form: Form, batch: range | None = None
) -> list[Series]:
    """The steps of all sequences or of a batch, from the rows that a `StepReader` gave."""
    batch = batch or range(len(sequences))
    bounds = sequences.bounds[batch.start : batch.stop + 1].tolist()
    steps = slice(bounds[0], bounds[-1])
    whole = Series(series.values[sequences.rows(steps)], series.columns)
    if form == "observations" and model and model.columns:
        whole.columns = replace(series.columns, names=model.columns.names)
        with suppress(TrellisError):  # the decoder will refuse it too, and name the sequence
            whole = read_series(whole, model.columns)
    whole.times = sequences.times and sequences.times[steps]
    return [whole[a - bounds[0] : b - bounds[0]] for a, b in pairwise(bounds)]


def decode_sequences(
    sequences: Sequences,
    series: Series,
    reader: StepReader,
    more: dict[str, Any],
    names: Sequence[str],
    tell: Tell,
    progress: OnProgress | None = None,
) -> Decoded:
    """`more` adds to the reader's settings. `names` are the columns wanted beside `state_id`."""
    settings, form = Settings.from_dict(local_settings(reader) | more), reader.form
    size, breaks, totals = len(series), [np.empty(0, np.int64)], np.zeros(settings.n_best)
    ids = (
        settings.state_set.ids
        if settings.state_set
        else list(map(str, range(series.columns.width)))
    )
    codes = np.min_scalar_type(len(ids))
    states: list[Any] = []  # for the best path and each alternative
    fields = {name: np.empty(size, np.int8 if name == "break" else np.float64) for name in names}
    for number, path in _paths(sequences, series, form, settings, progress):
        first, end = sequences.bounds[number : number + 2].tolist()
        rows = sequences.rows(slice(first, end))
        for rank, each in enumerate([path, *path.alternatives]):
            if rank == len(states):
                states.append(np.full(size, len(ids), codes))
            listed = callable(settings.transition)  # ruled-out states then have no index
            states[rank][rows] = list(map(ids.index, each.state_ids)) if listed else each.indices
            totals[rank] += each.total_score if settings.n_best > 1 else 0
        recorded = record_columns(path, names, surprise=path.surprises, confidence=path.confidences)
        for name, cells in zip(names, recorded, strict=True):
            fields[name][rows] = cells
        if (settings.restarts or settings.max_gap is not None) and path.breaks:
            breaks.append(first + np.array(path.breaks))

    named = pl.Series([*ids, None], dtype=pl.Enum(list(ids)))
    ranked = [f"state_id_{rank + 1}" if rank else "state_id" for rank in range(len(states))]
    if settings.n_best > 1 and len(sequences) == 1:
        tell(*map("{} has the total score {:.10g}.".format, ranked, totals, strict=False))
    best, *others = ((name, named[each]) for name, each in zip(ranked, states, strict=True))
    columns = dict(
        [
            best,
            *((name, pl.Series(cells, nan_to_null=True)) for name, cells in fields.items()),
            *others,
        ]
    )
    return Decoded(sequences, ids, columns, np.concatenate(breaks))


def _paths(
    sequences: Sequences,
    series: Series,
    form: Form,
    settings: Settings,
    progress: OnProgress | None,
) -> Iterator[tuple[int, Path]]:
    model: Any = settings.model
    for batch in sequences.batches():
        steps: list[Any] = split_steps(sequences, series, model, form, batch)
        if not settings.by_step and series.columns.numeric:  # these are decoded in one call
            steps = [each.values for each in steps]
        try:
            paths = trellis.decode_many(settings, [(form, each) for each in steps])
        except TrellisError as error:
            raise sequences.located(error, batch.start) from None
        yield from zip(batch, paths, strict=True)
        if progress:
            progress(int(sequences.bounds[batch.stop]), len(series))
