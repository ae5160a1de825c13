"""The messages of the stream: first those that a client sends, then the replies."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, structs

from trellisd.errors import InvalidRequest, shown
from trellisd.wire.replies import (
    Breaks,
    CommonCode,
    Detail,
    ModelDocument,
    Record,
    Records,
    StepAtFault,
    Surprise,
)
from trellisd.wire.schema import Count, Reply, Request, Time, about, described
from trellisd.wire.settings import Settings
from trellisd.wire.steps import (
    Candidate,
    Candidates,
    Form,
    Observations,
    Reading,
    Score,
    Scores,
    StepTimes,
    take_steps,
)

Index = Annotated[
    Count | None, about("The number of the first step. Repeats are skipped, and a gap is refused.")
]
NextIndex = Annotated[Count, about("How many steps have been taken in.")]


class StartMessage(Settings, tag="start", kw_only=True):
    """Opens the stream, or resumes one from a checkpoint."""

    lag: Annotated[Any, described(Count, required=True)] = None
    api_key: Annotated[Any, described(str | None)] = None
    checkpoint: Annotated[str | None, about("The token of the newest checkpoint.")] = None

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Settings.__struct_fields__}


class StepMessage(Request, tag="step"):
    """One step, as exactly one of `candidates`, `scores` and `observation`."""

    index: Index = None
    candidates: Annotated[Any, described(list[Candidate])] = UNSET
    scores: Annotated[Any, described(list[Score] | None)] = UNSET
    observation: Annotated[Any, described(Reading)] = UNSET
    time: Annotated[Any, described(Time | None)] = None

    def content(self) -> tuple[Form, Any, list[Any] | None]:
        """The form, the steps and any times."""
        times = None if self.time is None else [self.time]
        candidates, scores, observation = self.candidates, self.scores, self.observation
        if (candidates is UNSET) + (scores is UNSET) + (observation is UNSET) != 2:
            raise InvalidRequest(
                "A step message needs exactly one of candidates, scores and observation."
            )
        if scores is not UNSET:
            return "scores", [scores], times
        if candidates is UNSET:
            return "observations", [observation], times
        return "steps", [candidates], times


class StepsMessage(Request, tag="steps"):
    """Many steps, as exactly one of `steps`, `scores` and `observations`."""

    index: Index = None
    steps: Candidates = None
    scores: Scores = None
    observations: Observations = None
    times: StepTimes = None

    def content(self) -> tuple[Form, Any, list[Any] | None]:
        (form, steps), times = take_steps(structs.asdict(self), "A steps message"), self.times
        if times is not None and (type(times) is not list or len(times) != len(steps)):
            raise InvalidRequest(f"times must be a list of {len(steps):,}: one for each step.")
        return form, steps, times


class FlushMessage(Request, tag="flush"):
    """Commits the waiting steps as `end` would, but the stream goes on with all their evidence."""

    through: Annotated[Count | None, about("The last step to commit; by default the newest.")] = (
        None
    )


class CheckpointMessage(Request, tag="checkpoint"):
    """Asks for a checkpoint now."""


class GetModelMessage(Request, tag="get_model"):
    """Asks for the stream's model, with which it can resume after its name is deleted."""


class PingMessage(Request, tag="ping"):
    """Keeps an idle stream open."""


class EndMessage(Request, tag="end"):
    """Commits the remaining steps and closes the stream."""


class ReadyMessage(Reply, tag="ready"):
    """The answer to `start`. Send steps from `next_index` on."""

    next_index: NextIndex
    limits: dict[str, int | float]
    model: Annotated[str | None, about("The stored model in use, as `name@version`.")] = None


class Checkpoint(Reply):
    next_index: Annotated[Count, about("Keep your steps from this one on.")]
    token: str


class Commits(Reply, gc=False):
    """The steps that one call or message committed."""

    first_index: Annotated[Count, about("The first step that was not committed before.")]
    state_ids: list[str]
    breaks: Breaks
    next_index: NextIndex
    steps: Records = None
    preview: Annotated[list[str] | None, about("The best guess for the later steps.")] = None
    surprise: Surprise = None

    def records(self) -> list[Record]:
        """`steps`, or without `explain`, records that hold no scores."""
        if self.steps:
            return self.steps
        breaks = set(self.breaks)
        return [
            Record(index, state_id, is_break=index in breaks)
            for index, state_id in enumerate(self.state_ids, self.first_index)
        ]


class CommitMessage(Commits, tag="commit"):
    """The answer to `step`, `steps`, `flush` and `checkpoint`: the states that are now final."""

    checkpoint: Checkpoint | None = None


class DoneMessage(Commits, tag="done", kw_only=True):
    """The answer to `end`."""

    total_score: float


class ModelMessage(Reply, tag="model"):
    """The answer to `get_model`."""

    model: ModelDocument


class PongMessage(Reply, tag="pong"):
    """The answer to `ping`."""


class ErrorMessage(Reply, tag="error"):
    """The answer to a refused message, which has changed nothing."""

    code: Annotated[str, described(Literal[CommonCode, "out_of_order", "forbidden"])]
    detail: Detail
    step: StepAtFault = None
    next_index: Annotated[int | None, described(NextIndex, required=True)] = None


# Each message and its reply. Any of them may get an `ErrorMessage` instead.
REPLIES: dict[type[Request], type[Reply]] = {
    StartMessage: ReadyMessage,
    StepMessage: CommitMessage,
    StepsMessage: CommitMessage,
    FlushMessage: CommitMessage,
    CheckpointMessage: CommitMessage,
    GetModelMessage: ModelMessage,
    PingMessage: PongMessage,
    EndMessage: DoneMessage,
}
_BY_TYPE = {str(kind.__struct_config__.tag): kind for kind in REPLIES}


def read_message(document: dict[str, Any]) -> Request:
    name = document.get("type")
    if type(name) is not str or name not in _BY_TYPE:
        raise InvalidRequest(f"type is {shown(name)}. Use one of {', '.join(_BY_TYPE)}.")
    return _BY_TYPE[name].read(document, "The message")
