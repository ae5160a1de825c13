"""Messages and progress, which go to standard error."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import Progress
lazy from rich.table import Column, Table
lazy from rich.text import Text

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a file or a server must not steer the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def say(*messages: str) -> None:
    for message in messages:
        sys.stderr.write(printable(message) + "\n")


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


@contextmanager
def showing_log(level: int, layout: str = "%(message)s") -> Iterator[None]:
    logger, handler = logging.getLogger("trellisd"), _Saying()
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def show_table(names: Sequence[str], rows: Sequence[Sequence[str]], file: TextIO) -> None:
    table = Table(
        *(Column(name, justify="right") for name in names), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(file=file, width=None if file.isatty() else 200).print(table)


@contextmanager
def progress_bar(stage: str, wanted: bool = True) -> Iterator[Callable[[str, float, float], None]]:
    """Gives `show(stage, done, total)`. The bar is drawn on a terminal only, and then erased."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda stage, done, total: None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(stage, total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
