"""Messages and progress go to standard error; data goes to standard output or a file."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from trellisd.errors import InvalidRequest

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _printable(text: str) -> str:
    """Text from a file or a server must not steer the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    print(_printable(message), file=sys.stderr)


def show_table(names: Sequence[str], rows: Sequence[Sequence[str]], file: TextIO) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(name, justify="right") for name in names), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    Console(file=file, width=None if file.isatty() else 200).print(table)


@contextmanager
def progress_bar(stage: str) -> Iterator[Callable[[str, float, float], None]]:
    """Gives `show(stage, done, total)`. The bar is drawn on a terminal only, and then erased."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(stage, total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | str | None]) -> None:
    """Refuse before the work what would fail after it, or would overwrite an input."""
    taken = {Path(path).resolve() for path in inputs if path and str(path) != "-"}
    for path in filter(None, outputs):
        if not path.parent.is_dir():
            raise InvalidRequest(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.resolve() in taken:
            raise InvalidRequest(f"This command already uses {path}. Write to another file.")
        taken.add(path.resolve())


@contextmanager
def opened_output(path: Path | None) -> Iterator[TextIO]:
    if path is None or str(path) == "-":
        yield sys.stdout
        sys.stdout.flush()  # here, a closed pipe is still Click's to handle
    else:
        with path.open("w", encoding="utf-8") as file:
            yield file


def write_json(document: Any, path: Path | None) -> None:
    """Indented, with each list of numbers on one line, so that a matrix looks like one."""
    text = json.dumps(document, indent=2, ensure_ascii=False)
    text = re.sub(r"\[\n[-+\d\s.,e]+\]", lambda row: json.dumps(json.loads(row[0])), text)
    with opened_output(path) as output:
        output.write(text + "\n")
