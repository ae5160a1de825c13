"""Whether a stream may start and a message be taken, and what they hold of the shared budgets."""

from typing import Any, NamedTuple

from trellisd.errors import InvalidRequest, TooLarge
from trellisd.hmm import HMM
from trellisd.service.admission.limits import QUICK_BYTES, QUICK_WORK, Budget, Limits, Share
from trellisd.service.admission.sizes import held_bytes, state_bytes
from trellisd.service.compiling import working_time
from trellisd.trellis import Estimate, FixedLagDecoder, Form, Settings, estimate, table_bytes
from trellisd.trellis.checkpoint import listing_bytes, token_length
from trellisd.wire.pieces import Pause

_RECORD_BYTES = 400
_BYTES_A_LIST = 8  # the shortest edge of a graph, `[0,1,2],`, which is the densest valid input


class Allowance(NamedTuple):
    """How an admitted message is to be taken."""

    states: int
    memory: int
    is_quick: bool
    piece: int  # steps that take about as long as a quick message does
    max_redone: int
    clock: str  # the limit that its real CPU time is held to


def check_size(limits: Limits, size: int, may_resume: bool, lists: int) -> None:
    """Before a message of `size` bytes is parsed. `lists` counts its objects too."""
    if not (may_resume and size <= limits.max_resume_bytes):
        limits.check("max_message_bytes", size)
    # Each is slow to make and to free, and the garbage collector goes over all of them at once.
    most = limits.max_message_steps + limits.max_message_bytes // _BYTES_A_LIST
    if lists > most:
        raise TooLarge(
            f"The message holds {lists:,} lists and objects, over the limit of {most:,}. Send "
            "fewer steps at a time, pack them, or raise TRELLISD_MAX_MESSAGE_BYTES."
        )


def check_window(limits: Limits, settings: Settings, states: int) -> None:
    limits.check("max_states", states)
    varying = settings.model and settings.model.varying  # each step then keeps its own moves
    limits.check("max_window_cells", (settings.lag or 0) * (states**2 if varying else states))


class Admission:
    """One stream's account. `start_bytes` is the size of a resuming `start`, less its token."""

    def __init__(
        self, limits: Limits, budget: Budget, settings: Settings, start_bytes: int
    ) -> None:
        self.routine: Form | None = None  # single steps of this form need no more checks
        self._limits, self._budget, self._settings = limits, budget, settings
        self._start_bytes = start_bytes
        self._memory = Share(budget)
        self._width = 0  # of the widest step so far
        self._shared_bytes = held_bytes(settings)
        self._check_states(len(settings.state_set.ids) if settings.state_set else 1)
        self._check_memory(estimate(settings, [None], "scores", width=1).memory)
        budget.join(settings, self._shared_bytes)

    def release(self) -> None:
        self._memory.resize(0)
        self._budget.leave(self._settings)

    def hold(self, memory: int) -> None:
        """Raises `Busy` if other streams have left no room for this much."""
        self._memory.resize(max(memory, self._memory.held))

    def settle(self, decoder: FixedLagDecoder) -> None:
        """Hold what the decoder has kept, now that a message is done with."""
        self._memory.resize(decoder.nbytes + self._own_tables(self._width), force=True)

    def admit(
        self, decoder: FixedLagDecoder, form: Form, steps: Any, times: Any, size: int
    ) -> Allowance:
        """Check the new steps of a message of `size` bytes."""
        limits, settings = self._limits, self._settings
        limits.check("max_message_steps", len(steps))
        cost = decoder.estimate(steps, form, times)
        self._check_states(cost.states)
        if form == "steps":
            self._check_listings(steps, cost.states, size)
        limits.check("max_message_seconds", (cost.work - cost.saving) / 1e9)
        may_overrun = cost.work / 1e9 > limits.max_message_seconds
        clock = "max_message_seconds" if may_overrun else "max_work_seconds"
        text = self._text_bytes(len(steps))
        piece = max(int(len(steps) * QUICK_WORK / (cost.work + text)), 1)
        if settings.preview:  # each piece makes one
            piece = max(piece, settings.lag or 0)
        is_quick = _is_quick(cost, text)
        spare = 0 if is_quick or len(steps) <= piece else decoder.nbytes  # to undo pieces with
        memory = cost.memory + text + spare + self._own_tables(cost.states)
        # Refusing `end` would lose the tail, so room for its reply is part of taking steps in.
        self._check_memory(max(memory, decoder.nbytes) + self._tail_bytes(decoder))
        # A kernel cannot be stopped, so the decoder counts the work that the estimate omits.
        max_redone = int(min(limits.max_work_seconds * 1e9 / cost.step_work, 1e18))
        piece = len(steps) if is_quick else piece
        return Allowance(cost.states, memory, is_quick, piece, max_redone, clock)

    def timed(self, pause: Pause, clock: str) -> Pause:
        """`max_redone` bounds the work of each piece of a message, and this bounds their sum."""
        began = working_time()

        def checked() -> None:
            self._limits.check(clock, working_time() - began)
            pause()

        return checked

    def admit_model(self) -> HMM:
        """The stream's model, if a client could send it back."""
        model = self._settings.model
        if not isinstance(model, HMM):
            raise InvalidRequest("This stream has no model.")
        self._limits.check(
            "max_resume_bytes", self._resume_bytes(self._width) + model.nbytes * 3 // 2
        )
        return model

    def note_taken(self, form: Form, steps: Any, times: Any, states: int) -> None:
        """Over fixed states, no step costs more than one does with the window full."""
        self._width = max(self._width, states)
        if len(steps) == 1 and form != "steps":
            settings, lag = self._settings, self._settings.lag or 0
            full = estimate(settings, steps, form, times, held=lag, width=states)
            if _is_quick(full, self._text_bytes(1)) and full.memory <= QUICK_BYTES:
                self.routine = form

    def is_tail_quick(self, decoder: FixedLagDecoder) -> bool:
        """Whether the uncommitted steps can be previewed or committed on the event loop."""
        work = decoder.estimate([], "scores").worst_work + 2 * self._tail_bytes(decoder)
        return work <= QUICK_WORK

    def _check_states(self, states: int) -> None:
        check_window(self._limits, self._settings, states)
        self._limits.check("max_resume_bytes", self._resume_bytes(states))

    def _resume_bytes(self, states: int, listing: int = 0) -> int:
        return self._start_bytes + token_length(self._settings, states, listing)

    def _check_listings(self, steps: list[Any], states: int, size: int) -> None:
        """A token lists a step's candidates. Nearly always, the message's size bounds them."""
        most = listing_bytes(self._settings, states, size, size // 2)
        if self._resume_bytes(states, most) <= self._limits.max_resume_bytes:
            return
        for step in (step for step in steps if type(step) is list):
            candidates = [each for each in step if type(each) is dict]
            ids = sum(len(str(each.get("id")).encode()) for each in candidates)
            values = [each["value"] for each in candidates if "value" in each]
            numbers = sum(len(value) if type(value) is list else 1 for value in values)
            listing = listing_bytes(self._settings, len(step), ids, numbers)
            self._limits.check("max_resume_bytes", self._resume_bytes(len(step), listing))

    def _check_memory(self, own: int) -> None:
        """What would not fit even on an empty server is too large, and not worth a retry."""
        self._limits.check("max_stream_bytes", self._shared_bytes + own)

    def _own_tables(self, width: int) -> int:
        """Tables for the states that the settings name are shared, and counted once."""
        return 0 if self._settings.state_set else table_bytes(self._settings, width)

    def _text_bytes(self, steps: int) -> int:
        settings = self._settings
        whole_window = settings.preview or settings.max_gap is not None
        return (steps + (settings.lag or 0) * whole_window) * state_bytes(settings)

    def _tail_bytes(self, decoder: FixedLagDecoder) -> int:
        waiting = decoder.next_index - decoder.first_index
        return waiting * (state_bytes(self._settings) + _RECORD_BYTES * self._settings.explain)


def _is_quick(cost: Estimate, text: int) -> bool:
    return cost.work + text <= QUICK_WORK and cost.worst_work <= 5 * QUICK_WORK
