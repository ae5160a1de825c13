"""Scoring and decoding the waiting rows of many devices together."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, Sizes
from trellisd.data import Series, Times
from trellisd.emissions import Emission
from trellisd.fleets.definition import Definition
from trellisd.fleets.records import (
    ANCHOR,
    COMMITTED,
    NODE,
    TIME,
    VALUES,
    HeadLayout,
    Held,
    are_text,
)
from trellisd.fleets.resuming import SAME, Pass, advance_devices, fill_covariates
from trellisd.fleets.watch import Watch
from trellisd.trellis.committer import Committer
from trellisd.trellis.estimate import estimate
from trellisd.trellis.kernels.records import COLUMNS
from trellisd.trellis.layout import fixed_layout
from trellisd.trellis.timeline import Timeline, lay_timeline

_CELLS = 1 << 21  # scores and costs in one pass, unless a single device has more


class Decoded(NamedTuple):
    """The devices afterwards, and for each of their former rows, what `Pass` and `Watch` found."""

    held: Held
    states: Ints
    previous: Ints
    confidences: Floats
    failures: Ints  # if there is one, the rest is of no use
    alarms: Ints


class Decoder:
    def __init__(self, definition: Definition, baseline: Any = None) -> None:
        model, settings = definition.model, definition.settings
        assert model.emission
        self.definition, self.watch = definition, Watch(model, baseline)
        self.emission: Emission = model.emission
        self.depth = max(self.emission.history, 1)
        self.stamp_at = VALUES + definition.columns.width
        states = len(model.states)
        self._layout = fixed_layout(settings, states)
        self._rows_a_pass = max(_CELLS // (states * (1 + states * model.varying)), 1)
        sample = Series(np.empty((1000, 0)), self.emission.columns)  # only its length is read
        cost = estimate(settings, sample, "observations")
        self.row_seconds, self.row_bytes = 1e-9 * cost.work / len(sample), cost.memory / len(sample)
        # Going over a row again commits nothing, and commits are what `confidence` makes dear.
        waiting = estimate(replace(settings, lag=len(sample)), sample, "observations")
        self.held_row_seconds = min(1e-9 * waiting.work / len(sample), self.row_seconds)
        nodes = states * settings.min_duration
        covariates = ANCHOR + nodes * (1 + settings.confidence)
        watch = covariates + len(model.covariates)
        self.head = HeadLayout(ANCHOR + nodes, covariates, watch, watch + self.watch.width)

    def decode(self, held: Held, unseen: Sizes, flushes: Sizes) -> Decoded:
        """`held` has its rows end to end, and is left as it is.

        Device g's rows from `unseen[g]` on are new to the watch. At least `flushes[g]` of its
        waiting rows are committed.
        """
        rows = len(held.rows)
        after = Held(held.heads.copy(), held.rows, held.starts.copy(), held.counts.copy())
        states, previous, failures, alarms = np.zeros((4, rows), np.int32)
        previous[:] = SAME
        decoded = Decoded(after, states, previous, np.empty(rows), failures, alarms)
        cuts = held.starts.searchsorted(range(0, rows, self._rows_a_pass)).tolist()
        for first, end in pairwise(sorted({*cuts, len(held.starts)})):
            self._pass(decoded, slice(first, end), unseen[first:end], flushes[first:end])
        return decoded

    def decode_taken(self, held: Held, flushes: Sizes) -> Decoded:
        """For rows that cannot be refused any more. One that fails counts as a missing reading."""
        ends = held.starts + held.counts
        while (decoded := self.decode(held, ends, flushes)).failures.any():
            self.give_up_on(held, np.flatnonzero(decoded.failures))
        return decoded

    def give_up_on(self, held: Held, rows: Sizes) -> None:
        """Blank their readings. If that was tried already, their devices begin anew."""
        readings = held.rows[:, VALUES : VALUES + self.emission.width]
        for row in rows.tolist():
            if np.isnan(readings[row]).all():
                g = held.starts.searchsorted(row, "right") - 1
                first = held.starts[g] + int(held.heads[g, COMMITTED])
                readings[first : held.starts[g] + held.counts[g]] = np.nan
                held.heads[g, NODE] = -1
            readings[row] = np.nan

    def _pass(self, decoded: Decoded, devices: slice, unseen: Sizes, flushes: Sizes) -> None:
        heads, all_rows, starts, counts = decoded.held.only(devices)  # views, so changed in place
        base, ends = starts.item(0), starts + counts
        span = slice(base, ends.item(-1))
        if not len(rows := all_rows[span]):
            return
        starts -= base
        readings = np.ascontiguousarray(rows[:, VALUES : VALUES + self.emission.width])
        covariates = rows[:, VALUES + self.emission.width : self.stamp_at].copy()
        if covariates.size:
            fill_covariates(heads, self.head.covariates, starts, counts, covariates)
        timeline = self._timeline(rows, starts[counts > 0], covariates)
        scores = self._score(readings, starts, timeline)

        layout = self._layout.along(timeline)
        committer = Committer(self.definition.settings, layout.unshared(), live=False)
        committer.slide(steps := int(counts.max()) + 1)
        work = Pass(
            stamp_at=self.stamp_at,
            covariates_at=self.head.covariates,
            depth=self.depth,
            keeps_ties=self.definition.time is not None,
            flushes=flushes,
            scores=scores.ravel(),
            states=decoded.states[span],
            previous=decoded.previous[span],
            confidences=decoded.confidences[span],
            failures=decoded.failures[span],
        )
        stream = committer.layout.moves, committer.window, committer.tip
        out = np.empty((steps, COLUMNS))
        if advance_devices(*stream, work, heads, rows, starts, counts, covariates, out):
            decoded.alarms[span] = self.watch.follow(
                heads, self.head.watch, unseen - base, ends - base, readings, scores, timeline
            )
        starts += base

    def _timeline(self, rows: Matrix, starts: Sizes, covariates: Matrix) -> Timeline | None:
        if not self.definition.settings.by_step:
            return None
        times = np.ascontiguousarray(rows[:, TIME])
        # As in any decode, only the gaps between dates are rounded to what the clock meant.
        dated = are_text(rows[:, self.stamp_at :]) | (self.definition.clock.time_unit != "s")
        gaps = np.where(dated, Times(times, times, True).gaps(), Times(times, times).gaps())
        gaps[starts] = 0
        given = covariates if covariates.size else None
        return lay_timeline(self.definition.settings, len(rows), gaps, given)

    def _score(self, readings: Matrix, starts: Sizes, timeline: Timeline | None) -> Matrix:
        """No score looks back into another device, or past a gap over `max_gap`."""
        breaks = (
            np.array([*starts, *timeline.anew]) if timeline and self.emission.history else starts
        )
        series = Series(readings, self.emission.columns, [len(readings)], breaks=breaks)
        return self.emission.score_series(series)
