"""What the decoders need of a model: a way to score readings, and the costs of moves."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trellisd.data import Series, Times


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

    @property
    def timed(self) -> bool: ...

    @property
    def covariates(self) -> tuple[str, ...]: ...

    @property
    def varying(self) -> bool:
        """Whether moves differ from step to step, so that there is no one table of them."""

    @property
    def step_work(self) -> float:
        """Rough nanoseconds for one step of `step_costs`."""

    @property
    def far_work(self) -> float:
        """What a step adds to that if its gap is so long that a stay underflows."""

    def step_costs(self, gaps: Any = None, covariates: Any = None) -> NDArray[np.float64]:
        """Steps x K x K, the same bits however steps are cut into calls."""

    def check_times(self, times: Times | None) -> None: ...

    def read(
        self, observations: Any, first_step: int = 0, last: NDArray[np.float64] | None = None
    ) -> tuple[Series, NDArray[np.float64] | None]:
        """The features, and any covariates. `last` holds those of the step before."""
