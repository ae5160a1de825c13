"""The settings of a decode. These types only describe: `trellis.Settings` checks."""

from typing import Annotated, Any, Literal

from trellisd.wire.models import Model
from trellisd.wire.schema import Count, Id, Positive, Request, Value, Weight, about, described

Cost = Annotated[float | None, about("`null` or `Infinity` forbids the move.")]
ModelOrName = Annotated[Model | str, about("A model, or a stored one as `name` or `name@version`.")]


class State(Request):
    id: Id
    value: Value | None = None


class SwitchTransition(Request, tag="switch"):
    """Keeping the id is free, and changing it costs `cost`."""

    cost: Cost


class DistanceTransition(Request, tag="distance"):
    """The distance between two values. `haversine` takes [lat, lon] and gives metres."""

    metric: Literal["absolute", "squared", "euclidean", "haversine"]
    cap: Annotated[Weight | None, about("The most that a move can cost.")] = None
    max_jump: Annotated[Weight | None, about("Longer moves are forbidden.")] = None


class MatrixTransition(Request, tag="matrix"):
    """`costs[from][to]`, in the order of `states`."""

    costs: list[list[Cost]]


class GraphTransition(Request, tag="graph"):
    """Only the listed moves, each `[from, to, cost]`. Staying put must be listed too."""

    edges: list[tuple[Id, Id, Cost]]


class GivenTransition(Request, tag="given"):
    """Each candidate brings its own `costs_from`."""


Transition = (
    SwitchTransition | DistanceTransition | MatrixTransition | GraphTransition | GivenTransition
)


class Settings(Request, kw_only=True):
    states: Annotated[
        Any,
        described(list[Id | State] | None, 'The fixed state set; by default "0", "1" and so on.'),
    ] = None
    transition: Annotated[Any, described(Transition | None, "By default moves are free.")] = None
    model: Annotated[Any, described(ModelOrName | None)] = None
    transition_weight: Annotated[Any, described(Weight, "Multiplies every cost.")] = 1
    lag: Annotated[
        Any, described(Count | None, "Commit each step when this many more have arrived.")
    ] = None
    pin_commits: Annotated[
        Any, described(bool, "Search only the paths through earlier commits.")
    ] = False
    on_break: Annotated[
        Any,
        described(
            Literal["error", "restart"] | None,
            "At a step that no path reaches. `restart` with a lag, else `error`.",
        ),
    ] = None
    explain: Annotated[Any, described(bool, "Send a record for each step.")] = True
    early_commit: Annotated[
        Any, described(bool, "Commit a step as soon as all surviving paths agree on it.")
    ] = False
    preview: Annotated[
        Any, described(bool, "On a stream, add the best guess for the uncommitted steps.")
    ] = False
    confidence: Annotated[
        Any, described(bool, "Add the probability of the chosen state to each record.")
    ] = False
    min_duration: Annotated[Any, described(Positive, "The shortest run of one id.")] = 1
    n_best: Annotated[Any, described(Positive, "How many paths to find; not with a lag.")] = 1
    surprise: Annotated[
        Any, described(bool, "Add -log p(step | earlier steps) for each step. It needs a model.")
    ] = False
    max_gap: Annotated[
        Any, described(Weight | None, "After a longer gap in `times`, the sequence begins anew.")
    ] = None
    segments: Annotated[Any, described(bool, "Add the runs of each state; not on a stream.")] = (
        False
    )
