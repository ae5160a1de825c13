import sys
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from trellisd.cli.options import DecoderOptions, FileOptions, Input, RecordOptions, Server
from trellisd.cli.terminal import say
from trellisd.errors import InvalidRequest, TrellisError


def stream(
    file: Input = Path("-"),
    *,
    lag: Annotated[int, Option(min=0, help="Commit each step once this many more have come.")],
    options: DecoderOptions,
    records: RecordOptions,
    preview: Annotated[
        bool, Option("--preview", help="Show the guess for uncommitted steps on standard error.")
    ] = False,
    layout: FileOptions,
    server: Server,
) -> None:
    """Feed a file or standard input to a server, and print commits as they come.

    Writes what `decode --lag` would. A lost connection is resumed with no step lost or repeated.
    """
    from trellisd import tables
    from trellisd.cli.columns import opened_input
    from trellisd.cli.job import Job, record_settings, result_columns, result_names

    job = Job(options, layout, server)
    waiting: deque[tuple[int, str]] = deque()  # the line and text of rows not yet committed

    def steps(pieces: Iterator[tables.Table], width: int) -> Iterator[Any]:
        for piece in pieces:
            readings = job.read_steps(piece)
            lines = chain.from_iterable(block.lines.tolist() for block in piece.blocks)
            waiting.extend(zip(lines, tables.written_rows(piece, width), strict=True))
            yield from readings

    with opened_input(file) as source, server.connect() as client:
        live = not source.seekable()
        pieces = tables.read_pieces(source, job.hints, live)
        first = next(pieces)
        if live and job.form == "scores" and first.headed and not job.hints.names:
            raise InvalidRequest(f"Name the columns of scores with --columns. {first.listing()}")
        job.pick_columns(first)
        settings = job.settings | record_settings(records) | {"lag": lag, "preview": preview}
        if job.stored_name:
            settings["model"] = job.stored_name
        feed = steps(chain([first], pieces), len(first.names))
        committed = 0
        try:
            with client.stream(feed, job.form, **settings) as commits:
                tables.write_header(sys.stdout, first.names, result_names(records))
                for batch in commits.batches():
                    rows = (waiting.popleft()[1] for _ in batch.state_ids)
                    tables.write_rows(sys.stdout, rows, result_columns(batch, records))
                    sys.stdout.flush()
                    committed += len(batch.state_ids)
                    if batch.preview:
                        say(f"Preview from step {committed}: {' '.join(batch.preview)}")
        except TrellisError as error:
            if error.step is not None and 0 <= error.step - committed < len(waiting):
                line = waiting[error.step - committed][0]
                error.detail += f" Step {error.step} is line {line} of the file."
            raise
