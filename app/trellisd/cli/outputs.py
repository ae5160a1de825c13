"""Writing results so that no input and no earlier result is lost."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from trellisd.cli.terminal import progress_bar
from trellisd.errors import InvalidRequest
lazy from trellisd import tables
lazy from trellisd.tables import Table
lazy from trellisd.wire.codec import indented_json

_STDIN, _STDOUT = 0, 1


def _identity(file: Path | str | int) -> tuple[int, int] | None:
    """The same for every name of one regular file, and None for all else."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(file)).st_mode):
            return status.st_dev, status.st_ino
    return None


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | str | None]) -> None:
    """Refuse before the work what would fail after it, or would overwrite an input.

    The first output is standard output if it is None. An input may be text that names no file.
    """
    taken: set[object] = {
        _identity(_STDIN if str(name) == "-" else name) for name in inputs if name
    }
    for path in [outputs[0] or Path("-"), *filter(None, outputs[1:])]:
        if not path.parent.is_dir():
            raise InvalidRequest(f"Cannot write {path}: there is no folder {path.parent}.")
        piped = str(path) == "-"
        if (file := _identity(_STDOUT if piped else path) or os.path.realpath(path)) in taken:
            name = "the file that standard output goes to" if piped else path
            raise InvalidRequest(f"This command already uses {name}. Write to another file.")
        taken.add(file)


@contextmanager
def opened_output(path: Path | None) -> Iterator[BinaryIO]:
    """A file is written beside its place and then renamed, so a failure leaves the old one."""
    if path is None or str(path) in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()  # here, a closed pipe is still Click's to handle
        return
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.with_name(f".trellisd-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # renaming would replace even a read-only file
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_json(document: Any, path: Path | None) -> None:
    with opened_output(path) as output:
        output.write(indented_json(document))


def write_table(
    path: Path | None, names: Sequence[str], added: Sequence[Any], table: Table | None = None
) -> None:
    """The `added` columns after the table's own, as Parquet if the path says so, or as CSV."""
    parquet = path is not None and path.suffix.lower() == ".parquet"
    with opened_output(path) as output, progress_bar("Writing", bool(path)) as show:
        tables.write_rows(output, names, added, table, parquet, lambda *now: show("Writing", *now))
