"""What leads into each step: its gap and covariates, and whether the sequence begins anew there."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix
from trellisd.data.times import Times, parse_times, read_times
from trellisd.errors import InvalidRequest
from trellisd.trellis.cost import Cost
from trellisd.trellis.kernels.moves import ANEW
from trellisd.trellis.model import Model
from trellisd.trellis.settings import Settings

ONE_TABLE = np.empty(0, np.int32)  # as `into`: the same moves lead into every step
_WORTH_SHARING = 64  # steps, from which it pays to look for equal gaps
_LONGEST_TEXT = 100  # characters of a time that a stream holds until its commit


@dataclass(slots=True, eq=False)
class Timeline:
    """For the steps of one call."""

    times: Times | None
    covariates: Matrix | None
    anew: list[int]  # the steps that follow a gap over `max_gap`
    into: Ints  # as in `Moves`
    costs: Cube | None  # the tables that `into` counts, if the model's moves vary


def read_timeline(
    settings: Settings,
    steps: int,
    times: Any,
    covariates: Matrix | None,
    first_step: int = 0,
    trail: Trail | None = None,
) -> Timeline:
    """`trail` tells of any steps before these."""
    model, max_gap, after = settings.model, settings.max_gap, None
    if times is not None:
        times = times if type(times) is Times else parse_times(times, first_step=first_step)
        if trail and trail.dated == times.converted:  # otherwise the trail will refuse them
            after = trail.last_time
        times = read_times(times, steps, first_step=first_step, after=after)
    elif max_gap is not None:
        raise InvalidRequest("max_gap needs times. Give one for each step, or leave max_gap out.")
    if model:
        model.check_times(times)
    gaps = times.gaps(after) if settings.by_step and times is not None else None
    return lay_timeline(settings, steps, gaps, covariates, times)


def lay_timeline(
    settings: Settings,
    steps: int,
    gaps: Floats | None,
    covariates: Matrix | None,
    times: Times | None = None,
) -> Timeline:
    """From the gap before each step."""
    model, max_gap = settings.model, settings.max_gap
    anew = [] if gaps is None or max_gap is None else (gaps > max_gap).nonzero()[0].tolist()
    if model and model.varying:
        into, costs = _tabulate(model, steps, gaps if model.timed else None, covariates)
    else:
        into, costs = np.zeros(steps, np.int32) if anew else ONE_TABLE, None
    if anew:
        into[anew] = ANEW
    return Timeline(times, covariates, anew, into, costs)


def _tabulate(
    model: Model, steps: int, gaps: Floats | None, covariates: Matrix | None
) -> tuple[Ints, Cube]:
    """Each step's table, and the tables. Clocks tick, so many steps can often share one."""
    if model.covariates and covariates is None:
        raise InvalidRequest("Only readings can carry this model's covariates. Send observations.")
    if gaps is not None and covariates is None and steps >= _WORTH_SHARING:
        ordered = np.sort(gaps)
        distinct = np.append(ordered[:-1][ordered[1:] > ordered[:-1]], ordered[-1])
        if 2 * len(distinct) <= steps:
            return distinct.searchsorted(gaps).astype(np.int32), model.step_costs(distinct)
    return np.arange(steps, dtype=np.int32), model.step_costs(gaps, covariates)


def timeline_cost(settings: Settings, steps: int, held: int = 0) -> Cost:
    """Of reading times, and of working out each step's table."""
    work, memory, model = 30_000.0 + 600 * steps, 150 * steps + 200 * held, settings.model
    if not (model and model.varying):
        return Cost(work, memory)
    window = 0 if settings.lag is None else 2 * held + steps + 6
    memory += 8 * len(model.states) ** 2 * ((1 + settings.surprise) * steps + window)
    memory += 40 * len(model.covariates) * (steps + held)
    preparing = 3 if steps and model.timed else 0  # steps' worth, for the squarings that they share
    return Cost(work + (steps + preparing) * model.step_work, memory, steps * model.far_work)


class Trail:
    """The times and covariates of a stream's last committed step, and of those that wait."""

    def __init__(self) -> None:
        self.dated: bool | None = None  # whether times are dates or numbers; None with no times
        self._times: deque[float] = deque()
        self._covariates: deque[list[float]] = deque()
        self._given: deque[Any] = deque()  # the waiting steps' times, to echo

    @property
    def nbytes(self) -> int:
        rows = self._covariates
        return 200 * len(self._times) + (len(rows) * (64 + 32 * len(rows[0])) if rows else 0)

    @property
    def last_time(self) -> float | None:
        return self._times[-1] if self._times else None

    @property
    def last_covariates(self) -> Floats | None:
        return np.array(self._covariates[-1]) if self._covariates else None

    def check(self, times: Times | None, first_step: int) -> list[Any]:
        """Refuse times that are unlike the earlier ones. Gives them as they were given."""
        kinds = {None: "no times", False: "numbers as times", True: "dates as times"}
        if first_step and (dated := None if times is None else times.converted) != self.dated:
            raise InvalidRequest(
                f"This stream began with {kinds[self.dated]}, but step {first_step} comes with "
                f"{kinds[dated]}. Keep to one way.",
                first_step,
            )
        given = [] if times is None else times.tolist()
        if times is not None and times.converted:
            for t, time in enumerate(given, first_step):
                if type(time) is str and len(time) > _LONGEST_TEXT:
                    raise InvalidRequest(
                        f"The time at step {t} has over {_LONGEST_TEXT} characters. Shorten it.", t
                    )
        return given

    def add(self, timeline: Timeline, given: list[Any], uncommitted: int) -> None:
        kept = slice(-uncommitted - 1, None)
        if timeline.times is not None:
            self.dated = timeline.times.converted
            self._times += timeline.times.values[kept].tolist()
            self._given += given
        if timeline.covariates is not None:
            self._covariates += timeline.covariates[kept].tolist()
        for held in self._times, self._covariates:
            while len(held) > uncommitted + 1:
                held.popleft()

    def commit(self, steps: int) -> list[Any]:
        """The times of the next steps to be committed, if the stream has times."""
        given = self._given
        return [given.popleft() for _ in range(steps)] if given else []

    def before(self, uncommitted: int) -> list[float]:
        """The time and the covariates of the last committed step, as far as it has them."""
        times = [self._times[-uncommitted - 1]] if self._times else []
        return times + (self._covariates[-uncommitted - 1] if self._covariates else [])

    def restore(self, settings: Settings, numbers: Floats, dated: bool) -> bool:
        """Start from what `before` gave. False if it cannot have given this."""
        model = settings.model
        times = len(numbers) - (len(model.covariates) if model else 0)
        needed = settings.max_gap is not None or (model is not None and model.timed)
        if not (needed <= times <= 1 and (np.abs(numbers) < 1e300).all()):
            return False
        if times:
            self.dated = dated
            self._times.append(numbers.item(0))
        if len(numbers) > times:
            self._covariates.append(numbers[times:].tolist())
        return True
