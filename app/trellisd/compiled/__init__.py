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
from trellisd.compiled.kernel import count_warm, inline, kernel, routine, warm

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
    "count_warm",
    "inline",
    "kernel",
    "routine",
    "warm",
]
