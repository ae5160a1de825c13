"""What a fit's times settle: whether its model is timed, and where its sequences begin anew."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trellisd.checks import read_amount
from trellisd.compiled import Floats, Sizes
from trellisd.data import Clock, Series, read_times_of
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM

_EVEN = 0.1  # gaps within this share of their median are as good as equal
_SHORTEST, _LONGEST = 1e-50, 1e50  # of a typical gap, so that rates stay within a model's range


@dataclass(frozen=True)
class Spacing:
    """`gaps` holds the gap into each step if the model is timed, and else is None."""

    breaks: Sizes | None = None  # the steps that follow a gap longer than `max_gap`
    gaps: Floats | None = None
    min_gap: float = 0.0
    per_second: bool | None = None


def read_spacing(
    sequences: Any,
    lengths: list[int],
    start: HMM | None,
    times: Any,
    timed: Any,
    max_gap: Any,
    clock: Clock,
) -> Spacing:
    """Sequences that are a `Series` may bring their own times."""
    if timed is not None and not isinstance(timed, bool | np.bool_):
        raise InvalidRequest(f"timed is {shown(timed)}. Use true or false.")
    if start and timed not in (None, start.timed):
        has = "transition_rates" if start.timed else "transitions"
        raise InvalidRequest(f"timed contradicts start, which has {has}. Leave timed out.")
    if times is None and sequences is not None:
        own = [each.times for each in sequences if type(each) is Series and each.times is not None]
        times = own if len(own) == len(lengths) else None
    times = None if times is None else read_times_of(times, lengths, clock)
    if start:
        start.check_times(times)
    if times is None:
        given = {"timed": timed or None, "max_gap": max_gap} | vars(clock)
        for name in (name for name, value in given.items() if value is not None):
            raise InvalidRequest(f"{name} needs times. Give a list of them for each sequence.")
        return Spacing()

    gaps, moves = times.gaps(), np.ones(len(times), bool)
    moves[np.cumsum([0, *filter(None, lengths)])[:-1]] = False
    broken = moves & (gaps > (np.inf if max_gap is None else read_amount(max_gap, "max_gap")))
    kept, breaks = gaps[moves & ~broken], np.flatnonzero(broken) if broken.any() else None
    if broken.any() and not len(kept):
        raise InvalidRequest(
            f"Every gap is longer than max_gap, so no move is left to learn from. The shortest is "
            f"{gaps[broken].min():g}. Raise max_gap."
        )
    if not (start.timed if start else _are_uneven(kept) if timed is None else timed):
        return Spacing(breaks)
    min_gap = (start.min_gap if start else 0.0) or _rounding(kept)
    _check_scale(np.maximum(kept, min_gap))
    per_second = times.in_seconds if not start or start.per_second is None else start.per_second
    return Spacing(breaks, np.maximum(gaps, min_gap), min_gap, per_second)


def _are_uneven(gaps: Floats) -> bool:
    if not len(gaps):
        return False
    median = np.median(gaps)
    return bool(np.abs(gaps - median).max() > _EVEN * median * (1 + 1e-9))


def _rounding(gaps: Floats) -> float:
    """Equal times are a tick of the clock apart at most, and no gap is less than a tick."""
    return 0.0 if gaps.all() or not gaps.any() else float(gaps[gaps > 0].min()) / 2


def _check_scale(gaps: Floats) -> None:
    if not gaps.any():
        raise InvalidRequest(
            "No time passes within any sequence, so there are no rates to learn. Check the times, "
            "or set timed to false."
        )
    if not (np.median(gaps) >= _SHORTEST and gaps.max() <= _LONGEST):
        raise InvalidRequest(
            f"The gaps run from {gaps.min():g} to {gaps.max():g}. Use a unit of time that brings "
            f"them between {_SHORTEST:g} and {_LONGEST:g}."
        )
