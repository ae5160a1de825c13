"""How trellisd uses Numba. No other package imports it."""

from trellisd.compiled.arrays import (
    Cube,
    Floats,
    Ints,
    Matrix,
    OutCube,
    OutFloats,
    OutInts,
    OutMatrix,
    OutSizes,
    OutSizeTable,
    Random,
    Sizes,
)
from trellisd.compiled.kernel import branch, count_warm, inline, kernel, load_cached, routine, warm
from trellisd.compiled.watching import watch_compiling

__all__ = [
    "Cube",
    "Floats",
    "Ints",
    "Matrix",
    "OutCube",
    "OutFloats",
    "OutInts",
    "OutMatrix",
    "OutSizeTable",
    "OutSizes",
    "Random",
    "Sizes",
    "branch",
    "count_warm",
    "inline",
    "kernel",
    "load_cached",
    "routine",
    "warm",
    "watch_compiling",
]
