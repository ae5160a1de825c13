import sys
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server
from trellisd.cli.terminal import say
from trellisd.errors import InvalidRequest, TrellisError


@click.command(short_help="Decode a file or a pipe live, through a server.")
@click.argument("file", type=options.INPUT, default="-")
@options.lag(required=True)
@options.decoder
@options.records
@click.option("--preview", is_flag=True, help="Show the guess for the uncommitted steps.")
@options.layout
@options.server
def stream(
    file: Path,
    lag: int,
    decoder: dict[str, Any],
    records: dict[str, bool],
    preview: bool,
    layout: dict[str, Any],
    server: Server,
) -> None:
    """Feed a file or standard input to a server, and print commits as they come.

    Writes what `decode --lag` would. A lost connection is resumed with no step lost or repeated.
    """
    from trellisd import tables
    from trellisd.cli.columns import opened_input
    from trellisd.cli.job import Job, record_settings, result_columns, result_names

    job = Job(decoder, layout, server)
    waiting: deque[tuple[int, str]] = deque()  # the line and text of rows not yet committed

    def steps(pieces: Iterator[tables.Table], width: int) -> Iterator[Any]:
        for piece in pieces:
            try:
                readings = job.read_steps(piece)
            except TrellisError:
                if len(piece) > 1:  # send the rows before the faulty one
                    yield from steps(piece.rows(), width)
                raise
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
        settings: dict[str, Any] = (
            job.settings | record_settings(records) | {"lag": lag, "preview": preview}
        )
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
