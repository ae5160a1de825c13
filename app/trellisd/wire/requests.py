"""The bodies of the HTTP calls."""

from typing import Annotated, Any, Literal

from trellisd.wire.models import FIT_EMISSION
from trellisd.wire.packed import Packed
from trellisd.wire.schema import Count, Id, Positive, Request, Time, Weight, about, described
from trellisd.wire.settings import ModelOrName, Settings
from trellisd.wire.steps import Candidates, Observations, Reading, Scores, StepTimes

Seed = Annotated[Count | None, about("The same seed gives the same answer.")]


class Steps(Request):
    """Exactly one of `steps`, `scores` and `observations`."""

    steps: Candidates = None
    scores: Scores = None
    observations: Observations = None
    times: StepTimes = None


class DecodeRequest(Settings):
    """Settings, and exactly one of `steps`, `scores` and `observations`."""

    steps: Candidates = None
    scores: Scores = None
    observations: Observations = None
    times: StepTimes = None


class BatchRequest(Settings):
    sequences: list[Steps]


class TuneRequest(DecodeRequest):
    lags: Annotated[list[Count] | None, about("The lags to try.")] = None
    weights: Annotated[list[Weight] | None, about("The transition weights to try.")] = None
    labels: Annotated[
        Any, described(list[Id | None] | None, "The true state of each step, to measure accuracy.")
    ] = None


class PosteriorRequest(DecodeRequest):
    """`states` with `scores` or `steps`, or `model` with `observations`."""

    forecast: Annotated[Count, about("How many steps to look ahead.")] = 0
    forecast_times: Annotated[
        Any, described(list[Time] | None, "For a timed model: the times to look ahead to.")
    ] = None
    paths: Annotated[Count, about("How many paths to draw, given all the steps.")] = 0
    seed: Seed = None


class SampleRequest(Request):
    model: Annotated[Any, described(ModelOrName)]
    length: Annotated[Positive | None, about("By default, one step for each of `times`.")] = None
    seed: Seed = None
    times: StepTimes = None
    covariates: Annotated[
        Any,
        described(
            list[Reading] | dict[str, list[float | None]] | Packed | None,
            "The model's covariates: an object or a vector for each step, or a list by name.",
        ),
    ] = None


class StationaryRequest(Request):
    model: Annotated[Any, described(ModelOrName)]


class StateRange(Request):
    """Choose the number of states by BIC."""

    min: Positive
    max: Positive


class FitRequest(Request):
    sequences: Annotated[
        Any, described(list[list[Reading] | Packed] | None, "Lists of readings, of any lengths.")
    ] = None
    labels: Annotated[
        Any,
        described(
            list[list[Id | None] | None] | None,
            "The known state of each step. Alone, they fit a Markov chain.",
        ),
    ] = None
    times: Annotated[
        Any, described(list[list[Time]] | None, "For each sequence, the time of each step.")
    ] = None
    timed: Annotated[
        bool | None, about("Whether to learn `transition_rates`. By default, if gaps are uneven.")
    ] = None
    timezone: Annotated[str | None, about("Of times with no offset; UTC by default.")] = None
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns"] | None, about("Turns times that are numbers into seconds.")
    ] = None
    max_gap: Annotated[Weight | None, about("A sequence begins anew after a longer gap.")] = None
    covariates: Annotated[
        list[str] | None, about("Values that the readings carry, and that change the moves.")
    ] = None
    emission: Annotated[Any, described(FIT_EMISSION)] = None
    states: Annotated[Any, described(Positive | list[Id] | StateRange | None)] = None
    method: Annotated[Any, described(Literal["em", "bayes"])] = "em"
    start: Annotated[Any, described(ModelOrName | None)] = None
    fixed: Annotated[
        Any,
        described(list[str] | None, "Fields of `start` to hold, such as `emission.means`."),
    ] = None
    initial: Annotated[
        Any,
        described(
            Literal["learn", "stationary"] | None,
            "For `bayes`: learn how sequences start, or take the stationary distribution.",
        ),
    ] = None
    smoothing: Annotated[Weight | None, about("A pseudo-count; 0.01 by default.")] = None
    priors: Annotated[
        Any,
        described(dict[str, Any] | None, "For `bayes`: `initial`, `transitions` and `emission`."),
    ] = None
    seed: Seed = None
    restarts: Count | None = None
    max_iterations: Count | None = None
    tolerance: Annotated[Weight | None, about("0 runs every iteration.")] = None
    chains: Positive | None = None
    draws: Positive | None = None
    keep_draws: Annotated[bool, about("For `bayes`: add the raw draws to the reply.")] = False


class EvaluateRequest(FitRequest):
    """`sequences` and `labels`, with the other fields of a fit or with a `model`."""

    model: Annotated[Any, described(ModelOrName | None, "Test this model, and fit none.")] = None
    folds: Annotated[Positive | None, about("The parts held out in turn; 5 by default.")] = None
    lag: Annotated[Count | None, about("Test the states that a stream would commit.")] = None
    transition_weight: Weight | None = None
    min_duration: Positive | None = None
