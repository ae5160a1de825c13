"""A model in a form to read: each state's share and duration, and how its readings fall."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Floats, Matrix
from trellisd.data import read_series
from trellisd.emissions import Emission
from trellisd.errors import TrellisError
from trellisd.hmm import HMM

MOST_STATES, MOST_FEATURES = 32, 6  # that get histograms
_BINS = 36
_DRAWS = 40_000  # for each state, at most
_ALL_DRAWS = 2_000_000  # values
_TAIL = 0.005  # of each state's readings, on either side, may fall off the axis


class Decoding(NamedTuple):
    """The steps of all sequences, end to end."""

    readings: Matrix
    states: NDArray[np.integer]
    bounds: NDArray[np.int64]
    times: Floats | None


def portray(model: HMM, seen: Decoding | None = None) -> dict[str, Any]:
    """Without a decoding, shares and durations are those that the model's moves imply."""
    shares, durations = _measured(seen, len(model.states)) if seen else _implied(model)
    features = _features(model.emission, seen) if model.emission else []
    looks_back = bool(model.emission and model.emission.history)
    return {
        "shares": shares,
        "durations": durations,
        "features": features,
        "looks_back": looks_back,
    }


def _implied(model: HMM) -> tuple[Any, Any]:
    leaving = model.weights.sum(axis=1) - model.weights.diagonal()
    shares, *others = model.stationary()
    with np.errstate(divide="ignore"):
        return None if others else shares, 1 / leaving


def _measured(seen: Decoding, count: int) -> tuple[Any, Any]:
    """A step lasts until the next one of its sequence. The usual duration is the median run's."""
    states, lasts = seen.states, np.ones(len(seen.states))
    if seen.times is not None:
        lasts = np.diff(seen.times, append=0)
        lasts[seen.bounds[1:] - 1] = 0
    starts = np.union1d(seen.bounds[:-1], np.flatnonzero(states[1:] != states[:-1]) + 1)
    runs, lengths = states[starts], np.add.reduceat(lasts, starts)
    shares = np.bincount(states, lasts if lasts.any() else None, count)
    durations = {state: np.median(lengths[runs == state]) for state in np.unique(runs)}
    return shares / shares.sum(), [float(durations.get(at, np.nan)) for at in range(count)]


def _features(emission: Emission, seen: Decoding | None) -> list[dict[str, Any]]:
    """The fitted law is drawn from, which suits every family, with its zeros and its memory."""
    columns, states = emission.columns, range(min(emission.state_count, MOST_STATES))
    draws = min(_DRAWS, max(_ALL_DRAWS // (len(states) * emission.width), 100))
    fitted = [_draw(emission, state, draws) for state in states]
    found = [seen.readings[seen.states == state] for state in states] if seen else []
    families = {name: part.type for part in emission.factors for name in part.features or ()}
    features = []
    for at, symbols in enumerate(columns.symbols):
        family = families.get(columns.name(at) or "", emission.type)
        feature: dict[str, Any] = {"name": columns.name(at), "family": family, "symbols": symbols}
        features.append(feature)
        if at >= MOST_FEATURES:
            continue
        law, data = ([_finite(rows[:, at]) for rows in each] for each in (fitted, found))
        if symbols:
            step, low, width, bins = 1.0, -0.5, 1.0, min(len(symbols), _BINS)
        else:
            step, low, width, bins = _bins(data if any(map(len, data)) else law)
        feature |= {"step": step, "low": low, "width": width}
        for name, each in ("fitted", law), ("found", data):
            feature[name] = [_histogram(values, low, width, bins) for values in each]
        feature["typical"] = [_typical(values, bool(symbols)) for values in law]
    return features


def _draw(emission: Emission, state: int, draws: int) -> Matrix:
    with suppress(TrellisError):  # as when an autoregression runs away
        drawn = emission.draw(np.full(draws, state, np.int32), np.random.default_rng(state))
        return read_series(drawn, emission.columns).values
    return np.empty((0, emission.width))


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _bins(groups: list[Floats]) -> tuple[float, float, float, int]:
    """The readings' least step, and the first edge, width and count of bins of whole steps."""
    ends = [np.quantile(each, [_TAIL, 1 - _TAIL], method="nearest") for each in groups if len(each)]
    low, high = (float(np.min(ends)), float(np.max(ends))) if ends else (0.0, 0.0)
    if not 0 < high - low < math.inf:
        return 1.0, low - 1.5, 1.0, 3
    values = np.unique(np.concatenate([each[:10_000] for each in groups]))
    step = max(float(np.diff(values).min(initial=high - low)), (high - low) / 1e6)
    width = step * math.ceil(((high - low) / step + 1) / _BINS - 1e-6)
    return step, low - step / 2, width, math.floor((high - low + step / 2) / width) + 1


def _histogram(values: Floats, low: float, width: float, bins: int) -> Floats:
    """Each bin's share of the values."""
    counts = np.histogram(values, low + width * np.arange(bins + 1))[0]
    return np.round(counts / max(len(values), 1), 5)


def _typical(values: Floats, symbolic: bool) -> Any:
    """The commonest symbol's code, or else the range that holds the middle 80%."""
    if not len(values):
        return None
    if symbolic:
        return int(np.bincount(values.astype(np.intp)).argmax())
    return np.quantile(values, [0.1, 0.9], method="nearest")
