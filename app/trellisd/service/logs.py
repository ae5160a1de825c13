"""Logs on standard error: one JSON object a line, or plain lines on a terminal.

Keys, query strings and the content of requests are never logged.
"""

import asyncio
import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime
from typing import Any, NoReturn

FAILURE = 3  # the exit status of a process that cannot go on

logger = logging.getLogger("trellisd")


class _Formatter(logging.Formatter):
    def __init__(self, plain: bool) -> None:
        super().__init__()
        self._plain = plain

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields: dict[str, Any] = getattr(record, "fields", {})
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._plain:
            pairs = [f"{name}={value}" for name, value in (fields | trace).items()]
            return " ".join([time, record.levelname, record.getMessage(), *pairs])
        head = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
        return json.dumps(head | {"pid": record.process} | fields | trace)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(plain=os.isatty(2)))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logger.setLevel(level.upper())
    # Python would print these itself, over many lines.
    sys.excepthook = lambda _, error, __: logger.critical("uncaught error", exc_info=error)
    threading.excepthook = sys.unraisablehook = _log_stray


def _log_stray(report: Any) -> None:
    logger.error("uncaught error", exc_info=report.exc_value)


def give_up(error: BaseException) -> NoReturn:
    """A process that cannot do its job should be replaced, not limp on."""
    logger.critical("process failed", exc_info=error)
    os._exit(FAILURE)


def give_up_if_failed(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        give_up(error)


def log(event: str, level: int = logging.INFO, **fields: Any) -> None:
    if logger.isEnabledFor(level):
        logger.log(level, event, extra={"fields": fields})
