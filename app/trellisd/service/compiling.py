"""A worker's note of its compiling, for the log, and so that no stream is charged for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from time import thread_time

from trellisd.service.logs import log

_seconds = ContextVar("seconds that this thread has compiled for", default=0.0)


@cache
def _log_once() -> None:
    log("compiling, as on a first start")


@contextmanager
def note_compiling() -> Iterator[None]:
    _log_once()
    began = thread_time()
    try:
        yield
    finally:
        _seconds.set(_seconds.get() + thread_time() - began)


def working_time() -> float:
    """This thread's CPU time, less what it spent on compiling."""
    return thread_time() - _seconds.get()
