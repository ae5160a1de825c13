"""Telling a column's glitches from its real readings, before any model is fitted.

What lasts for a few steps is real, and so is whatever lies near that. A glitch is a lone value far
beyond, or one of the codes that sensors give for an error, such as -999 or 65535.
"""

import math
import re
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Ints
from trellisd.emissions.scales import LARGEST

LASTING = 3  # steps in a row that show a real event
_RECURRING = 5  # lone steps at one level that do
_COMMON = 0.03  # of a state's steps: too many to be its glitches


def find_glitches(column: Floats, labels: Ints, spare_state: bool = False) -> Any:
    """A mask of the steps. `labels` are their states, with -1 for unknown, or empty.

    With a `spare_state`, which the other readings have no use for, whatever recurs is real, but for
    lone error codes.
    """
    found, rows = np.abs(column) > LARGEST, np.flatnonzero(np.abs(column) <= LARGEST)
    if len(rows) < 10:
        return found
    values, states = column[rows], labels[rows] if len(labels) else np.full(len(rows), -1)
    codes = _error_codes(values, states)
    if spare_state and (codes & ~lone(codes)).sum() > max(codes.sum() / 2, _RECURRING):
        codes = np.zeros_like(codes)
    found[rows[codes]] = True
    rows, values, states = rows[~codes], values[~codes], states[~codes]
    low, high = _core(values, states)
    beyond = np.maximum(low - values, values - high)
    if not (beyond > 0).any():
        return found
    span = high - low or float(np.median(beyond[beyond > 0]))
    for side in values < low, values > high:
        order = np.flatnonzero(side)[np.argsort(beyond[side])]
        distances = beyond[order]
        gaps = np.diff(distances, prepend=0)
        cuts = np.flatnonzero(gaps > np.maximum(span, (distances - gaps) / 2)).tolist()
        for a, b in zip(cuts, [*cuts[1:], len(order)], strict=False):
            group = order[a:b]
            real = len(group) >= _RECURRING and (
                spare_state or _are_events(group, beyond, values, states)
            )
            found[rows[group]] = not real
    return found


def _core(values: Floats, states: Ints) -> tuple[float, float]:
    """The range of values that are real for certain."""
    marks = [*np.quantile(values, [0.1, 0.9], method="nearest")]
    for state in np.unique(states[states >= 0]):
        marks += [*np.quantile(values[states == state], [0.3, 0.7], method="nearest")]
    if states.min() < 0 and len(values) >= LASTING:
        runs = [values[at : len(values) - LASTING + 1 + at] for at in range(LASTING)]
        marks += [np.minimum.reduce(runs).max(), np.maximum.reduce(runs).min()]
    return min(marks), max(marks)


def _are_events(group: Ints, beyond: Floats, values: Floats, states: Ints) -> bool:
    """Whether the far, lone values at the steps `group` are real.

    With labels, they are if they mark a state: they are common in it, and far rarer in another.
    Without, they must have noise and agree with each other. Noisy ones are also real if they are
    all that happens.
    """
    distances, labelled = beyond[group], states.min() >= 0
    if labelled:
        sizes = np.bincount(states)
        counts = np.bincount(states[group], minlength=len(sizes))[sizes > 0]
        shares = counts / sizes[sizes > 0]
        if (shares[counts >= _RECURRING] > max(_COMMON, 4 * shares.min())).any():
            return True
    if len(np.unique(distances)) < 3:
        return False
    agree = not labelled and distances.max() < 1.5 * distances.min()
    return bool(agree) or not has_memory(binned(values[beyond <= 0], 8))


def _error_codes(values: Floats, states: Ints) -> Any:
    """Such a code is the same every time, and may well last.

    It is a real level if it is most of a state, or if it is common and nothing else happens, as
    when a sensor saturates.
    """
    found, ends = np.zeros(len(values), bool), np.unique(values)
    for code in filter(_looks_like_a_code, {*ends[:3].tolist(), *ends[-3:].tolist()}):
        if not len(others := ends[np.abs(ends) < abs(code) * 0.9]):
            continue
        at, (low, high) = values == code, np.quantile(others, [0.02, 0.98], method="nearest")
        shares = np.bincount(states + 1, at) / np.bincount(states + 1).clip(1)
        common = shares[0] > 0.05 and at.sum() >= _RECURRING
        real = shares.max() >= 0.5 or (common and not has_memory(binned(values[~at], 8)))
        if not real and max(low - code, code - high) > 2 * (high - low):
            found |= at
    return found


def _looks_like_a_code(value: float) -> bool:
    """All nines, the end of an integer type's range, or near that of a float's."""
    size = abs(value)
    ends = (2**bits - less for bits in (15, 16, 24, 31, 32) for less in (0, 1, 2))
    return (
        size > 1e30
        or size in ends
        or value == -127
        or bool(re.fullmatch(r"9{3,}\.[09]+", str(size)))
    )


def binned(values: Floats, count: int) -> Ints:
    """Up to `count` bins that are about as full, or -1 for a missing value. A value that could fill
    a bin has one to itself."""
    seen = ~np.isnan(values)
    distinct, sizes = np.unique(values[seen], return_counts=True)
    heavy = sizes * count >= sizes.sum() * (len(distinct) > count)
    light = np.where(heavy, 0, sizes)
    places = (light.cumsum() - light / 2) * (count - heavy.sum()) // max(light.sum(), 1)
    firsts = heavy | np.roll(heavy, 1) | (places != np.roll(places, 1))
    firsts[:1] = True
    return np.where(seen, np.searchsorted(distinct[firsts], values, "right") - 1, -1).astype(
        np.int32
    )


def has_memory(codes: Ints) -> bool:
    """Whether a step's code depends on the one before, by a strict chi-squared test."""
    codes = codes[codes >= 0].astype(np.int64)
    size = int(codes.max(initial=0)) + 1
    if size < 2 or len(codes) < 3:
        return False
    pairs = np.bincount(codes[:-1] * size + codes[1:], minlength=size**2).reshape(size, size)
    chance = np.outer(pairs.sum(axis=1), pairs.sum(axis=0)) / pairs.sum()
    used = pairs > 0
    statistic = 2 * (pairs[used] * np.log(pairs[used] / chance[used])).sum()
    freedom = (size - 1) ** 2
    return bool(statistic > freedom + 4 * math.sqrt(2 * freedom) + 4)


def isolated(column: Floats, path: Ints) -> Any:
    """A mask of the few values that lie far from all the others of their state."""
    found = np.zeros(len(column), bool)
    for state in np.unique(path[path >= 0]):
        rows = np.flatnonzero((path == state) & ~np.isnan(column))
        if len(rows) >= 20:
            values, tail = np.sort(column[rows]), 1 + len(rows) // 100
            low, high = values[tail], values[-1 - tail]
            reach = high - low or math.inf
            found[rows] = (column[rows] < low - reach) | (column[rows] > high + reach)
    return found


def lone(mask: Any) -> Any:
    """`mask` without its runs that last."""
    runs = np.cumsum(~mask)
    return mask & (np.bincount(runs, mask)[runs] < LASTING)
