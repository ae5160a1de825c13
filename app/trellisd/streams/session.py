"""One stream from its start to its end: messages in, replies out.

    message        call                        reply
    start          Session(settings, token)
    step, steps    new_steps, and then take    commit, now and then with a checkpoint
    flush          flush                       commit, with one
    checkpoint     checkpoint                  commit, with one
    end            finish                      done

A call that raises has changed nothing. The caller tells the time, in seconds on any clock.
"""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

from trellisd.errors import OutOfOrder, shown
from trellisd.trellis import Commits, FixedLagDecoder, Form, Settings
from trellisd.trellis.copying import copy_decoder
from trellisd.wire.messages import (
    Checkpoint,
    CommitMessage,
    DoneMessage,
    StepMessage,
    StepsMessage,
)

_CHECKPOINT_STEPS = 1000
# At most 5, so that no gap passes 10 s whatever the pace of the steps. Each wait is drawn afresh,
# or streams that connected together would all checkpoint together.
_CHECKPOINT_SECONDS = 3, 5


class Pace(NamedTuple):
    """How to work through a message."""

    piece: int = 2**62  # steps to take at a time
    pause: Callable[[], None] = lambda: None  # called between pieces; if it raises, so does `take`
    max_redone: int = 2**62  # steps of its window that the decoder may go over again in a piece


_AT_ONCE = Pace()


class Session:
    """`token` is a checkpoint's, to go on from."""

    def __init__(self, settings: Settings, token: str | None, now: float) -> None:
        self.decoder = FixedLagDecoder.from_settings(settings, token)
        self._note_checkpoint(now)

    def new_steps(self, message: StepMessage | StepsMessage) -> tuple[Form, Any, Any]:
        """A message's form, steps and times, less those that were taken in before."""
        form, steps, times = message.content()
        index, expected = message.index, self.decoder.next_index
        if index is None or index == expected:
            return form, steps, times
        if index > expected:
            raise OutOfOrder(
                f"index is {shown(index)}, but the stream has taken in {expected} steps. "
                f"Send from step {expected} on."
            )
        return form, steps[expected - index :], times and times[expected - index :]

    def take(
        self, form: Form, steps: Any, now: float, pace: Pace = _AT_ONCE, times: Any = None
    ) -> CommitMessage:
        count = len(steps)
        if count == 1 and pace is _AT_ONCE and times is None and type(steps) is list:
            commits = self.decoder.push(steps[0], form)
        elif count <= pace.piece:
            commits = self.decoder.extend(steps, form, pace.max_redone, times)
        else:
            commits = self._take_in_pieces(form, steps, times, pace)
        reply = _reply(CommitMessage, commits)
        # Due if one more message like this one would pass the promised gap.
        due = reply.next_index + count - self._checkpoint_index > _CHECKPOINT_STEPS
        if count and (due or now >= self._checkpoint_due):
            self._add_checkpoint(reply, now)
        return reply

    def flush(self, through: int | None, now: float) -> CommitMessage:
        reply = _reply(CommitMessage, self.decoder.flush(through))
        self._add_checkpoint(reply, now)
        return reply

    def checkpoint(self, now: float) -> CommitMessage:
        reply = _reply(CommitMessage, self.decoder.extend([]))
        self._add_checkpoint(reply, now)
        return reply

    def finish(self) -> DoneMessage:
        commits = self.decoder.finish()
        return _reply(DoneMessage, commits, total_score=self.decoder.total_score)

    def _take_in_pieces(self, form: Form, steps: Any, times: Any, pace: Pace) -> Commits:
        before, first = copy_decoder(self.decoder), pace.piece
        # Null rows do not tell how many states there are.
        if form == "scores" and type(steps) is list and not before.next_index:
            first += next((t for t, row in enumerate(steps) if row is not None), 0)

        def extend(piece: slice) -> Commits:
            return self.decoder.extend(steps[piece], form, pace.max_redone, times and times[piece])

        try:
            whole = extend(slice(first))
            for at in range(first, len(steps), pace.piece):
                pace.pause()
                part = extend(slice(at, at + pace.piece))
                whole.state_ids += part.state_ids
                whole.breaks += part.breaks
                if whole.steps is not None:
                    whole.steps += part.steps or []
                if whole.surprise is not None:
                    whole.surprise += part.surprise or []
                whole.next_index, whole.preview = part.next_index, part.preview
        except Exception:
            self.decoder = before
            raise
        return whole

    def _add_checkpoint(self, reply: CommitMessage, now: float) -> None:
        reply.checkpoint = Checkpoint(*self.decoder.checkpoint())
        self._note_checkpoint(now)

    def _note_checkpoint(self, now: float) -> None:
        self._checkpoint_index = self.decoder.next_index
        self._checkpoint_due = now + random.uniform(*_CHECKPOINT_SECONDS)


def _reply[Reply: (CommitMessage, DoneMessage)](
    kind: type[Reply], commits: Any, **more: Any
) -> Reply:
    return kind(
        commits.first_index,
        commits.state_ids,
        commits.breaks,
        commits.next_index,
        commits.steps,
        commits.preview,
        commits.surprise,
        **more,
    )
