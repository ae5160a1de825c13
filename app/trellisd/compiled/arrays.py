"""Annotations that mypy reads as NumPy types and `kernel` reads as Numba types.

All arrays are C-contiguous. A kernel may write only to the `Out` kinds. The others accept both
writable and read-only arrays, so that one compiled signature serves every caller.
"""

from typing import Annotated, Any, get_args, get_origin

import numpy as np
from numba import types
from numpy.typing import NDArray

_Float = NDArray[np.float64]

Floats = Annotated[_Float, types.Array(types.float64, 1, "C", readonly=True)]
Matrix = Annotated[_Float, types.Array(types.float64, 2, "C", readonly=True)]
Cube = Annotated[_Float, types.Array(types.float64, 3, "C", readonly=True)]
OutFloats = Annotated[_Float, types.Array(types.float64, 1, "C")]
OutMatrix = Annotated[_Float, types.Array(types.float64, 2, "C")]
OutCube = Annotated[_Float, types.Array(types.float64, 3, "C")]

# Positions within one step, such as states.
Ints = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
OutInts = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C")]

# Offsets and counts, which grow with the input.
Sizes = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
OutSizes = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]
OutSizeTable = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]

Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]

Random = Annotated[np.random.Generator, types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([numba_type(part) for part in get_args(annotation)])
    return _SCALARS.get(annotation) or annotation._numba_type_
