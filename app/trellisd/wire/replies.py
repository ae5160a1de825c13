"""What the HTTP calls answer."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

import msgspec
import numpy as np

from trellisd.wire.models import Model
from trellisd.wire.schema import Count, Matrix, Reply, Time, Value, about, described

CommonCode = Literal[
    "invalid_request", "no_path", "too_large", "unauthorized", "not_found", "busy", "internal"
]
Detail = Annotated[str, about("What is wrong, where, and how to mend it.")]
StepAtFault = Annotated[Count | None, about("The step at fault, if one is.")]
ModelDocument = Annotated[dict[str, Any], described(Model)]
# The server always sends these. A client's stream with `explain=False` makes records without.
_Figure = Annotated[float | None, described(float, required=True)]
_Time = Annotated[Any, described(Time, "As it was given.")]


class Problem(Reply):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: Annotated[str, described(Literal[CommonCode, "forbidden"])]
    detail: Detail
    step: StepAtFault = None


class Record(Reply, gc=False):
    """Why a step got its state. `transition_cost` was paid to enter it, before the weight."""

    index: Count
    state_id: str
    score: _Figure = None
    transition_cost: _Figure = None
    cumulative_score: _Figure = None
    value: Value | None = None
    confidence: float | None = None
    is_break: Annotated[bool, about("The path begins again at this step.")] = msgspec.field(
        default=False, name="break"
    )
    time: _Time = None


class Segment(Reply, gc=False):
    """A run of one state. With times, `start` and `end` are those of its first and last step."""

    state_id: str
    first_index: Count
    steps: Count
    start: _Time = None
    end: _Time = None


Records = Annotated[list[Record] | None, about("Absent with `explain: false`.")]
Breaks = Annotated[list[Count], about("The steps where the path begins again.")]
Surprise = Annotated[
    list[float | None] | None,
    about("For each step taken in, -log p(step | earlier steps); `null` if no path reaches it."),
]


class Alternative(Reply):
    state_ids: list[str]
    total_score: float


class Path(Reply):
    state_ids: list[str]
    total_score: float
    breaks: Breaks
    steps: Records = None
    alternatives: Annotated[list[Alternative] | None, about("With `n_best`, best first.")] = None
    surprise: Surprise = None
    segments: Annotated[list[Segment] | None, about("With the setting of that name.")] = None


class Paths(Reply):
    results: list[Path]


class TuningRow(Reply, frozen=True):  # type: ignore[misc]
    lag: Annotated[Count | None, about("`null` is the full path.")]
    transition_weight: float
    agreement: Annotated[float, about("The share of steps equal to the full path at this weight.")]
    accuracy: Annotated[float | None, about("The share of labelled steps equal to their label.")]
    switches: Count


class Tuning(Reply):
    """`recommended` is one of `rows`, or the full path if no lag tried comes close to it."""

    rows: list[TuningRow]
    recommended: TuningRow


class Forecast(Reply):
    states: Annotated[
        np.ndarray, described(Matrix, "For each step ahead, the probability of each state.")
    ]
    observations: Annotated[
        np.ndarray | None, described(Matrix | None, "Symbol probabilities, or the mean reading.")
    ]


class Posterior(Reply):
    states: Sequence[str]
    log_likelihood: float
    filtered: Annotated[np.ndarray, described(Matrix, "Steps x states, given the steps so far.")]
    smoothed: Annotated[np.ndarray, described(Matrix, "Steps x states, given all steps.")]
    forecast: Forecast | None = None
    surprise: Surprise = None
    paths: Annotated[list[list[str]] | None, about("The state ids of each drawn path.")] = None


class Sample(Reply):
    state_ids: list[str]
    observations: Annotated[
        Any, described(list[str] | list[list[float | str]] | None, "`null` for a plain chain.")
    ]


class Stationary(Reply):
    states: Sequence[str]
    distributions: Annotated[np.ndarray, described(Matrix, "One for each closed class of states.")]


class Parameter(Reply):
    """A row of a Bayesian fit's table."""  # in process, a dict

    name: Annotated[str, about("Follows the model's fields, as in `transitions[0,1]`.")]
    mean: float
    sd: float
    low: Annotated[float, about("The lower end of the central 95% interval.")]
    high: float
    r_hat: Annotated[float | None, about("Rank-normalised split R-hat; below 1.01 is good.")]
    ess: Annotated[float | None, about("The effective number of draws.")]


class Selection(TypedDict):
    states: Count
    log_likelihood: float
    aic: float
    bic: float
    converged: bool


class Fit(Reply):
    """A fitted model, and how far to trust it."""

    model: Annotated[Any, described(Model)]  # in process, an `HMM`
    log_likelihood: float
    aic: float
    bic: float
    converged: bool
    stopped: Annotated[str, described(Literal["converged", "max_iterations", "draws", "budget"])]
    iterations: Annotated[Count, about("Of EM, or the sweeps of each chain.")]
    warnings: list[str]
    choices: Annotated[list[str] | None, about("With `auto`: a sentence on each column.")] = None
    selection: Annotated[list[Selection] | None, about("Each state count that was tried.")] = None
    posterior: Annotated[list[Parameter] | None, about("With `bayes`.")] = None
    draws: Annotated[
        dict[str, np.ndarray] | None,
        described(
            dict[str, list[Any]] | None,
            "With `keep_draws`: for each field of the model, chains x draws x its shape.",
        ),
    ] = None


class ModelVersion(Reply):
    name: str
    version: Annotated[str, about("The hash of the model's content.")]


class StoredModel(ModelVersion):
    model: ModelDocument


class ModelList(Reply):
    models: list[ModelVersion]


class Column(Reply):
    name: str
    numeric: bool
    values: list[float | str | None]
    ids: Annotated[list[str | None] | None, about("A numeric column as it was written.")] = None
    problem: Annotated[str | None, about("Why the column is not numeric.")] = None


class Table(Reply):
    columns: list[Column]
    notes: Annotated[list[str], about("On lines left out, and cells that count as missing.")]


class Status(Reply):
    status: str
