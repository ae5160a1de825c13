"""Special functions that several densities need."""

import math
from typing import Annotated, Any

import numpy as np

from trellisd.compiled import inline, routine
from trellisd.compiled.simd import largest, vector_type
from trellisd.compiled.simd_math import divide, fma
from trellisd.emissions.tables import STRIDE, each

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_Vector = Annotated[Any, vector_type(STRIDE)]
STIRLING_FROM = 16  # from where the series is as exact as float64
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(1024)])


@inline
def log_factorial(count: float) -> float:
    """Of a count that is 0 or more."""
    if count < len(_LOG_FACTORIALS):
        return float(_LOG_FACTORIALS[int(count)])
    return math.lgamma(min(count, 1e280) + 1)


@inline
def stirling_series(x: _Vector) -> Any:
    """`stirling_error` in each lane, from `STIRLING_FROM` up."""
    inverse = divide(1.0, x)
    square = inverse * inverse
    tail = fma(fma(square, -1 / 1680, 1 / 1260), square, -1 / 360)
    return fma(tail, square, 1 / 12) * inverse


@routine
def stirling_error(x: float) -> float:
    """log Gamma(x), less Stirling's (x - 1/2) log x - x + log(2 pi) / 2."""
    if x >= STIRLING_FROM:
        return float(largest(stirling_series(each(x))))
    return math.lgamma(x) - (x - 0.5) * math.log(x) + x - LOG_ROOT_TWO_PI
