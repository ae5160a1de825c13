"""Declaring and checking a model's parameters, and keeping them safe from change."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from trellisd.checks import is_list, read_ids, read_numbers
from trellisd.compiled import Floats, OutFloats, kernel
from trellisd.errors import InvalidRequest, TooLarge, shown

ROW_TOLERANCE = 0.01
MAX_ENTRIES = 1_000_000  # in one state's covariance matrix, or in its coefficients


POSITIVE = Annotated[int, Meta(ge=1)]
Check = Callable[[Floats, str], Floats]
"""Takes an array and its name. Gives the array to keep, or refuses it."""


class Parameter(NamedTuple):
    """A field of a model that is an array of numbers."""

    name: str
    axes: str = "states x features"
    check: Check = lambda array, what: array
    required: bool = True


class Option(NamedTuple):
    """Any other field of a model, or of a fit's `emission`. `kind` annotates its JSON form."""

    name: str
    kind: Any
    meaning: str
    required: bool = False


def between(low: float, high: float, rule: str) -> Check:
    """Both ends are allowed."""

    def check(array: Floats, what: str) -> Floats:
        require((array >= low) & (array <= high), array, what, rule)
        return array

    return check


PROBABILITY = between(0, 1, "a probability lies between 0 and 1")


class Immutable:
    """An object whose attributes are set once."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or isinstance(getattr(type(self), name, None), cached_property):
            raise AttributeError(f"{type(self).__name__} is immutable; make a new one")
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        self.__dict__[name] = value


def read_array(value: Any, what: str, axes: str, sizes: dict[str, int]) -> Floats:
    """A private copy of `value`, whose `axes` are named, as in "states x features".

    `sizes` holds the sizes known so far and learns the others. Trailing feature axes may be left
    out where there is one feature.
    """
    names = axes.split(" x ")
    flat = len(names) - names.count("features")
    depth = flat if _depth(value) == flat else len(names)
    if _depth(value) != depth:
        raise InvalidRequest(f"{what} must be nested lists of numbers, {axes}.")
    array = read_numbers(value, what, depth) + 0.0  # drops the sign of -0.0
    if not array.size:
        raise InvalidRequest(f"{what} is empty; it must be {axes}.")
    shape = array.shape + (1,) * (len(names) - depth)
    wanted = tuple(sizes.setdefault(axis, size) for axis, size in zip(names, shape, strict=True))
    if shape != wanted:
        raise InvalidRequest(
            f"{what} must be {axes}, which is {' x '.join(map(str, wanted))} here, "
            f"but it is {' x '.join(map(str, array.shape))}."
        )
    return array.reshape(shape)


def _depth(value: Any) -> int:
    depth = 0
    while isinstance(value, list | tuple):
        depth, value = depth + 1, value[0] if value else None
    return depth + int(getattr(value, "ndim", 0))


def require(holds: Any, array: Floats, what: str, rule: str) -> None:
    """Refuse the first entry of `array` where `holds` is false."""
    if not holds.all():
        at = tuple(np.argwhere(~holds)[0])
        raise InvalidRequest(f"{place(what, at)} is {array[at]:g}, but {rule}.")


def place(what: str, at: tuple[int, ...]) -> str:
    return what + "".join(f"[{index}]" for index in at)


def normalised(array: Floats, what: str, states: tuple[str, ...] = ()) -> Floats:
    """Rows of probabilities that sum to 1. Doing this twice changes nothing more."""
    within = (array >= 0) & (array <= 1 + ROW_TOLERANCE)
    require(within, array, what, "a probability lies between 0 and 1")
    sums = array.sum(axis=-1, keepdims=True)
    if (wrong := ~_near_one(sums)).any():
        at = tuple(np.argwhere(wrong)[0][:-1])
        name = place(what, at) + (f" (state {shown(states[at[0]])})" if states else "")
        hint = ""
        if array.ndim == 2 and _near_one(array.sum(axis=0)).all():
            hint = " The columns sum to 1, so transpose it: each row belongs to one state."
        raise InvalidRequest(f"{name} sums to {sums[at].item():.6g}, but must sum to 1.{hint}")
    return array / np.where(np.abs(sums - 1) > 1e-13, sums, 1.0)


def logs_of(probabilities: Floats) -> Floats:
    """`np.log` differs in the last bit from CPU to CPU, which would spoil a resume on a replica."""
    logs = np.empty(probabilities.shape)
    _take_logs(probabilities.ravel(), logs.ravel())
    return logs


@kernel
def _take_logs(values: Floats, logs: OutFloats) -> None:
    for at in range(len(values)):
        logs[at] = math.log(values[at])


def _near_one(sums: Floats) -> Any:
    return np.abs(sums - 1) <= ROW_TOLERANCE + 1e-12


def positive_definite(matrices: Floats, what: str) -> Floats:
    """And symmetric. Both are judged on the correlations, so that units don't matter."""
    check_entries(matrices.shape[-1] ** 2, what, "Use variances, or fewer features.")
    diagonal = np.eye(matrices.shape[-1], dtype=bool)
    require((matrices > 0) | ~diagonal, matrices, what, "a variance must be above 0")
    scales = np.sqrt(matrices[..., diagonal])
    with np.errstate(over="ignore"):
        correlations = (matrices / scales[..., :, None] / scales[..., None, :]).clip(-2, 2)
    symmetric = np.abs(correlations - correlations.mT) <= 1e-6
    require(symmetric, matrices, what, "the entry across the diagonal differs from it")
    if (singular := np.linalg.eigvalsh(correlations)[..., 0] <= 1e-14).any():
        raise InvalidRequest(
            f"{place(what, tuple(np.argwhere(singular)[0]))} is not positive definite. "
            "Drop a feature that others determine, or add a little to the diagonal."
        )
    return np.where(np.tri(len(diagonal), dtype=bool), matrices, matrices.mT)


def check_entries(entries: int, what: str, mend: str) -> None:
    """Laying these out takes far more time and memory than sending them does."""
    if entries > MAX_ENTRIES:
        raise TooLarge(
            f"{what} has {entries:,} entries a state; the limit is {MAX_ENTRIES:,}. {mend}"
        )


def read_names(value: Any, what: str, count: int) -> tuple[str, ...]:
    """`count` distinct ids: "0", "1", ... by default."""
    names = tuple(map(str, range(count))) if value is None else read_ids(value, what)
    if len(names) != count:
        raise InvalidRequest(f"{what} lists {len(names)}, but the parameters are for {count}.")
    return names


def read_prior(
    value: Any,
    what: str,
    default: float | Floats,
    shape: tuple[int, ...] = (),
    within: tuple[float, float] = (1e-6, 1e12),
) -> Floats:
    """An array of `shape`, given whole, as one row for all, or as one number for all."""
    if value is None:
        return np.full(shape, default, np.float64)
    depth, inner = 0, value
    while depth < len(shape) and is_list(inner) and len(inner):
        depth, inner = depth + 1, inner[0] if isinstance(inner, list | tuple) else inner[0, ...]
    array = read_numbers(value, what, depth)
    if array.shape != shape[len(shape) - depth :]:
        size = " x ".join(map(str, shape))
        raise InvalidRequest(f"{what} must be one number or {size} numbers, not {shown(value)}.")
    if array.min() < within[0] or array.max() > within[1]:
        raise InvalidRequest(f"{what} is {shown(value)}. Use {within[0]:g} to {within[1]:g}.")
    return np.full(shape, array)


def read_flag(value: Any, what: str) -> bool:
    if value is not None and not isinstance(value, bool):
        raise InvalidRequest(f"{what} is {shown(value)}. Use true or false.")
    return bool(value)


def read_choice(value: Any, what: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidRequest(f"{what} is {shown(value)}. Use one of {', '.join(choices)}.")
    return value
