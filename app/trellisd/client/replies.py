"""What the server answers. Fields that a newer server adds are ignored."""

from typing import Any

import msgspec
import numpy as np


class Reply(msgspec.Struct, omit_defaults=True):
    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as the server sent them."""
        document: dict[str, Any] = msgspec.to_builtins(self, enc_hook=np.ndarray.tolist)
        return document


class Record(Reply, gc=False):
    """One step of a path. With `explain=False`, a stream's records hold no scores."""

    index: int
    state_id: str
    score: float | None = None
    transition_cost: float | None = None
    cumulative_score: float | None = None
    value: float | list[float] | None = None
    confidence: float | None = None
    is_break: bool = msgspec.field(default=False, name="break")


class Alternative(Reply):
    state_ids: list[str]
    total_score: float


class Path(Reply):
    state_ids: list[str]
    total_score: float
    breaks: list[int]
    steps: list[Record] | None = None
    alternatives: list[Alternative] | None = None


class Commits(Reply):
    """The steps that one reply committed. `next_index` counts the steps taken in so far."""

    first_index: int
    state_ids: list[str]
    breaks: list[int]
    next_index: int
    steps: list[Record] | None = None
    preview: list[str] | None = None

    def records(self) -> list[Record]:
        if self.steps:
            return self.steps
        breaks = set(self.breaks)
        return [
            Record(index, state_id, is_break=index in breaks)
            for index, state_id in enumerate(self.state_ids, self.first_index)
        ]


class Trial(Reply):
    lag: int | None
    transition_weight: float
    agreement: float
    switches: int
    accuracy: float | None = None


class Tuning(Reply):
    rows: list[Trial]
    recommended: Trial


class Forecast(Reply):
    states: np.ndarray
    observations: np.ndarray | None = None


class Posterior(Reply):
    states: list[str]
    log_likelihood: float
    filtered: np.ndarray
    smoothed: np.ndarray
    forecast: Forecast | None = None


class Sample(Reply):
    state_ids: list[str]
    observations: list[Any] | None = None


class Stationary(Reply):
    states: list[str]
    distributions: np.ndarray


class Parameter(Reply):
    """A row of a Bayesian fit's table. `low` and `high` bound the central 95% interval."""

    name: str
    mean: float
    sd: float
    low: float
    high: float
    r_hat: float | None
    ess: float | None


class Fit(Reply):
    model: dict[str, Any]
    log_likelihood: float
    aic: float
    bic: float
    converged: bool
    stopped: str
    iterations: int
    warnings: list[str]
    selection: list[dict[str, Any]] | None = None
    posterior: list[Parameter] | None = None
    draws: dict[str, np.ndarray] | None = None


class ModelVersion(Reply):
    name: str
    version: str


class StoredModel(ModelVersion):
    model: dict[str, Any]
