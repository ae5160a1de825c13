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
from trellisd.compiled.kernel import branch, cached_files, count_warm, inline, kernel, routine, warm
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
    "cached_files",
    "count_warm",
    "inline",
    "kernel",
    "routine",
    "warm",
    "watch_compiling",
]
