"""Memory that vectors are read from at full speed."""

import numpy as np

from trellisd.compiled.arrays import OutFloats
from trellisd.compiled.kernel import kernel
from trellisd.compiled.simd import LANES


@kernel(allocates=True)
def aligned(length: int) -> OutFloats:
    """An empty array whose vectors never straddle a cache line."""
    spare = np.empty(length + LANES)
    first = -(np.int64(spare.ctypes.data) // 8) % LANES
    return spare[first : first + length]
