"""A socket's messages, on their way to a `Session`: keys, limits and close codes. No I/O.

state     message                          reply           next state
new       start                            ready           started
new       start, refused; a missing key    error           closed (1008, or 1013 if busy)
started   step, steps, flush, checkpoint   commit          started
started   get_model                        model           started
started   end                              done            closed (1000)
any       ping                             pong            the same
any       anything else, or refused        error           the same
"""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import from_json

from trellisd.errors import Busy, InvalidRequest, NotFound, TrellisError, Unauthorized
from trellisd.hmm import HMM
from trellisd.service.admission.limits import QUICK_BYTES, Budget, Limits, Share
from trellisd.service.admission.sizes import held_bytes
from trellisd.service.admission.streams import Admission, check_size
from trellisd.service.fault import Fault
from trellisd.service.inputs import FindModel, read_settings
from trellisd.service.tally import Tally
from trellisd.streams import Pace, Session
from trellisd.trellis import Form, Settings, checkpoint_model_version
from trellisd.wire import messages
from trellisd.wire.codec import read_object, write_json
from trellisd.wire.pieces import Pause, read_large, write_in_pieces
from trellisd.wire.schema import Reply

_QUICK_STEPS_BYTES = 128 * 1024
_QUICK_START_BYTES = 32 * 1024
_RESUME_FIELD_BYTES = 100  # what resuming adds beside the token: its name, and a model's version
_KEY = re.compile(rb'"api_key"\s*:\s*("(?:[^"\\]|\\.){0,1000}")')

_logger = logging.getLogger(__name__)


class Deferred(NamedTuple):
    """The rest of the work on a message, which would hold the event loop too long."""

    work: Callable[[Pause], Reply | Deferred]
    needs_database: bool = False


class Abandoned(Exception):
    """Raised by a `Pause` once no one waits for the reply."""


@dataclass
class Host:
    """What the streams of one process share."""

    limits: Limits
    find_model: FindModel
    on_error: Callable[[str], None] = lambda code: None
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.places = Budget(
            self.limits.max_streams,
            "The server has all the open streams that TRELLISD_MAX_STREAMS allows. Retry shortly.",
        )
        self.memory = Budget(
            self.limits.max_stream_bytes,
            "Open streams hold all the memory that TRELLISD_MAX_STREAM_BYTES allows. "
            "Retry shortly, or use a shorter lag.",
        )


class Stream:
    """`accepts_key` is given when `start` must bring an API key. Call `release` when done."""

    def __init__(self, host: Host, accepts_key: Callable[[bytes], bool] | None = None) -> None:
        self.close_code: int | None = None  # set by the reply after which the socket closes
        self.session: Session | None = None  # set by `start`
        self._host = host
        self._accepts_key = accepts_key
        self._place = Share(host.places)
        self._admission: Admission | None = None
        self._is_starting = False  # a refusal now closes the socket

    def answer(self, text: bytes | None, now: float) -> bytes | Deferred:
        """The reply to a message; `None` stands for a binary frame. `now` is in seconds."""
        try:
            reply = self._hear(text, now)
        except Exception as error:
            reply = self._refusal(error)
        return reply if type(reply) is Deferred else write_json(reply)

    def finish(self, deferred: Deferred, pause: Pause) -> bytes:
        """The reply that `answer` put off. `pause` is called about once a millisecond."""
        reply: Any = deferred
        try:
            while type(reply) is Deferred:
                pause()
                reply = reply.work(pause)
            if isinstance(reply, messages.Commits) and reply.steps:
                reply.steps = write_in_pieces(reply.steps, pause)  # type: ignore[assignment]
        except Abandoned:
            raise
        except Exception as error:
            reply = self._refusal(error)
        return write_json(reply)

    def release(self) -> None:
        self._place.resize(0)
        if self._admission:
            self._admission.release()
        self.session = self._admission = None

    def _hear(self, text: bytes | None, now: float) -> Reply | Deferred:
        is_new = self.session is None
        if is_new:
            self._check_key(text)
        if text is None:
            raise InvalidRequest("The stream takes JSON in text frames, not binary ones.")
        size, quick = len(text), _QUICK_START_BYTES if is_new else _QUICK_STEPS_BYTES
        if size <= quick and size <= self._host.limits.max_message_bytes:
            return self._act(read_object(text), size, now)
        return Deferred(lambda pause: self._act(self._read_large(text, pause), size, now))

    def _read_large(self, text: bytes, pause: Pause) -> dict[str, Any]:
        def admit(lists: int) -> None:
            self._is_starting = is_new = self.session is None
            check_size(self._host.limits, len(text), is_new and b'"checkpoint"' in text, lists)
            self._is_starting = False

        return read_large(text, admit, pause)

    def _act(self, document: dict[str, Any], size: int, now: float) -> Reply | Deferred:
        session, admission = self.session, self._admission
        self._is_starting = session is None and document.get("type") == "start"
        message = messages.read_message(document)
        if type(message) is messages.PingMessage:
            return messages.PongMessage()
        if session is None or admission is None:
            if type(message) is messages.StartMessage:
                return self._start(message, size, now)
            raise InvalidRequest('Begin with a start message, such as {"type": "start", "lag": 8}.')

        act: Callable[[], messages.Commits]
        if type(message) is messages.StepMessage or type(message) is messages.StepsMessage:
            form, steps, times = session.new_steps(message)
            if len(steps) == 1 and form == admission.routine:
                return self._counted(session.take(form, steps, now, times=times), 1)
            if len(steps):
                return self._take(session, admission, form, steps, times, size, now)
            act = partial(session.take, form, steps, now)
        elif type(message) is messages.FlushMessage:
            act = partial(session.flush, message.through, now)
        elif type(message) is messages.CheckpointMessage:
            act = partial(session.checkpoint, now)
        elif type(message) is messages.EndMessage:
            act = session.finish
        elif type(message) is messages.GetModelMessage:
            model = admission.admit_model()
            if model.nbytes <= _QUICK_START_BYTES:
                return messages.ModelMessage(model.to_dict())
            return Deferred(lambda _: messages.ModelMessage(model.to_dict()))
        else:
            raise InvalidRequest("This stream has started. Open a new socket for another.")
        # Each of these goes over the uncommitted steps, if only for a preview.
        if admission.is_tail_quick(session.decoder):
            return self._counted(act(), 0)
        return Deferred(lambda _: self._counted(act(), 0))

    def _take(
        self,
        session: Session,
        admission: Admission,
        form: Form,
        steps: Any,
        times: Any,
        size: int,
        now: float,
    ) -> Reply | Deferred:
        allowance = admission.admit(session.decoder, form, steps, times, size)

        def work(pause: Pause) -> Reply:
            admission.hold(allowance.memory)
            try:
                pace = Pace(allowance.piece, pause, allowance.max_redone)
                reply = session.take(form, steps, now, pace, times)
                admission.note_taken(form, steps, times, allowance.states)
            finally:
                admission.settle(session.decoder)
            return self._counted(reply, len(steps))

        if allowance.is_quick:
            return work(lambda: None)
        return Deferred(lambda pause: work(admission.timed(pause, allowance.clock)))

    def _counted(self, reply: messages.Commits, taken: int) -> Reply:
        self._host.tally.add(taken, len(reply.state_ids), len(reply.breaks))
        if type(reply) is not messages.CommitMessage:
            self.close_code = 1000
        elif reply.checkpoint and self._admission and self.session:  # routine steps count now
            self._admission.settle(self.session.decoder)
        return reply

    def _check_key(self, text: bytes | None) -> None:
        """Finds the key without parsing the message, which a stranger may have made costly."""
        if self._accepts_key is None:
            return
        with suppress(ValueError):
            at = max((text or b"").find(b'"api_key"'), 0)
            found = _KEY.search(text or b"", at, at + _QUICK_START_BYTES)
            if found and self._accepts_key(from_json(found[1]).encode()):
                return
        self._is_starting = True
        raise Unauthorized("Begin with a start message that holds a valid api_key, which may send.")

    def _start(self, message: messages.StartMessage, size: int, now: float) -> Reply | Deferred:
        host, token, reference = self._host, message.checkpoint, message.model
        if token is None:
            host.limits.check("max_message_bytes", size)
        if message.lag is None:
            raise InvalidRequest("A stream needs a lag: how many steps to wait before each commit.")
        self._place.resize(1)

        def begin(settings: Settings, stored: str | None = None) -> Reply:
            start_bytes = size + _RESUME_FIELD_BYTES if token is None else size - len(token)
            self._admission = Admission(host.limits, host.memory, settings, start_bytes)
            session = Session(settings, token, now)
            self._admission.hold(session.decoder.nbytes)
            self.session, self._is_starting = session, False
            return messages.ReadyMessage(
                session.decoder.next_index, host.limits.of_a_stream(), stored
            )

        def begin_by_name(_: Pause) -> Reply:
            model = self._find_model(reference, token)
            settings = read_settings(message.settings() | {"model": model}, host.find_model)
            return begin(settings, f"{reference.partition('@')[0]}@{model.version}")

        if isinstance(reference, str):
            return Deferred(begin_by_name, needs_database=True)
        settings = read_settings(message.settings(), host.find_model)
        # Building large tables or replaying a checkpoint takes a while.
        if token is None and held_bytes(settings) <= QUICK_BYTES:
            return begin(settings)
        return Deferred(lambda _: begin(settings))

    def _find_model(self, reference: str, token: str | None) -> HMM:
        """A token keeps the version that it was made under, even if the name has moved on."""
        if token is not None and "@" not in reference:
            # If the name never had that version, the token is refused as made under another model.
            with suppress(NotFound):
                return self._host.find_model(f"{reference}@{checkpoint_model_version(token)}")
        return self._host.find_model(reference)

    def _refusal(self, error: Exception) -> Reply:
        if not isinstance(error, TrellisError):
            _logger.error("stream failed", exc_info=error)
            self.close_code = 1011  # the decoder may be in any state, but its checkpoints are sound
            error = Fault()
        elif self._is_starting:
            self.close_code = 1013 if isinstance(error, Busy) else 1008
        self._host.on_error(error.code)
        next_index = self.session.decoder.next_index if self.session else 0
        return messages.ErrorMessage(error.code, error.detail, error.step, next_index)
