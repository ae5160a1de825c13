"""Timing, and the rows that suites report."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_TURN_SECONDS = 0.02  # short, as a shared machine changes its speed several times a second


@dataclass(frozen=True)
class Row:
    work: str
    ours: str  # with its unit
    beside: str = ""  # what it is compared with, and that figure
    ratio: float | None = None
    target: float | None = None
    at_most: bool = False  # the target is a ceiling, not a floor

    @property
    def missed(self) -> bool:
        if self.target is None or self.ratio is None:
            return False
        return self.ratio > self.target if self.at_most else self.ratio < self.target


@contextmanager
def one_core() -> Iterator[None]:
    """Hold every thread of this process to one core, where the system allows it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return

    def allow(cores: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores)

    cores = os.sched_getaffinity(0)
    allow({min(cores)})
    try:
        yield
    finally:
        allow(cores)


def best_times(*calls: Callable[[], object], seconds: float = 1) -> list[float]:
    """The best time of each call after a warm-up. Calls take turns, so noise hits them alike."""
    best = [float("inf")] * len(calls)
    for call in calls:
        call()
    turns, until = 0, time.perf_counter() + seconds
    while turns < 2 or time.perf_counter() < until:
        turns += 1
        for i, call in enumerate(calls):
            finished, deadline = 0.0, time.perf_counter() + _TURN_SECONDS
            while finished < deadline:
                started = time.perf_counter()
                call()
                finished = time.perf_counter()
                best[i] = min(best[i], finished - started)
    return best


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def race(
    work: str,
    ours: Callable[[], object],
    peers: dict[str, Callable[[], object]],
    target: float | None = None,
    per: int = 1,
) -> Row:
    """Time `ours` beside the fastest of `peers` on one core. Times are divided by `per`."""
    with one_core():
        mine, *theirs = best_times(ours, *peers.values())
    fastest, name = min(zip(theirs, peers, strict=True))
    beside = f"{name}, {duration(fastest / per)}"
    return Row(work, duration(mine / per), beside, fastest / mine, target)
