"""Steps, in their three forms: lists of candidates, rows of scores, and readings."""

from typing import Annotated, Any, Literal

from trellisd.errors import InvalidRequest, shown
from trellisd.wire.packed import Packed, unpack
from trellisd.wire.schema import Id, Request, Time, Value, about, described
from trellisd.wire.settings import Cost

Form = Literal["steps", "scores", "observations"]
FORMS: tuple[Form, ...] = ("steps", "scores", "observations")

Score = Annotated[float | None, about("`null` or `-Infinity` rules the state out.")]
Reading = Annotated[
    float | str | bool | list[float | str | bool | None] | dict[str, Any] | None,
    about("A number, a symbol, a vector or an object by feature. `null` is missing."),
]


class Candidate(Request):
    id: Id
    score: Score
    value: Value | None = None
    costs_from: Annotated[
        dict[str, Cost] | None,
        about("For `given` transitions: the cost from each id of the step before."),
    ] = None


Candidates = Annotated[Any, described(list[list[Candidate]] | None, "The candidates of each step.")]
Scores = Annotated[
    Any,
    described(
        list[list[Score] | None] | Packed | None,
        "For each step, a score for each state. A `null` row has no evidence.",
    ),
]
Observations = Annotated[
    Any, described(list[Reading] | Packed | None, "For each step, a reading that `model` scores.")
]
StepTimes = Annotated[Any, described(list[Time] | None, "The time of each step. They never fall.")]


def take_steps(document: dict[str, Any], what: str = "The request") -> tuple[Form, Any]:
    """Remove the steps from a document, in whichever form they come."""
    given = [(form, data) for form in FORMS if (data := document.pop(form, None)) is not None]
    if len(given) != 1:
        raise InvalidRequest(
            f"{what} needs exactly one of steps, scores and observations. It has "
            f"{' and '.join(form for form, _ in given) or 'none'}."
        )
    form, data = given[0]
    if type(data) is dict and form != "steps":
        array = unpack(data, form)
        if form == "scores" and getattr(array, "ndim", 2) != 2:
            raise InvalidRequest("scores.shape must be [steps, states].")
        return form, array
    if isinstance(data, dict | str | int | float):
        raise InvalidRequest(f"{form} must be a list with an entry per step, not {shown(data)}.")
    return form, data
