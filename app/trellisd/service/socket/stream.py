"""The stream protocol as a state machine: one message in, one reply out, and no I/O.

state     message                          reply           next state
new       start                            ready           started
new       start, refused; a missing key    error           closed (1008, or 1013 if busy)
started   step, steps, checkpoint          commit          started
started   end                              done            closed (1000)
any       ping                             pong            the same
any       anything else, or refused        error           the same
"""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from pydantic_core import from_json

from trellisd.errors import Busy, InvalidRequest, NotFound, TrellisError, Unauthorized, shown
from trellisd.hmm import HMM
from trellisd.service.fault import Fault
from trellisd.service.inputs import FindModel, read_settings
from trellisd.service.limits import Budget, Limits, Share
from trellisd.service.sizes import held_bytes
from trellisd.service.socket.feed import QUICK_BYTES, Feed, Slow
from trellisd.service.tally import Tally
from trellisd.trellis import Settings, checkpoint_model_version
from trellisd.wire.codec import read_object, read_request, write_json

_QUICK_STEPS_BYTES = 128 * 1024
_QUICK_START_BYTES = 32 * 1024
_KEY = re.compile(rb'"api_key"\s*:\s*("(?:[^"\\]|\\.){0,1000}")')
_TYPES = ("start", "step", "steps", "checkpoint", "ping", "end")

_logger = logging.getLogger(__name__)


class Needs(Enum):
    """Why a message could not be answered at once."""

    TIME = "time"
    DATABASE = "database"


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
        self.feed: Feed | None = None  # set by `start`
        self._host = host
        self._accepts_key = accepts_key
        self._place = Share(host.places)
        self._memory = Share(host.memory)
        self._settings: Settings | None = None

    def answer(self, text: bytes | None, now: float, quickly: bool = False) -> bytes | Needs:
        """The reply to a message; `None` stands for a binary frame. `now` is in seconds.

        With `quickly`, a message that would block is left untouched, to be given again without.
        """
        try:
            reply = self._answer(text, now, quickly)
        except Slow:
            return Needs.TIME
        except _NeedsDatabase:
            return Needs.DATABASE
        except TrellisError as error:
            reply = self._refusal(error)
        except Exception:
            _logger.exception("stream failed")
            self.close_code = 1011  # the decoder may be in any state, but its checkpoints are sound
            reply = self._refusal(Fault())
        return write_json(reply)

    def release(self) -> None:
        self.feed = None
        self._place.resize(0)
        self._memory.resize(0)
        if self._settings:
            self._host.memory.leave(self._settings)
            self._settings = None

    def _answer(self, text: bytes | None, now: float, quickly: bool) -> dict[str, Any]:
        feed = self.feed
        if feed is None:
            self._check_key(text)
        if text is None:
            raise InvalidRequest("The stream takes JSON in text frames, not binary ones.")
        if quickly and len(text) > (_QUICK_STEPS_BYTES if feed else _QUICK_START_BYTES):
            raise Slow
        if len(text) > self._host.limits.max_message_bytes:
            self.close_code = None if feed else 1008
            self._host.limits.check("max_message_bytes", len(text))
        message = read_object(text) if quickly else read_request(text)
        kind = message.pop("type", None)
        if feed is not None and (kind == "step" or kind == "steps"):
            return feed.take(kind == "step", message, now, quickly)
        return self._answer_other(kind, message, now, quickly)

    def _answer_other(
        self, kind: Any, message: dict[str, Any], now: float, quickly: bool
    ) -> dict[str, Any]:
        if kind not in _TYPES:
            raise InvalidRequest(f"type is {shown(kind)}. Use one of {', '.join(_TYPES)}.")
        if kind == "start":
            if self.feed:
                raise InvalidRequest("This stream has started. Open a new socket for another.")
            try:
                return self._start(message, now, quickly)
            except TrellisError as error:
                self.close_code = 1013 if isinstance(error, Busy) else 1008
                raise
        if kind != "ping" and self.feed is None:
            raise InvalidRequest('Begin with a start message, such as {"type": "start", "lag": 8}.')
        if message:
            raise InvalidRequest(f"'{kind}' takes no field {shown(next(iter(message)))}.")
        if kind == "ping" or self.feed is None:
            return {"type": "pong"}
        if kind == "checkpoint":
            return self.feed.checkpoint(now, quickly)
        reply = self.feed.finish(quickly)
        self.close_code = 1000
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
        self.close_code = 1008
        raise Unauthorized("Begin with a start message that holds a valid api_key.")

    def _start(self, message: dict[str, Any], now: float, quickly: bool) -> dict[str, Any]:
        message.pop("api_key", None)
        token = message.pop("checkpoint", None)
        if not isinstance(token, str | None):
            raise InvalidRequest(f"checkpoint must be a checkpoint's token, not {shown(token)}.")
        if message.get("lag") is None:
            raise InvalidRequest("A stream needs a lag: how many steps to wait before each commit.")
        self._place.resize(1)
        ready: dict[str, Any] = {"limits": self._host.limits.of_a_stream()}
        if isinstance(reference := message.get("model"), str):
            if quickly:
                raise _NeedsDatabase
            message["model"] = model = self._find_model(reference, token)
            ready["model"] = f"{reference.partition('@')[0]}@{model.version}"
        settings = read_settings(message, self._host.find_model)
        # Building large tables or replaying a checkpoint takes a while.
        if quickly and (token is not None or held_bytes(settings) > QUICK_BYTES):
            raise Slow
        self._host.limits.check("max_stream_bytes", held_bytes(settings))
        self._host.memory.join(settings, held_bytes(settings))
        self._settings = settings
        self.feed = Feed(settings, token, self._host.limits, self._memory, self._host.tally, now)
        return {"type": "ready", "next_index": self.feed.next_index, **ready}

    def _find_model(self, reference: str, token: str | None) -> HMM:
        """A token keeps the version that it was made under, even if the name has moved on."""
        if token is not None and "@" not in reference:
            # If the name never had that version, the token is refused as made under another model.
            with suppress(NotFound):
                return self._host.find_model(f"{reference}@{checkpoint_model_version(token)}")
        return self._host.find_model(reference)

    def _refusal(self, error: TrellisError) -> dict[str, Any]:
        self._host.on_error(error.code)
        step = {} if error.step is None else {"step": error.step}
        next_index = self.feed.next_index if self.feed else 0
        reply = {"type": "error", "code": error.code, "detail": error.detail}
        return reply | step | {"next_index": next_index}


class _NeedsDatabase(Exception):
    pass
