"""What the HTTP calls answer. These types describe replies; tests hold the server to them."""

from typing import Any, Literal

from pydantic import Field

from trellisd.wire.schema import Count, Matrix, Model, Value, Wire


class Problem(Wire):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: Literal[
        "invalid_request",
        "no_path",
        "too_large",
        "unauthorized",
        "forbidden",
        "not_found",
        "busy",
        "internal",
    ]
    detail: str = Field(description="What is wrong, where, and how to mend it.")
    step: Count | None = Field(None, description="The step at fault, if one is.")


class Record(Wire):
    index: Count
    state_id: str
    score: float
    transition_cost: float = Field(description="Paid to enter this step, before the weight.")
    cumulative_score: float
    value: Value | None = None
    confidence: float | None = None
    is_break: bool = Field(False, alias="break", description="This step starts a new segment.")


class Alternative(Wire):
    state_ids: list[str]
    total_score: float


class Result(Wire):
    state_ids: list[str]
    total_score: float
    breaks: list[Count] = Field(description="The steps where a segment restarted.")
    steps: list[Record] | None = Field(None, description="Absent with `explain: false`.")
    alternatives: list[Alternative] | None = Field(None, description="With `n_best`, best first.")


class BatchResult(Wire):
    results: list[Result]


class TuningRow(Wire):
    lag: Count | None
    transition_weight: float
    agreement: float = Field(description="The share of steps equal to the full path.")
    accuracy: float | None = Field(None, description="The share of steps equal to `labels`.")
    switches: Count


class Tuning(Wire):
    rows: list[TuningRow]
    recommended: TuningRow


class Forecast(Wire):
    states: Matrix = Field(description="For each step ahead, the probability of each state.")
    observations: Matrix | None = Field(None, description="Symbol probabilities, or the mean.")


class Posterior(Wire):
    states: list[str]
    log_likelihood: float
    filtered: Matrix = Field(description="Steps x states, given the steps so far.")
    smoothed: Matrix = Field(description="Steps x states, given all steps.")
    forecast: Forecast | None = None


class Sample(Wire):
    state_ids: list[str]
    observations: list[str] | Matrix | None = None


class Stationary(Wire):
    states: list[str]
    distributions: Matrix = Field(description="One for each closed class of states.")


class Parameter(Wire):
    name: str = Field(description="Follows the model's fields, as in `transitions[0,1]`.")
    mean: float
    sd: float
    low: float = Field(description="The lower end of the central 95% interval.")
    high: float
    r_hat: float | None = Field(description="Rank-normalised split R-hat; below 1.01 is good.")
    ess: float | None = Field(description="The effective number of draws.")


class Selection(Wire):
    states: Count
    log_likelihood: float
    aic: float
    bic: float
    converged: bool


class Fit(Wire):
    model: Model
    log_likelihood: float
    aic: float
    bic: float
    converged: bool
    stopped: Literal["converged", "max_iterations", "draws", "budget"]
    iterations: Count
    warnings: list[str]
    selection: list[Selection] | None = Field(None, description="Each state count that was tried.")
    posterior: list[Parameter] | None = Field(None, description="With `bayes`.")
    draws: dict[str, Any] | None = Field(None, description="With `keep_draws`.")


class ModelVersion(Wire):
    name: str
    version: str = Field(description="The hash of the model's content.")


class StoredModel(ModelVersion):
    model: Model


class ModelList(Wire):
    models: list[ModelVersion]


class Column(Wire):
    name: str
    numeric: bool
    values: list[float | str | None]
    ids: list[str | None] | None = Field(None, description="A numeric column as it was written.")
    problem: str | None = Field(None, description="Why the column is not numeric.")


class Table(Wire):
    columns: list[Column]


class Status(Wire):
    status: str
