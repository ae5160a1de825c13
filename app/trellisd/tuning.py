"""Choosing a lag and a weight, by decoding a sample sequence with each."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import is_list, read_amount, read_count, read_id
from trellisd.cores import map_on_cores
from trellisd.data.reading import naming_sequence
from trellisd.errors import InvalidRequest, TooLarge, TrellisError, shown
from trellisd.trellis import Estimate, Form, Settings, decode, estimate
from trellisd.trellis.kernels.moves import ANEW
from trellisd.trellis.sequence import read_sequence, score_readings
from trellisd.trellis.steps import read_some
from trellisd.trellis.timeline import Timeline
from trellisd.wire.replies import Tuning as Tuning
from trellisd.wire.replies import TuningRow

ENOUGH_AGREEMENT = 0.995
WEIGHT_FACTORS = (0.25, 0.5, 1, 2, 4, 8, 16)
MAX_ROWS = 10_000
_DECODE_WORK = 100_000  # nanoseconds for each point of the grid, however short the sequence
_SHORT = 1000  # steps, below which calling the decoder costs more than it does to decode them
_LAGS = (0, 1, 2, 3, 5, *(digit * 10**power for power in range(1, 12) for digit in (1, 2, 5)))


def tune(
    data: Any,
    form: Form | None = None,
    *,
    lags: Any = None,
    weights: Any = None,
    labels: Any = None,
    times: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **settings: Any,
) -> Tuning:
    """Try each lag at each weight. `data`, `times` and `settings` are as for `decode_path`.

    The recommended weight has the most accurate full path on `labels` (None where unknown). Among
    equals, and with no labels, it is the nearest to `transition_weight`. The recommended lag is
    the smallest that agrees with that full path on 99.5% of the steps.

    Default weights are multiples of `transition_weight`. Default lags rise until one equals the
    full path. `progress(done, total)` follows each decode, maybe from another thread.
    """
    listed = {
        name: [each] for name, each in (("labels", labels), ("times", times)) if each is not None
    }
    return tune_sequences(
        [data], form, lags=lags, weights=weights, progress=progress, **listed, **settings
    )


def tune_sequences(
    sequences: Sequence[Any],
    form: Form | None = None,
    *,
    lags: Any = None,
    weights: Any = None,
    labels: Any = None,
    times: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **settings: Any,
) -> Tuning:
    """`tune` over the steps of several sequences. `labels` and `times` have a list for each."""
    lag = settings.pop("lag", None)
    base = replace(
        Settings.from_dict(settings | {"lag": lag or 0}),
        explain=False,
        confidence=False,
        surprise=False,
        segments=False,
    )
    if lag is not None:
        if lags is not None:
            raise InvalidRequest("lag and lags are both given. List every lag to try in lags.")
        lags = [lag]
    sample = _Sample(base, sequences, form, times, labels)
    all_lags, all_weights = _read_grid(sample.longest, lags, weights, base.transition_weight)
    total, done, lock = len(all_weights) * (len(all_lags) + 1), 0, Lock()

    def advance(decodes: int) -> None:
        nonlocal done
        with lock:
            done += decodes
            if progress:
                progress(done, total)

    def try_weight(weight: float) -> list[TuningRow]:
        """The full path's row, then the lags'."""
        weighted = replace(base, transition_weight=weight)
        # The full path restarts where a stream would, so that the two can be compared.
        on_break = base.on_break or "restart"
        plain = replace(
            weighted, lag=None, pin_commits=False, early_commit=False, on_break=on_break
        )
        full = sample.states(plain)
        rows = [sample.measure(None, weight, full, full)]
        advance(1)
        for lag in all_lags:
            rows.append(
                sample.measure(lag, weight, sample.states(replace(weighted, lag=lag)), full)
            )
            if lags is None and rows[-1].agreement == 1:
                advance(len(all_lags) + 2 - len(rows))
                break
            advance(1)
        return rows

    def merit(rows: list[TuningRow]) -> tuple[float, float]:
        low, high = sorted((rows[0].transition_weight, base.transition_weight))
        return rows[0].accuracy or 0, low / high if high else 1

    tables = map_on_cores(try_weight, all_weights)
    full, *lagged = max(tables, key=merit)
    recommended = next((row for row in lagged if row.agreement >= ENOUGH_AGREEMENT), full)
    return Tuning([row for rows in tables for row in rows[1:]], recommended)


def estimate_tuning(settings: Settings, data: Any, form: Form, lags: Any, weights: Any) -> Estimate:
    """`settings` has the longest of the lags."""
    cost = estimate(settings, data, form)
    return cost._replace(work=grid_size(cost.steps, lags, weights) * (cost.work + _DECODE_WORK))


def grid_size(steps: int, lags: Any = None, weights: Any = None) -> int:
    """The most decodes that `tune` runs on a sequence of this length."""
    all_lags, all_weights = _read_grid(steps, lags, weights, 1.0)
    return len(all_weights) * (len(all_lags) + 1)


def _read_grid(steps: int, lags: Any, weights: Any, weight: float) -> tuple[list[int], list[float]]:
    if lags is None:
        lags = [*(lag for lag in _LAGS if lag < steps - 1), max(steps - 1, 0)]
    if weights is None:
        weights = [factor * weight for factor in WEIGHT_FACTORS]
    for name, values in (("lags", lags), ("weights", weights)):
        if not (is_list(values) or isinstance(values, range)) or not len(values):
            raise InvalidRequest(f"{name} is {shown(values)}. Use a list of at least one number.")
    if len(lags) * len(weights) > MAX_ROWS:
        raise TooLarge(f"lags and weights make over {MAX_ROWS:,} pairs. Try fewer.")
    return (
        sorted({read_count(lag, f"lags[{i}]") for i, lag in enumerate(lags)}),
        sorted({read_amount(weight, f"weights[{i}]") for i, weight in enumerate(weights)}),
    )


class _Sample:
    """The sequences, read and scored once. States are numbers if they are fixed, and else ids."""

    def __init__(
        self,
        settings: Settings,
        sequences: Sequence[Any],
        form: Form | None,
        times: Any,
        labels: Any,
    ) -> None:
        self._sequences: list[tuple[Form, Any, Any]] = []
        ids: dict[str, None] = {}
        lengths, truth = [], []
        for at, data in enumerate(sequences):
            with naming_sequence(at) if len(sequences) > 1 else nullcontext():
                own, steps, timeline = read_some(settings, data, form, times and times[at])
                if own == "observations" and settings.scorer:
                    own, steps = "scores", score_readings(settings.scorer, steps.values, timeline)
                layout, _, length, _ = read_sequence(settings, steps, own, timeline)
                truth += [] if labels is None else _read_labels(labels[at], length)
            self._sequences.append((own, steps, timeline))
            lengths.append(length)
            ids |= dict.fromkeys(layout.ids)
        self.longest, self._firsts = max(lengths), np.cumsum(lengths[:-1], dtype=np.int64)
        self._fixed = own != "steps" and not callable(settings.transition)
        short = len(lengths) > 1 and sum(lengths) < _SHORT * len(lengths)
        self._joined = self._join() if short and self._fixed else None
        self._labels: NDArray[Any] | None = None
        if labels is not None:
            numbers = {state: number for number, state in enumerate(ids)}
            if numbers.keys().isdisjoint(truth):
                raise InvalidRequest(
                    f"No label names a state: the labels are {shown(list(dict.fromkeys(truth)))}, "
                    f"and the states {shown(list(numbers))}. Use the same ids for both."
                )
            self._labelled = len(truth) - truth.count(None)
            self._labels = np.array(truth, object)
            if self._fixed:
                self._labels = np.array([numbers.get(label, -1) for label in truth], np.int32)

    def _join(self) -> tuple[Any, Timeline] | None:
        """The scores as one sequence, which begins anew where each did."""
        if len({(form, np.shape(steps)[1:]) for form, steps, _ in self._sequences}) > 1:
            return None
        scores = np.concatenate([steps for _, steps, _ in self._sequences])
        into, tables, count = np.zeros(len(scores), np.int32), [], 0
        for first, (_, _, own) in zip([0, *self._firsts], self._sequences, strict=True):
            if own and len(own.into):
                into[first : first + len(own.into)] = own.into + count * (own.into != ANEW)
            if own and own.costs is not None:
                tables.append(own.costs)
                count += len(own.costs)
        into[self._firsts] = ANEW
        costs = np.concatenate(tables) if tables else None
        return scores, Timeline(None, None, np.flatnonzero(into == ANEW).tolist(), into, costs)

    def states(self, settings: Settings) -> NDArray[Any]:
        """Of all sequences, end to end."""
        if self._joined:
            scores, timeline = self._joined
            with suppress(TrellisError):  # one at a time then finds the sequence at fault
                # The gaps have been read. Any `max_gap` lets the decoder expect new beginnings.
                return decode(replace(settings, max_gap=1), scores, "scores", timeline).indices
        found = []
        for at, (form, steps, timeline) in enumerate(self._sequences):
            with naming_sequence(at) if len(self._sequences) > 1 else nullcontext():
                path = decode(settings, steps, form, timeline)
            found.append(path.indices if self._fixed else np.array(path.state_ids, object))
        return np.concatenate(found)

    def measure(
        self, lag: int | None, weight: float, states: NDArray[Any], full: NDArray[Any]
    ) -> TuningRow:
        accuracy = None
        if self._labels is not None:
            accuracy = int(np.count_nonzero(states == self._labels)) / self._labelled
        agreement = int(np.count_nonzero(states == full)) / len(states)
        changes = states[1:] != states[:-1]
        changes[self._firsts - 1] = False
        return TuningRow(lag, weight, agreement, accuracy, int(np.count_nonzero(changes)))


def _read_labels(labels: Any, steps: int) -> list[Any]:
    labels = np.asarray(labels).tolist() if hasattr(labels, "__array__") else labels
    if not is_list(labels) or len(labels) != steps:
        raise InvalidRequest(
            f"labels must be a list of {steps} ids, one for each step, with null where unknown."
        )
    return [
        label if label is None or type(label) is str else read_id(label, f"labels[{t}]", t)
        for t, label in enumerate(labels)
    ]
