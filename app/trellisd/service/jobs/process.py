"""Inside a job process: take an order and a body, answer, and wait for the next.

Both ways, a frame is a length and a pickle. The server sends an `Order` and then the raw body.
It gets progress (dicts), the reply in pieces (bytes), and last a `Tally` or a `TrellisError`.
"""

import gc
import os
import pickle
import struct
import threading
from contextlib import suppress
from socket import socket
from time import monotonic
from typing import Any, NamedTuple

from trellisd.errors import TooLarge, TrellisError
from trellisd.service.config import Config
from trellisd.service.http.context import Context
from trellisd.service.http.routes import CALLS
from trellisd.service.logs import configure_logs, logger
from trellisd.service.tally import Tally
from trellisd.wire.codec import write_json

HEADER = struct.Struct("!I")
_PIECE_BYTES = 256 * 1024
_REPORT_SECONDS = 0.1


class Order(NamedTuple):
    call: str
    name: str  # from the path, where it has one
    size: int


def frame(content: object) -> bytes:
    data = pickle.dumps(content)
    return HEADER.pack(len(data)) + data


def work(channel: socket, config: Config) -> None:
    os.nice(10)  # streams come first
    configure_logs(config.log_level)
    gc.disable()  # a large document would set off many collections that find nothing
    context = Context(config, _Reporter(channel))
    with suppress(ConnectionError), channel.makefile("rb") as orders:
        while header := orders.read(HEADER.size):
            order = pickle.loads(orders.read(*HEADER.unpack(header)))
            _serve(order, orders.read(order.size), context, channel)
            gc.collect()


def _serve(order: Order, body: bytes, context: Context, channel: socket) -> None:
    context.tally = Tally()
    outcome: Tally | Exception = context.tally
    try:
        call = CALLS[order.call]
        reply = write_json(call.plan(call.read(order.name, body), context).run())
        for start in range(0, len(reply), _PIECE_BYTES):
            channel.sendall(frame(reply[start : start + _PIECE_BYTES]))
    except TrellisError as error:
        outcome = error
    except MemoryError:
        outcome = TooLarge("The call needs more memory than the server has. Send less at a time.")
    except ConnectionError:
        raise
    except Exception:
        logger.exception("job failed")
        outcome = RuntimeError(f"A {order.call} job failed.")
    channel.sendall(frame(outcome))


class _Reporter:
    """Sends progress from any thread. If the server has died, that fails and ends the job."""

    def __init__(self, channel: socket) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        self._next = 0.0

    def __call__(self, progress: dict[str, Any]) -> None:
        with self._lock:
            if monotonic() >= self._next or progress["done"] == progress["total"]:
                self._next = monotonic() + _REPORT_SECONDS
                self._channel.sendall(frame(progress))
