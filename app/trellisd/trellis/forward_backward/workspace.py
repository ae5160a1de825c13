"""The arrays that the passes over a Markov chain read and fill."""

import numpy as np
from numpy.typing import ArrayLike

from trellisd.compiled import Floats, Ints, OutFloats, Sizes, inline
from trellisd.compiled.simd import LANES
from trellisd.compiled.struct import Struct


class Workspace(Struct):
    """For T steps, K states and M transition matrices. Arrays are flat. One thread at a time."""

    states: int
    bounds: Sizes  # the first step of each of the stacked sequences, and then T
    matrices: int
    matrix_index: Ints  # T: which matrix leads into each step; empty if there is only one
    scores: OutFloats  # T x K log-densities, which the caller fills and no pass changes

    log_likelihood: float
    impossible_step: int  # the first that no path reaches, or -1
    responsibilities: OutFloats  # T x K; `filter_states` overwrites them
    transition_counts: OutFloats  # M x K x K, or empty

    # Private to this package.
    alpha: OutFloats  # T x K, each row in a scale of its own
    one_vector: bool  # which way the last filter went
    densities: OutFloats  # T x K, for `_one_vector`
    vectors: OutFloats  # M x K x 3 vectors, likewise

    def __init__(
        self,
        states: int,
        bounds: ArrayLike,
        *,
        scores: Floats | None = None,
        matrices: int = 1,
        matrix_index: ArrayLike = (),
        counting: bool = True,
    ) -> None:
        """`scores` are used in place, if given. Without `counting`, no transitions are counted."""
        bounds, index = np.array(bounds, np.int64), np.array(matrix_index, np.int32)
        cells, narrow = int(bounds[-1]) * states, states <= LANES
        if len(index) and (len(index) != bounds[-1] or index.min() < 0 or index.max() >= matrices):
            raise ValueError(f"matrix_index needs a number from 0 to {matrices - 1} for each step")
        if scores is not None and scores.size != cells:
            raise ValueError(f"scores needs {bounds[-1]} x {states} numbers")
        super().__init__(
            states=states,
            bounds=bounds,
            matrices=matrices,
            matrix_index=index,
            scores=np.empty(cells) if scores is None else scores.ravel(),
            responsibilities=np.empty(cells),
            transition_counts=np.zeros(matrices * states * states if counting else 0),
            alpha=np.empty(cells),
            densities=np.empty(cells if narrow else 0),
            vectors=np.empty((matrices * states + LANES) * 3 * LANES if narrow else 0),
        )


@inline
def matrix_into(matrix_index: Ints, t: int) -> int:
    """The matrix that leads into step `t`, which may be one past the last."""
    return matrix_index[np.uint64(t)] if t < len(matrix_index) else 0
