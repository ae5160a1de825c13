"""Inside a job process: take an order and a body, answer, and wait for the next.

The server sends a frame with an `Order`, and then the raw body. It gets frames of progress (dicts),
of whether it is compiling (bools), the reply in pieces (bytes), and last a `Tally` or an error.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import socket
from time import monotonic
from typing import Any, NamedTuple, NoReturn

from trellisd import cores
from trellisd.compiled import watch_compiling
from trellisd.errors import TooLarge, TrellisError
from trellisd.service.children import frame, read_exactly, read_frame
from trellisd.service.config import Config
from trellisd.service.http.call import CallContext
from trellisd.service.http.routes import CALLS
from trellisd.service.logs import logger
from trellisd.service.tally import Tally
from trellisd.wire.codec import write_json

_PIECE_BYTES = 256 * 1024
_REPORT_SECONDS = 0.1


class Order(NamedTuple):
    call: str
    name: str  # from the path, where it has one
    size: int


def answer_orders(channel: socket, config: Config) -> NoReturn:
    """Until the channel closes."""
    # Streams come first, for the CPU and for memory.
    os.nice(10)
    cores.share_quota(reserved=config.workers, among=config.workers * config.max_jobs)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    gc.disable()  # a large document would set off many collections that find nothing
    reporter = _Reporter(channel)
    watch_compiling(reporter.compiling)
    context = CallContext(config, reporter)
    while True:
        channel.sendall(frame(_answer(read_frame(channel), context, channel)))
        gc.collect()


def _answer(order: Order, context: CallContext, channel: socket) -> Tally | Exception:
    body = read_exactly(channel, order.size)
    context.tally = Tally()
    try:
        call = CALLS[order.call]
        document = call.read(order.name, body, context.limits.hold_request)
        reply = write_json(call.admit(document, context).run())
        for start in range(0, len(reply), _PIECE_BYTES):
            channel.sendall(frame(reply[start : start + _PIECE_BYTES]))
    except TrellisError as error:
        return error
    except MemoryError:
        return TooLarge("The call needs more memory than the server has. Send less at a time.")
    except ConnectionError:
        raise
    except Exception:
        logger.exception("job failed")
        return RuntimeError(f"A {order.call} job failed.")
    return context.tally


class _Reporter:
    """Sends progress from any thread."""

    def __init__(self, channel: socket) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        self._next = 0.0

    def __call__(self, progress: dict[str, Any]) -> None:
        with self._lock:
            if monotonic() >= self._next or progress["done"] == progress["total"]:
                self._next = monotonic() + _REPORT_SECONDS
                self._channel.sendall(frame(progress))

    @contextmanager
    def compiling(self) -> Iterator[None]:
        self._send(True)
        try:
            yield
        finally:
            self._send(False)

    def _send(self, compiling: bool) -> None:
        with self._lock:
            self._channel.sendall(frame(compiling))
