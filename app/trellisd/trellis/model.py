"""What the decoders need of a model: a way to score readings, and the costs of moves."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trellisd.data import Series


class Scorer(Protocol):
    @property
    def history(self) -> int:
        """How many earlier readings a score depends on."""

    @property
    def width(self) -> int:
        """The columns that `read` returns."""

    @property
    def work(self) -> float:
        """Rough nanoseconds to score one step."""

    def read(self, observations: Any, first_step: int = 0) -> Series: ...

    def score(self, readings: NDArray[np.float64], skip: int = 0) -> NDArray[np.float64]:
        """(T - skip) x K log-densities, the same bits however readings are cut into calls."""


class Model(Protocol):
    @property
    def states(self) -> tuple[str, ...]: ...

    @property
    def version(self) -> str: ...

    @property
    def initial(self) -> NDArray[np.float64]: ...

    @property
    def transitions(self) -> NDArray[np.float64]: ...

    @property
    def initial_costs(self) -> NDArray[np.float64]: ...

    @property
    def transition_costs(self) -> NDArray[np.float64]: ...

    @property
    def emission(self) -> Scorer | None: ...
