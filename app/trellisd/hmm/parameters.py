"""Checking a model's parameters, and keeping them where no caller can change them."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import read_ids, read_numbers
from trellisd.compiled import Floats, OutFloats, kernel
from trellisd.errors import InvalidRequest, TooLarge, shown

ROW_TOLERANCE = 0.01
MAX_ENTRIES = 1_000_000  # in one state's covariance matrix, or in its coefficients


class Immutable:
    """An object whose attributes are set once."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or isinstance(getattr(type(self), name, None), cached_property):
            raise AttributeError(f"{type(self).__name__} is immutable; make a new one")
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        self.__dict__[name] = value


def read_array(value: Any, what: str, layout: str, sizes: dict[str, int]) -> Floats:
    """A private copy of `value`, whose axes `layout` names, as in "states x features".

    `sizes` holds the sizes known so far and learns the others. Trailing feature axes may be left
    out where there is one feature.
    """
    axes = layout.split(" x ")
    flat = len(axes) - axes.count("features")
    depth = flat if _depth(value) == flat else len(axes)
    if _depth(value) != depth:
        raise InvalidRequest(f"{what} must be nested lists of numbers, {layout}.")
    array = read_numbers(value, what, depth) + 0.0  # drops the sign of -0.0
    if not array.size:
        raise InvalidRequest(f"{what} is empty; it must be {layout}.")
    shape = array.shape + (1,) * (len(axes) - depth)
    wanted = tuple(sizes.setdefault(axis, size) for axis, size in zip(axes, shape, strict=True))
    if shape != wanted:
        raise InvalidRequest(
            f"{what} must be {layout}, which is {' x '.join(map(str, wanted))} here, "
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


def read_covariances(value: Any, layout: str, sizes: dict[str, int]) -> Floats:
    """Symmetric, positive definite matrices, judged as correlations so that units don't matter."""
    what = "emission.covariances"
    matrices = read_array(value, what, f"{layout} x features x features", sizes)
    check_entries(sizes["features"] ** 2, what, "Use variances, or fewer features.")
    diagonal = np.eye(sizes["features"], dtype=bool)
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
