"""Letting a process know that it has stopped to compile."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache

_NOTICE = "trellisd is compiling for this machine. That takes some seconds, and is done only once."


@cache
def _tell_terminal() -> None:
    with suppress(AttributeError, OSError, ValueError):  # there may be no stderr, or a closed one
        if sys.stderr.isatty():
            print(_NOTICE, file=sys.stderr, flush=True)


@contextmanager
def _announce() -> Iterator[None]:
    _tell_terminal()
    yield


watcher: Callable[[], AbstractContextManager[object]] = _announce


def watch_compiling(context: Callable[[], AbstractContextManager[object]]) -> None:
    """Compile each kernel inside `context()`, in place of the notice on a terminal."""
    global watcher
    watcher = context
