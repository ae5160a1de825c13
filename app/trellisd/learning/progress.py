"""Telling the caller how far a fit has come, and stopping when the caller says so."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from trellisd.cores import map_on_cores
from trellisd.errors import InvalidRequest, shown

_INTERVAL = 0.1  # seconds between reports
_STAGE = 0.25  # how many are to come is not known, so each counts as this much of what is left
_TURN = 1.0  # seconds that workers run before the calling thread can see Ctrl-C
_WORTH_THREADS = 3e6  # nanoseconds
BATCH_WORK = 2e7  # nanoseconds in one call of a kernel, which nothing can interrupt


@dataclass(frozen=True)
class Progress:
    """`done` of at most `total` iterations or sweeps of this `stage`, for a model of `states`.

    `overall` is a rough share of the whole fit. It never falls.
    """

    stage: str
    done: int
    total: int
    states: int
    overall: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Monitor:
    """Calls the callback from one thread at a time. Once it has raised, every worker raises."""

    def __init__(self, callback: Callable[[Progress], object] | None) -> None:
        if callback is not None and not callable(callback):
            raise InvalidRequest(f"progress is {shown(callback)}. Use a function.")
        self._callback = callback
        self._lock = threading.Lock()
        self._error: BaseException | None = None
        self._stage, self._done, self._total, self._states = "", 0, 0, 0
        self._due = 0.0
        self._left = 1 / (1 - _STAGE)  # of the whole, when this stage began

    def begin(self, stage: str, total: int, states: int) -> None:
        if stage != self._stage:
            self._due = 0.0
        self._stage, self._done, self._total, self._states = stage, 0, total, states
        self._left *= 1 - _STAGE
        self.advance(0)

    def advance(self, count: int) -> None:
        if self._callback is None:
            return
        with self._lock:
            if self._error:
                raise self._error
            self._done = min(self._done + count, self._total)
            if time.monotonic() >= self._due:
                overall = 1 - self._left * (1 - _STAGE * self._done / max(self._total, 1))
                now = Progress(
                    self._stage, self._done, self._total, self._states, round(overall, 3)
                )
                try:
                    self._callback(now)
                except BaseException as error:
                    self._error = error
                    raise
                self._due = time.monotonic() + _INTERVAL


def map_jobs[Job, Result](
    do: Callable[[Job], Result], jobs: Sequence[Job], work: float
) -> list[Result]:
    """`map`, on all cores if `work`, the nanoseconds of all jobs, is enough to gain from that."""
    return map_on_cores(do, jobs) if work > _WORTH_THREADS else [do(job) for job in jobs]


def finish_jobs[Job](step: Callable[[Job], bool], jobs: Sequence[Job], work: float) -> None:
    """Call `step` on each job until it answers that the job is done."""

    def take_turn(job: Job) -> bool:
        while time.monotonic() < deadline:
            if step(job):
                return True
        return False

    while jobs:
        deadline = time.monotonic() + _TURN
        done = map_jobs(take_turn, jobs, work)
        jobs = [job for job, finished in zip(jobs, done, strict=True) if not finished]
