"""The messages of the stream. These types describe them; `stream.py` reads them."""

from typing import Annotated, Literal

from pydantic import Field

from trellisd.wire.replies import Record
from trellisd.wire.schema import Candidate, Count, Reading, Score, Settings, Steps, Wire

Index = Annotated[
    Count | None,
    Field(description="The number of the first step. Repeats are skipped, and a gap is refused."),
]
NextIndex = Annotated[Count, Field(description="How many steps have been taken in.")]


class StartMessage(Settings):
    """Opens the stream, or resumes one from a checkpoint."""

    type: Literal["start"]
    lag: Count
    api_key: str | None = None
    checkpoint: str | None = Field(None, description="The token of the newest checkpoint.")


class StepMessage(Wire):
    """One step, as exactly one of `candidates`, `scores` and `observation`."""

    type: Literal["step"]
    index: Index = None
    candidates: list[Candidate] | None = None
    scores: list[Score] | None = None
    observation: Reading = None


class StepsMessage(Steps):
    """Many steps, as exactly one of `steps`, `scores` and `observations`."""

    type: Literal["steps"]
    index: Index = None


class CheckpointMessage(Wire):
    """Asks for a checkpoint now."""

    type: Literal["checkpoint"]


class PingMessage(Wire):
    """Keeps an idle stream open."""

    type: Literal["ping"]


class EndMessage(Wire):
    """Commits the remaining steps and closes the stream."""

    type: Literal["end"]


class ReadyMessage(Wire):
    """The answer to `start`. Send steps from `next_index` on."""

    type: Literal["ready"]
    next_index: NextIndex
    limits: dict[str, float]
    model: str | None = Field(None, description="The stored model in use, as `name@version`.")


class Checkpoint(Wire):
    next_index: Count = Field(description="Keep your steps from this one on.")
    token: str


class _Commits(Wire):
    first_index: Count = Field(description="The first step that was not committed before.")
    state_ids: list[str]
    steps: list[Record] | None = Field(None, description="Absent with `explain: false`.")
    breaks: list[Count]
    next_index: NextIndex
    preview: list[str] | None = Field(None, description="The best guess for the later steps.")


class CommitMessage(_Commits):
    """The answer to `step`, `steps` and `checkpoint`: the states that are now final."""

    type: Literal["commit"]
    checkpoint: Checkpoint | None = None


class DoneMessage(_Commits):
    """The answer to `end`."""

    type: Literal["done"]
    total_score: float


class PongMessage(Wire):
    """The answer to `ping`."""

    type: Literal["pong"]


class ErrorMessage(Wire):
    """The answer to a refused message, which has changed nothing."""

    type: Literal["error"]
    code: Literal[
        "invalid_request",
        "no_path",
        "too_large",
        "unauthorized",
        "not_found",
        "busy",
        "out_of_order",
        "internal",
    ]
    detail: str
    step: Count | None = None
    next_index: NextIndex
