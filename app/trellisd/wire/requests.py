"""The bodies of the HTTP calls."""

from typing import Annotated, Any, Literal

from pydantic import Field

from trellisd.wire.schema import (
    Count,
    Id,
    ModelOrName,
    Packed,
    Positive,
    Reading,
    Settings,
    Steps,
    Unchecked,
    Weight,
    Wire,
)

Family = Literal["categorical", "gaussian", "gaussian_mixture", "poisson", "autoregressive"]
Seed = Annotated[Count | None, Field(description="The same seed gives the same answer.")]


class DecodeRequest(Settings, Steps):
    """Settings, and exactly one of `steps`, `scores` and `observations`."""


class BatchRequest(Settings):
    sequences: Unchecked[list[Steps]]


class TuneRequest(Settings, Steps):
    lags: list[Count] | None = Field(None, description="The lags to try.")
    weights: list[Weight] | None = Field(None, description="The transition weights to try.")
    labels: Unchecked[list[Id | None] | None] = Field(
        None, description="The true state of each step, to measure accuracy."
    )


class PosteriorRequest(Settings, Steps):
    """A fixed state set with `scores`, or `model` with `observations`."""

    forecast: Count = Field(0, description="How many steps to look ahead.")


class SampleRequest(Wire):
    model: Unchecked[ModelOrName]
    length: Positive
    seed: Seed = None


class StationaryRequest(Wire):
    model: Unchecked[ModelOrName]


class EmissionOptions(Wire):
    type: Family
    covariance: Literal["full", "diagonal", "tied", "spherical"] | None = None
    symbols: list[Id] | None = None
    features: list[str] | None = None
    order: Positive | None = None
    components: Positive | None = None


class StateRange(Wire):
    """Choose the number of states by BIC."""

    min: Positive
    max: Positive


class FitRequest(Wire):
    sequences: Unchecked[list[list[Reading] | Packed] | None] = Field(
        None, description="Lists of readings, of any lengths."
    )
    labels: Unchecked[list[list[Id | None] | None] | None] = Field(
        None, description="The known state of each step. Alone, they fit a Markov chain."
    )
    emission: Unchecked[Family | EmissionOptions | None] = None
    states: Unchecked[Positive | list[Id] | StateRange | None] = None
    method: Literal["em", "bayes"] = "em"
    start: Unchecked[ModelOrName | None] = None
    smoothing: Weight | None = Field(None, description="A pseudo-count; 0.01 by default.")
    priors: Unchecked[dict[str, Any] | None] = Field(
        None, description="For `bayes`: `transitions` and `emission`."
    )
    seed: Seed = None
    restarts: Count | None = None
    max_iterations: Count | None = None
    tolerance: Weight | None = Field(None, description="0 runs every iteration.")
    chains: Positive | None = None
    draws: Positive | None = None
    keep_draws: bool = Field(False, description="For `bayes`: add the raw draws to the reply.")
