"""Calling a kernel without Numba's check of its arguments' types, which takes a microsecond."""

from functools import cache
from typing import Any


@cache
def unchecked(kernel: Any) -> Any:
    """Only for arguments that the caller made itself: one of another type would crash it."""
    kernel.prepare()
    (compiled,) = kernel.overloads.values()
    return compiled.entry_point
