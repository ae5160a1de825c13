"""Arrays that hold whole vectors, so that a loop over them needs no special last turn."""

import numpy as np

from trellisd.compiled.arrays import OutFloats
from trellisd.compiled.kernel import inline, routine
from trellisd.compiled.simd import LANES


@inline
def padded(length: int) -> int:
    """`length`, rounded up to whole vectors."""
    return (length + LANES - 1) & -LANES


@routine(allocates=True)
def scratch(length: int) -> OutFloats:
    """Zeros that fill whole vectors and start on a cache line."""
    size = padded(length)
    block = np.zeros(size + LANES)
    skip = -(np.int64(block.ctypes.data) >> 3) & (LANES - 1)
    return block[skip : skip + size]
