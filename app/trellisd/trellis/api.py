"""Decoding whole sequences."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any

import numpy as np

from trellisd.checks import times_of_each
from trellisd.cores import available_cores, map_on_cores
from trellisd.errors import InvalidRequest, TrellisError
from trellisd.trellis.committer import fixed_lag_path
from trellisd.trellis.estimate import estimate
from trellisd.trellis.forward_backward import surprises
from trellisd.trellis.full_path import full_path, full_paths
from trellisd.trellis.path import Path, reply_cost
from trellisd.trellis.sequence import read_sequence
from trellisd.trellis.settings import Settings, recall_settings
from trellisd.trellis.steps import Form, guess_form

_WORTH_THREADS = 1e7  # estimated nanoseconds; replies are built later, and do not count


def decode_path(steps: Any, *, times: Any = None, **settings: Any) -> Path:
    """The path with the highest total score.

    `steps` is a T x K array or list of scores, a list of candidate lists, or the readings of a
    `model`. `times` has one for each step. The other keywords are the fields of `Settings`.
    """
    return decode(recall_settings(settings), steps, None, times)


def decode_path_fixed_lag(steps: Any, lag: int, *, times: Any = None, **settings: Any) -> Path:
    """The path that a stream with this lag would commit."""
    return decode(recall_settings({"lag": lag, **settings}), steps, None, times)


def decode_batch(sequences: Iterable[Any], *, times: Any = None, **settings: Any) -> list[Path]:
    """`decode_path` for many sequences, on all cores. `times` has a list for each."""
    listed = list(sequences)
    return _decode_all(recall_settings(settings), [None] * len(listed), listed, times)


def decode(settings: Settings, data: Any, form: Form | None = None, times: Any = None) -> Path:
    """The full path, or the fixed-lag path if the settings have a lag."""
    if settings.preview:
        raise InvalidRequest("preview needs a stream. Leave it out, or open a stream.")
    layout, scores, steps, timeline = read_sequence(settings, data, form, times)
    if settings.lag is None:
        path = full_path(settings, layout, scores, steps)
    else:
        path = fixed_lag_path(settings, layout, scores, steps)
    if settings.surprise and settings.model:
        path.surprises = surprises(settings.model, layout.by_state(scores, 0, steps), timeline)
    if timeline:
        path.times = timeline.times
    return path


def decode_many(
    settings: Settings, sequences: Sequence[tuple[Form | None, Any]], times: Any = None
) -> list[Path]:
    """`decode` for each (form, steps) pair, on all cores."""
    forms = [form for form, _ in sequences]
    return _decode_all(settings, forms, [data for _, data in sequences], times)


def _decode_all(
    settings: Settings, forms: list[Form | None], sequences: list[Any], times: Any
) -> list[Path]:
    if not sequences:
        raise InvalidRequest("There are no sequences. Send at least one.")
    times = times_of_each(times, len(sequences))
    size, middle = len(sequences), len(sequences) // 2
    typical = estimate(settings, sequences[middle], forms[middle])
    if (typical.work - reply_cost(settings, typical.steps).work) * size > _WORTH_THREADS:
        size = -(-size // (4 * available_cores()))  # several groups a core, as lengths differ

    def decode_group(first: int) -> list[Path]:
        group = forms[first : first + size], sequences[first : first + size]
        own_times = times[first : first + size]
        with suppress(TrellisError):  # one at a time then finds the sequence at fault
            if all(each is None for each in own_times) and (
                paths := _decode_joined(settings, *group)
            ):
                return paths
        return [_decode_one(settings, *each) for each in zip(count(first), *group, own_times)]

    return list(chain.from_iterable(map_on_cores(decode_group, range(0, len(sequences), size))))


def _decode_one(settings: Settings, number: int, form: Form | None, data: Any, times: Any) -> Path:
    try:
        return decode(settings, data, form, times)
    except TrellisError as error:
        raise type(error)(f"Sequence {number}: {error.detail}", error.step) from None


def _decode_joined(
    settings: Settings, forms: list[Form | None], sequences: list[Any]
) -> list[Path] | None:
    """Lay the sequences end to end, if one reading and one kernel call can serve them all."""
    kinds = set(map(type, sequences))
    form = forms[0] or guess_form(settings, sequences[0])
    if (
        len(sequences) < 2
        or settings.lag is not None
        or settings.n_best > 1
        or settings.confidence
        or settings.surprise
        or settings.by_step
        or settings.preview
        or callable(settings.transition)
        or (settings.scorer and settings.scorer.history)
        or form == "steps"
        or len(set(forms)) > 1
        or kinds not in ({list}, {np.ndarray})
    ):
        return None
    try:
        lengths = list(map(len, sequences))
        joined: Any = (
            list(chain(*sequences)) if list in kinds else np.concatenate(sequences, casting="no")
        )
    except TypeError, ValueError:  # arrays of different types or shapes
        return None
    # A sequence that opens with a null row must not take its width from a neighbour.
    if not all(lengths) or (not settings.state_set and any(each[0] is None for each in sequences)):
        return None
    layout, scores, _, _ = read_sequence(settings, joined, form)
    return full_paths(settings, layout, scores, lengths)
