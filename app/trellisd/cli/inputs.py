"""Opening a user's file."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from trellisd.cli.documents import split_list
from trellisd.cli.terminal import progress_bar, say
from trellisd.tables import Hints, Table, read_file
from trellisd.tables.sequences import Roles


def opened_input(path: Path) -> BinaryIO:
    """Unbuffered: a buffer's lock would hold up the exit while a thread waits on a pipe."""
    piped = str(path) == "-"
    if piped and sys.platform == "linux":  # a backlog then comes in fewer, larger pieces
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, 2**20)
    return open(sys.stdin.fileno() if piped else path, "rb", buffering=0, closefd=not piped)


def hints_from(layout: dict[str, Any]) -> Hints:
    given = dict(layout)
    return Hints(names=split_list(given.pop("columns")), **given)


def roles_from(roles: dict[str, Any]) -> Roles:
    lists: dict[str, Any] = {name: split_list(roles.get(name)) for name in ("by", "time")}
    return Roles.read(**roles | lists)


def load_table(path: Path, hints: Hints) -> Table:
    with opened_input(path) as file, progress_bar("Reading"):
        table = read_file(file, hints)
    say(*table.notes)
    return table
