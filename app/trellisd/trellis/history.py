"""The recent readings of a stream whose scores depend on earlier ones."""

from collections import deque
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from trellisd.trellis.model import Scorer


class History:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._latest = np.empty((0, scorer.width))  # what the next score looks back on
        # The readings of the uncommitted steps, and what the first of them looked back on.
        self._kept: deque[list[float]] = deque()

    @property
    def nbytes(self) -> int:
        return len(self._kept) * (64 + 32 * self._scorer.width)

    def score(self, readings: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._scorer.score(np.concatenate([self._latest, readings]), len(self._latest))

    def add(self, readings: NDArray[np.float64] | None, steps: int, uncommitted: int) -> None:
        """Remember steps that were taken in. Those sent as scores count as missing readings."""
        depth = self._scorer.history
        if readings is None:
            readings = np.full((min(steps, depth + uncommitted), self._scorer.width), np.nan)
        self._latest = np.concatenate([self._latest, readings[-depth:]])[-depth:]
        self._kept.extend(readings[-depth - uncommitted :].tolist())
        for _ in range(len(self._kept) - depth - uncommitted):
            self._kept.popleft()

    def before(self, uncommitted: int) -> list[list[float]]:
        """What the first uncommitted step looked back on."""
        return list(islice(self._kept, len(self._kept) - uncommitted))

    def restore(self, numbers: NDArray[np.float64]) -> bool:
        """Start from what `before` gave. False if it cannot have given this."""
        steps, uneven = divmod(len(numbers), self._scorer.width)
        if uneven or steps > self._scorer.history or np.isinf(numbers).any():
            return False
        self.add(numbers.reshape(steps, self._scorer.width), steps, 0)
        return True
