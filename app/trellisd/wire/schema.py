"""The wire types that requests, replies and stream messages share.

The decoders and models check their own input and name the step at fault. So the fields that they
read are `Unchecked` here: pydantic describes them in the API documents and passes them through.
"""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError

from trellisd.errors import InvalidRequest, shown

T = TypeVar("T")
Unchecked = Annotated[T, SkipValidation]

Id = str | int
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Value = float | list[float]
Vector = list[float]
Matrix = list[list[float]]
Cost = Annotated[float | None, Field(description="`null` or `Infinity` forbids the move.")]
Score = Annotated[float | None, Field(description="`null` or `-Infinity` rules the state out.")]
Reading = Annotated[
    float | str | list[float | None] | dict[str, Any] | None,
    Field(description="A number, a symbol, a vector or an object by feature. `null` is missing."),
]


class Wire(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def read(cls, document: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as invalid:
            errors = invalid.errors()
        # A misspelt name explains a missing one, so it is reported first.
        error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
        name = error["loc"][0]
        if error["type"] == "extra_forbidden":
            fields = ", ".join(cls.model_fields)
            raise InvalidRequest(f"Unknown field {shown(name)}. The fields are {fields}.")
        if error["type"] == "missing":
            raise InvalidRequest(f"The field '{name}' is required.")
        raise InvalidRequest(f"{name}: {error['msg']}, not {shown(error['input'])}.")


class Packed(Wire):
    """An array of numbers as little-endian, row-major bytes."""

    dtype: Literal["float32", "float64"]
    shape: list[Count] = Field(min_length=1, max_length=2)
    base64: str


class Candidate(Wire):
    id: Id
    score: Score
    value: Value | None = None
    costs_from: dict[str, Cost] | None = Field(
        None, description="For `given` transitions: the cost from each id of the step before."
    )


class State(Wire):
    id: Id
    value: Value | None = None


class SwitchTransition(Wire):
    """Keeping the id is free, and changing it costs `cost`."""

    type: Literal["switch"]
    cost: Cost


class DistanceTransition(Wire):
    """The distance between two values. `haversine` takes [lat, lon] and gives metres."""

    type: Literal["distance"]
    metric: Literal["absolute", "squared", "euclidean", "haversine"]
    cap: Weight | None = Field(None, description="The most that a move can cost.")
    max_jump: Weight | None = Field(None, description="Longer moves are forbidden.")


class MatrixTransition(Wire):
    """`costs[from][to]`, in the order of `states`."""

    type: Literal["matrix"]
    costs: list[list[Cost]]


class GraphTransition(Wire):
    """Only the listed moves, each `[from, to, cost]`. Staying put must be listed too."""

    type: Literal["graph"]
    edges: list[tuple[Id, Id, Cost]]


class GivenTransition(Wire):
    """Each candidate brings its own `costs_from`."""

    type: Literal["given"]


class Emission(Wire):
    features: list[str] | None = Field(None, description="Names for readings sent as objects.")


class CategoricalEmission(Emission):
    type: Literal["categorical"]
    probabilities: Matrix
    symbols: list[Id] | None = None


class GaussianEmission(Emission):
    """Give `variances` (states x features) or `covariances` (states x features x features)."""

    type: Literal["gaussian"]
    means: Matrix | Vector
    variances: Matrix | Vector | None = None
    covariances: list[Matrix] | None = None


class MixtureEmission(Emission):
    """The Gaussian fields, for each component of each state."""

    type: Literal["gaussian_mixture"]
    weights: Matrix
    means: list[Matrix] | Matrix
    variances: list[Matrix] | Matrix | None = None
    covariances: list[list[Matrix]] | None = None


class PoissonEmission(Emission):
    type: Literal["poisson"]
    rates: Matrix | Vector


class AutoregressiveEmission(Emission):
    """`coefficients` is states x order x features x features."""

    type: Literal["autoregressive"]
    coefficients: list[list[Matrix]]
    intercepts: Matrix | Vector
    covariances: list[Matrix]


class Model(Wire):
    """A hidden Markov model. Without `emission` it is a plain Markov chain."""

    states: list[Id] | None = None
    initial: Vector | None = Field(None, description="By default, the stationary distribution.")
    transitions: Matrix = Field(description="`transitions[from][to]`; each row sums to 1.")
    emission: (
        CategoricalEmission
        | GaussianEmission
        | MixtureEmission
        | PoissonEmission
        | AutoregressiveEmission
        | None
    ) = None
    features: list[str] | None = None


ModelOrName = Annotated[
    Model | str, Field(description="A model, or a stored one as `name` or `name@version`.")
]
Transition = (
    SwitchTransition | DistanceTransition | MatrixTransition | GraphTransition | GivenTransition
)


class Settings(Wire):
    states: Unchecked[list[Id | State] | None] = Field(
        None, description='The fixed state set; by default "0", "1" and so on.'
    )
    transition: Unchecked[Transition | None] = Field(None, description="By default moves are free.")
    model: Unchecked[ModelOrName | None] = None
    transition_weight: Unchecked[Weight] = Field(1, description="Multiplies every cost.")
    lag: Unchecked[Count | None] = Field(
        None, description="Commit each step when this many more have arrived."
    )
    pin_commits: Unchecked[bool] = Field(
        False, description="Search only the paths through earlier commits."
    )
    on_break: Unchecked[Literal["error", "restart"] | None] = Field(
        None, description="At a step that no path reaches. `restart` with a lag, else `error`."
    )
    explain: Unchecked[bool] = Field(True, description="Send a record for each step.")
    early_commit: Unchecked[bool] = Field(
        False, description="Commit a step as soon as all surviving paths agree on it."
    )
    preview: Unchecked[bool] = Field(
        False, description="On a stream, add the best guess for the uncommitted steps."
    )
    confidence: Unchecked[bool] = Field(
        False, description="Add the probability of the chosen state to each record."
    )
    min_duration: Unchecked[Positive] = Field(1, description="The shortest run of one id.")
    n_best: Unchecked[Positive] = Field(1, description="How many paths to find; not with a lag.")


class Steps(Wire):
    """Give exactly one of these."""

    steps: Unchecked[list[list[Candidate]] | None] = Field(
        None, description="The candidates of each step."
    )
    scores: Unchecked[list[list[Score] | None] | Packed | None] = Field(
        None, description="For each step, a score for each state. A `null` row has no evidence."
    )
    observations: Unchecked[list[Reading] | Packed | None] = Field(
        None, description="For each step, a reading that `model` scores."
    )
