"""The client's side of the stream protocol, with no I/O.

    kept_from        acknowledged      sent           read          allowed
        |  to send again  |  in flight  |  to be sent  |  room left  |

A step is kept until a checkpoint covers it. Every message names its `index`, so those in flight
behind a refused one are refused too, and the server never takes a step out of turn.
"""

import json
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from trellisd.client.encoding import Encoded, encode_step, steps_message, write_json
from trellisd.client.flushes import Flushes
from trellisd.client.problems import ServerFault, as_error
from trellisd.errors import Busy, InvalidRequest, TooLarge, TrellisError, shown
from trellisd.wire.messages import (
    CheckpointMessage,
    CommitMessage,
    Commits,
    DoneMessage,
    EndMessage,
    ErrorMessage,
    FlushMessage,
    GetModelMessage,
    ModelMessage,
    ReadyMessage,
)
from trellisd.wire.steps import Form

Mend = Callable[[TrellisError], Any]

_IN_FLIGHT = 16  # messages; behind these, steps gather into larger ones
_MESSAGE_STEPS = 1000
_MESSAGE_BYTES = 100_000
_ENVELOPE_BYTES = 200


_read_reply = msgspec.json.Decoder(
    ReadyMessage | CommitMessage | DoneMessage | ModelMessage | ErrorMessage
).decode


class Ledger:
    def __init__(
        self,
        settings: dict[str, Any],
        form: Form | None,
        buffer: int,
        mend: Mend | None,
        max_wait: float | None = None,
    ) -> None:
        if type(buffer) is not int or buffer < 1:
            raise InvalidRequest(f"buffer must be a whole number above 0, not {shown(buffer)}.")
        # A copy, so that a reconnection sends the same settings whatever the caller has done since.
        self._settings: dict[str, Any] = json.loads(write_json(settings))
        self._form = form
        self._buffer = buffer
        self._mend = mend
        self._mended = -1
        # A copy of a stored model, to resume with if its name is deleted.
        self._model: dict[str, Any] | None = None
        self._wants_model = isinstance(self._settings.get("model"), str)

        self._steps: list[Encoded] = []
        self._times: list[Any] = []  # of those steps, if they have any
        self.flushes = Flushes(max_wait)
        self._kept_from = 0
        self._token: str | None = None
        self._checked = 0  # steps acknowledged when the newest checkpoint was made
        self._committed = 0
        self._untaken = 0  # commits that the caller has yet to take
        self.furthest = 0  # the most steps that any connection has acknowledged
        self.total_score: float | None = None  # set by the last reply
        self.start()

    @property
    def read(self) -> int:
        return self._kept_from + len(self._steps)

    @property
    def allowed(self) -> int:
        """How many steps may have been read.

        It counts from where the stream stood at the checkpoint, not from the checkpoint's own
        index, which trails by the lag. So any lag works with any buffer.
        """
        return self._checked + self._buffer - self._untaken

    @property
    def is_settled(self) -> bool:
        """Whether the server holds every step read so far."""
        return self.is_ready and not self._flight and self._sent == self.read

    def add(self, steps: list[Encoded], times: list[Any]) -> None:
        self._steps += steps
        self._times += times

    def plan_flush(self, now: float) -> float | None:
        """Gives the seconds after which to call again, if nothing else happens."""
        return self.flushes.plan(self.read, self._committed, now)

    def taken(self, commits: Commits) -> None:
        self._untaken -= len(commits.state_ids) or 1

    def start(self) -> bytes:
        """The first message of a connection."""
        self.is_ready = False
        self._flight: deque[range | None] = deque()  # each one's steps; `None` if it may fail
        self._sent = self._asked = 0
        self._most = _MESSAGE_STEPS
        self._max_bytes = 0
        self._awaits_model = self._awaits_flush = False
        resume = {"checkpoint": self._token} if self._token else {}
        return write_json(self._settings | resume | {"type": "start"})

    def next_message(self, source_ended: bool) -> bytes | None:
        if not self.is_ready or len(self._flight) >= _IN_FLIGHT:
            return None
        if self._wants_model and not self._awaits_model:  # before any step is sent
            self._awaits_model = True
            self._flight.append(None)
            return write_json(GetModelMessage())
        if 2 * (self._sent - max(self._checked, self._asked)) >= self._buffer:
            self._asked = self._sent
            self._flight.append(range(0))
            return write_json(CheckpointMessage())
        flush = None if self._awaits_flush else self.flushes.planned
        if self._sent < (stop := flush.position if flush else self.read):
            return self._next_steps(stop, source_ended)
        # Behind a step that is then refused, a flush would act in the wrong place.
        if flush and not self._flight:
            self._awaits_flush = True
            self._flight.append(range(0))
            return write_json(FlushMessage(flush.through))
        # Sent any sooner, `end` would commit the tail although a step before it was refused.
        if source_ended and self.is_settled:
            self._flight.append(range(0))
            return write_json(EndMessage())
        return None

    def _next_steps(self, stop: int, source_ended: bool) -> bytes | None:
        at = self._sent - self._kept_from
        room = min(_MESSAGE_BYTES, self._max_bytes - _ENVELOPE_BYTES)
        due = slice(at, at + min(self._most, stop - self._sent))
        steps, times = self._steps[due], self._times[due]
        message, count = steps_message(steps, times, self._sent, room, self._form, self._settings)
        span = range(self._sent, self._sent + count)
        if len(message) <= self._max_bytes:
            self._flight.append(span)
            self._sent = span.stop
            return message
        # The server would hang up on it, so it is refused here, once its turn has come.
        if self._flight:
            return None
        detail = (
            f"Step {span.start} takes {len(message):,} bytes, over the server's limit of "
            f"{self._max_bytes:,} for a message. Raise TRELLISD_MAX_MESSAGE_BYTES."
        )
        self._refused(span, TooLarge(detail))
        return self.next_message(source_ended)

    def receive(self, text: bytes) -> Commits | None:
        """Take in a reply. Returns what is new in it, or raises the refusal that it holds."""
        reply = _read_reply(text)
        if isinstance(reply, ReadyMessage):
            self._begin(reply)
            return None
        span = self._flight.popleft() if self.is_ready else range(0)
        if self._awaits_model:  # if it is refused, the stream goes on by name alone
            self._wants_model = self._awaits_model = False
        if isinstance(reply, ModelMessage):
            self._model = reply.model
            return None
        if isinstance(reply, ErrorMessage):
            if span is not None:
                self._refused(span, as_error(reply))
            return None
        if self._awaits_flush:
            self._awaits_flush, self.flushes.planned = False, None
        if isinstance(reply, DoneMessage):
            self.total_score = reply.total_score
        elif reply.checkpoint and reply.checkpoint.next_index >= self._kept_from:
            covered = slice(reply.checkpoint.next_index - self._kept_from)
            del self._steps[covered], self._times[covered]
            self._kept_from = reply.checkpoint.next_index
            self._token = reply.checkpoint.token
            self._checked = max(self._checked, reply.next_index)
        return self._new_in(reply)

    def use_own_model(self) -> bool:
        """Start with the copy of the model from now on, if there is one left to try."""
        model, self._model = self._model, None
        if model:
            self._settings["model"] = model
        return bool(model)

    def _begin(self, ready: ReadyMessage) -> None:
        self.is_ready = True
        self._sent = ready.next_index
        self._max_bytes = int(ready.limits["max_message_bytes"])
        if ready.model:  # `name@version`: the name may move before there is a checkpoint
            self._settings["model"] = ready.model

    def _refused(self, span: range, error: TrellisError) -> None:
        if not span or isinstance(error, Busy | ServerFault):  # no step is to blame
            raise error
        self._flight = deque([None] * len(self._flight))
        self._sent, self._asked = span.start, 0
        if len(span) > 1:
            # Halve until the messages fit the server's limits, or the step at fault is alone.
            self._most = len(span) // 2
            return
        if error.step is None:
            error.step = span.start
        if self._mend is None or self._mended == span.start:
            raise error
        self._steps[span.start - self._kept_from] = encode_step(self._mend(error), span.start)
        self._mended = span.start
        self._most = _MESSAGE_STEPS

    def _new_in(self, reply: Commits) -> Commits | None:
        """The reply without the commits that came before a reconnection."""
        seen = self._committed - reply.first_index
        state_ids = reply.state_ids[seen:]
        new = max(reply.next_index - self.furthest, 0)  # steps that no earlier reply took in
        surprise = reply.surprise and reply.surprise[len(reply.surprise) - new :]
        self.furthest = max(self.furthest, reply.next_index)
        if not (state_ids or surprise or (new and reply.preview is not None)):
            return None
        first = self._committed
        self._committed += len(state_ids)
        self._untaken += len(state_ids) or 1
        breaks = [index for index in reply.breaks if index >= first]
        steps = reply.steps and reply.steps[seen:]
        return Commits(first, state_ids, breaks, reply.next_index, steps, reply.preview, surprise)
