"""Decoding whole sequences."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from trellisd.cores import available_cores, map_on_cores
from trellisd.errors import InvalidRequest, TrellisError
from trellisd.trellis.committer import fixed_lag_path
from trellisd.trellis.estimate import estimate
from trellisd.trellis.full_path import full_path, full_paths
from trellisd.trellis.path import Path
from trellisd.trellis.scores import Form, guess_form
from trellisd.trellis.sequence import read_sequence
from trellisd.trellis.settings import Settings

Sequences = Sequence[tuple[Form | None, Any]]

_WORTH_THREADS = 2e7  # estimated nanoseconds


def decode_path(steps: Any, **settings: Any) -> Path:
    """The path with the highest total score.

    `steps` is a T x K array or list of scores, a list of candidate lists, or the readings of a
    `model`. The keywords are the fields of `Settings`.
    """
    return decode(_settings(settings), steps)


def decode_path_fixed_lag(steps: Any, lag: int, **settings: Any) -> Path:
    """The path that a stream with this lag would commit."""
    return decode(_settings({"lag": lag, **settings}), steps)


def decode_batch(sequences: Iterable[Any], **settings: Any) -> list[Path]:
    """`decode_path` for many sequences, on all cores."""
    return decode_many(_settings(settings), [(None, steps) for steps in sequences])


@lru_cache(maxsize=2, typed=True)  # few, because each may hold large tables
def _remembered(**settings: Any) -> Settings:
    return Settings.from_dict(settings)


def _settings(settings: dict[str, Any]) -> Settings:
    try:
        return _remembered(**settings)
    except TypeError:  # a list or a dict is among them
        return Settings.from_dict(settings)


def decode(settings: Settings, data: Any, form: Form | None = None) -> Path:
    """The full path, or the fixed-lag path if the settings have a lag."""
    if settings.preview:
        raise InvalidRequest("preview needs a stream. Leave it out, or open a stream.")
    layout, scores, steps = read_sequence(settings, data, form)
    if settings.lag is None:
        return full_path(settings, layout, scores, steps)
    return fixed_lag_path(settings, layout, scores, steps)


def decode_many(settings: Settings, sequences: Sequences) -> list[Path]:
    if not sequences:
        raise InvalidRequest("There are no sequences. Send at least one.")
    form, data = sequences[len(sequences) // 2]
    parts = 1
    if estimate(settings, data, form).work * len(sequences) > _WORTH_THREADS:
        parts = 4 * available_cores()  # several each, as sequences differ in length
    size = -(-len(sequences) // parts)
    groups = map_on_cores(
        lambda first: _decode_group(settings, sequences[first : first + size], first),
        range(0, len(sequences), size),
    )
    return list(chain.from_iterable(groups))


def _decode_group(settings: Settings, sequences: Sequences, first: int) -> list[Path]:
    with suppress(TrellisError):  # one at a time then finds the sequence at fault
        if joined := _join(settings, sequences):
            layout, scores, _ = read_sequence(settings, joined[1], joined[0])
            return full_paths(settings, layout, scores, [len(data) for _, data in sequences])
    paths = []
    for n, (form, data) in enumerate(sequences, first):
        try:
            paths.append(decode(settings, data, form))
        except TrellisError as error:
            raise type(error)(f"Sequence {n}: {error.detail}", error.step) from None
    return paths


def _join(settings: Settings, sequences: Sequences) -> tuple[Form, Any] | None:
    """The sequences end to end, where one reading and one kernel call can serve them all."""
    emission = settings.model and settings.model.emission
    if (
        len(sequences) < 2
        or settings.lag is not None
        or settings.n_best > 1
        or settings.confidence
        or settings.preview
        or callable(settings.transition)
        or (emission and emission.history)
    ):
        return None
    forms, datas = zip(*sequences, strict=True)
    form, kinds = forms[0] or guess_form(settings, datas[0]), set(map(type, datas))
    if form == "steps" or len(set(forms)) > 1:
        return None
    if kinds == {list} and all(datas):
        return form, list(chain.from_iterable(datas))
    if kinds == {np.ndarray} and all(data.ndim and data.size for data in datas):
        alike = len({(data.dtype, data.shape[1:]) for data in datas}) == 1
        return (form, np.concatenate(datas)) if alike else None
    return None
