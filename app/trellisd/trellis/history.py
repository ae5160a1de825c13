"""The recent readings of a stream whose scores depend on earlier ones."""

from collections import deque
from collections.abc import Sequence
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

    def score(self, readings: NDArray[np.float64], anew: Sequence[int]) -> NDArray[np.float64]:
        """From each of the steps `anew` on, nothing looks back past it."""
        first, *later = np.split(readings, anew) if anew else [readings]
        scores = [self._scorer.score(part) for part in later]
        if len(first):
            joined = np.concatenate([self._latest, first])
            scores.insert(0, self._scorer.score(joined, len(self._latest)))
        return np.concatenate(scores) if later else scores[0]

    def add(
        self,
        readings: NDArray[np.float64] | None,
        steps: int,
        uncommitted: int,
        anew: Sequence[int] = (),
    ) -> None:
        """Remember steps that were taken in. Those sent as scores count as missing readings."""
        depth = self._scorer.history
        if anew:
            self._latest, steps = self._latest[:0], steps - anew[-1]
            self._kept.clear()
            readings = None if readings is None else readings[anew[-1] :]
        if readings is None:
            readings = np.full((min(steps, depth + uncommitted), self._scorer.width), np.nan)
        self._latest = np.concatenate([self._latest, readings[-depth:]])[-depth:]
        self._kept.extend(readings[-depth - uncommitted :].tolist())
        for _ in range(len(self._kept) - depth - uncommitted):
            self._kept.popleft()

    def before(self, uncommitted: int) -> list[list[float]]:
        """What the first uncommitted step looked back on."""
        end = len(self._kept) - uncommitted  # after a flush, more than it needs
        return list(islice(self._kept, max(end - self._scorer.history, 0), end))

    def restore(self, numbers: NDArray[np.float64]) -> bool:
        """Start from what `before` gave. False if it cannot have given this."""
        steps, uneven = divmod(len(numbers), self._scorer.width)
        if uneven or steps > self._scorer.history or np.isinf(numbers).any():
            return False
        self.add(numbers.reshape(steps, self._scorer.width), steps, 0)
        return True
