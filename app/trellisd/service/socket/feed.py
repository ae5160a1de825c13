"""A started stream: its decoder, with repeats, limits and the cadence of checkpoints."""

import random
from typing import Any

from trellisd.errors import InvalidRequest, OutOfOrder, shown
from trellisd.service.inputs import FORMS, take_steps
from trellisd.service.limits import Limits, Share
from trellisd.service.sizes import held_bytes, state_bytes
from trellisd.service.tally import Tally
from trellisd.trellis import (
    Commits,
    Estimate,
    FixedLagDecoder,
    Form,
    Settings,
    estimate,
    table_bytes,
)
from trellisd.wire.codec import PIECE, write_in_pieces

QUICK_WORK = 1e6  # nanoseconds that one message or call may hold the event loop
QUICK_BYTES = 256 * 1024  # memory that can be filled in that time

_RECORD_BYTES = 400
_CHECKPOINT_STEPS = 1000
# At most 5, so that no gap passes 10 s whatever the pace of the steps. Each wait is drawn afresh,
# or streams that connected together would all checkpoint together.
_CHECKPOINT_SECONDS = 3, 5
_ONE_STEP: dict[str, Form] = {
    "candidates": "steps",
    "scores": "scores",
    "observation": "observations",
}


class Slow(Exception):
    """The message would hold the event loop too long. Nothing has changed."""


class Feed:
    def __init__(
        self,
        settings: Settings,
        token: str | None,
        limits: Limits,
        memory: Share,
        tally: Tally,
        now: float,
    ) -> None:
        self._settings = settings
        self._lag = settings.lag or 0
        self._limits = limits
        self._memory = memory
        self._tally = tally
        self._width = 0  # of the widest step so far
        self._routine: Form | None = None  # single steps of this form need no more checks
        self._check_states(len(settings.state_set.ids) if settings.state_set else 1)
        self._shared_bytes = held_bytes(settings)
        self._check_memory(estimate(settings, [None], "scores", width=1).memory)
        self._decoder = FixedLagDecoder.from_settings(settings, token)
        memory.resize(self._decoder.nbytes)
        self._checkpoint_index = self.next_index
        self._checkpoint_due = now + random.uniform(*_CHECKPOINT_SECONDS)

    @property
    def next_index(self) -> int:
        return self._decoder.next_index

    def take(self, one: bool, message: dict[str, Any], now: float, quickly: bool) -> dict[str, Any]:
        """Answer a `step` message (`one`) or a `steps` message."""
        before = self._decoder.next_index
        index = message.pop("index", None)
        form, steps = _one_step(message) if one else _many_steps(message)
        if index is not None and (type(index) is not int or index != before):
            steps = steps[self._repeats(index) :]
        count = len(steps)
        if count == 1 and form == self._routine:
            commits = self._decoder.extend(steps, form)
        elif count:
            commits = self._take_checked(steps, form, quickly)
        else:
            commits = self._take_nothing(quickly)
        reply = self._reply("commit", commits, count)
        # Due if one more message like this one would pass the promised gap.
        due = before + 2 * count - self._checkpoint_index > _CHECKPOINT_STEPS
        if count and (due or now >= self._checkpoint_due):
            self._add_checkpoint(reply, now)
        return reply

    def checkpoint(self, now: float, quickly: bool) -> dict[str, Any]:
        reply = self._reply("commit", self._take_nothing(quickly), 0)
        self._add_checkpoint(reply, now)
        return reply

    def finish(self, quickly: bool) -> dict[str, Any]:
        self._check_tail(quickly)
        reply = self._reply("done", self._decoder.finish(), 0)
        return reply | {"total_score": self._decoder.total_score}

    def _repeats(self, index: Any) -> int:
        if type(index) is not int or index < 0:
            raise InvalidRequest(f"index is {shown(index)}. Use a whole number, 0 or more.")
        if index > self.next_index:
            raise OutOfOrder(
                f"index is {shown(index)}, but the stream has taken in {self.next_index} steps. "
                f"Send from step {self.next_index} on."
            )
        return self.next_index - index

    def _take_nothing(self, quickly: bool) -> Commits:
        self._check_tail(quickly)  # which a preview covers
        return self._decoder.extend([])

    def _check_tail(self, quickly: bool) -> None:
        work = self._decoder.estimate([], "scores").worst_work + 2 * self._tail_bytes()
        if quickly and work > QUICK_WORK:
            raise Slow

    def _take_checked(self, steps: Any, form: Form, quickly: bool) -> Commits:
        limits, decoder, settings = self._limits, self._decoder, self._settings
        limits.check("max_message_steps", len(steps))
        cost = decoder.estimate(steps, form)
        self._check_states(cost.states)
        text = (len(steps) + self._lag * settings.preview) * state_bytes(settings)
        memory = cost.memory + text + self._own_tables(cost.states)
        limits.check("max_message_seconds", cost.work / 1e9)
        # Refusing `end` would lose the tail, so room for its reply is part of taking steps in.
        self._check_memory(max(memory, decoder.nbytes) + self._tail_bytes())
        if quickly and not _is_quick(cost, text):
            raise Slow
        self._memory.resize(max(memory, self._memory.held))
        try:
            # A thread cannot be stopped, so the decoder counts the work that the estimate omits.
            allowance = min(limits.max_work_seconds * 1e9 / cost.step_work, 1e18)
            commits = decoder.extend(steps, form, int(allowance))
            self._width = max(self._width, cost.states)
        finally:
            self._count_memory()
        if len(steps) == 1 and form != "steps":
            # Over fixed states, no step costs more than one does with the window full.
            full = estimate(settings, steps, form, held=self._lag, width=cost.states)
            if _is_quick(full, text) and full.memory <= QUICK_BYTES:
                self._routine = form
        return commits

    def _check_states(self, states: int) -> None:
        self._limits.check("max_states", states)
        self._limits.check("max_window_cells", self._lag * states)

    def _check_memory(self, own: int) -> None:
        """What would not fit even on an empty server is too large, and not worth a retry."""
        self._limits.check("max_stream_bytes", self._shared_bytes + own)

    def _own_tables(self, width: int) -> int:
        """Tables for the states that the settings name are shared, and counted elsewhere."""
        return 0 if self._settings.state_set else table_bytes(self._settings, width)

    def _tail_bytes(self) -> int:
        waiting = self._decoder.next_index - self._decoder.first_index
        return waiting * (state_bytes(self._settings) + _RECORD_BYTES * self._settings.explain)

    def _count_memory(self) -> None:
        self._memory.resize(self._decoder.nbytes + self._own_tables(self._width), force=True)

    def _reply(self, kind: str, commits: Commits, taken: int) -> dict[str, Any]:
        reply = {"type": kind, **commits.to_dict()}
        self._tally.add(taken, len(reply["state_ids"]), len(reply["breaks"]))
        if commits.steps and len(commits.steps) > PIECE:
            reply["steps"] = write_in_pieces(commits.steps)
        return reply

    def _add_checkpoint(self, reply: dict[str, Any], now: float) -> None:
        next_index, token = self._decoder.checkpoint()
        reply["checkpoint"] = {"next_index": next_index, "token": token}
        self._checkpoint_index = self.next_index
        self._checkpoint_due = now + random.uniform(*_CHECKPOINT_SECONDS)
        self._count_memory()


def _is_quick(cost: Estimate, text: int) -> bool:
    return cost.work + text <= QUICK_WORK and cost.worst_work <= 5 * QUICK_WORK


def _one_step(message: dict[str, Any]) -> tuple[Form, Any]:
    if len(message) == 1:
        ((name, step),) = message.items()
        if name in _ONE_STEP:
            return _ONE_STEP[name], [step]
    raise InvalidRequest(
        "A step message takes index and exactly one of candidates, scores and observation. "
        f"It has {shown(list(message))}."
    )


def _many_steps(message: dict[str, Any]) -> tuple[Form, Any]:
    if unknown := message.keys() - FORMS:
        raise InvalidRequest(
            f"A steps message has no field {shown(min(unknown))}. It takes index and one of "
            "steps, scores and observations."
        )
    return take_steps(message, "A steps message")
