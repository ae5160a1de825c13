"""Logs on standard error: one JSON object a line, or plain lines on a terminal.

Keys, query strings and the content of requests are never logged.
"""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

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
    handler.setFormatter(_Formatter(plain=sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logger.setLevel(level.upper())


def log(event: str, level: int = logging.INFO, **fields: Any) -> None:
    if logger.isEnabledFor(level):
        logger.log(level, event, extra={"fields": fields})
