"""Work of several calls, with no I/O, so that the blocking and the asyncio client share it.

A plan is a generator. It yields a `Call`, and is given its result or has its error raised there.
It yields a number to sleep for that many seconds, and a list to hand those items to the caller.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from trellisd.client.backoff import Backoff
from trellisd.client.calls import Call
from trellisd.client.problems import ServerFault, Unreachable
from trellisd.errors import Busy, TrellisError

type Plan[Result] = Generator[Call[Any] | float, Any, Result]
type Listing[Item] = Generator[Call[Any] | float | list[Item], Any]

PASSING = (Unreachable, Busy, ServerFault)  # what trying again may mend


class Run[Result]:
    """A plan under way. Whoever iterates over its steps sets `answer` after each call."""

    result: Result

    def __init__(self, work: Call[Result] | Generator[Any, Any, Result]) -> None:
        self._plan = _once(work) if isinstance(work, Call) else work
        self.answer: Any = None

    def __iter__(self) -> Iterator[Call[Any] | float | list[Any]]:
        try:
            while True:
                answer, self.answer = self.answer, None
                failed = isinstance(answer, TrellisError)
                yield self._plan.throw(answer) if failed else self._plan.send(answer)
        except StopIteration as end:
            self.result = end.value

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except TrellisError as error:
            self.answer = error


def _once[Result](call: Call[Result]) -> Plan[Result]:
    result: Result = yield call
    return result


def until_answered[Result](call: Call[Result], retry_seconds: float) -> Plan[Result]:
    backoff = Backoff(retry_seconds)
    while True:
        try:
            return (yield from _once(call))
        except PASSING as error:
            yield backoff.delay_after(error)
