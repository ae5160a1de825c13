import sys
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server, decoder_files
from trellisd.cli.outputs import check_outputs
from trellisd.cli.terminal import say
from trellisd.errors import InvalidRequest, TrellisError
lazy from trellisd import tables
lazy from trellisd.cli.inputs import opened_input
lazy from trellisd.cli.job import Job, as_steps, as_times, mention_breaks, record_settings
lazy from trellisd.tables.writing import record_columns, record_names


@click.command(short_help="Decode a file or a pipe live, through a server.")
@click.argument("file", type=options.INPUT, default="-")
@options.lag(required=True)
@options.times
@options.decoder
@options.records
@click.option("--preview", is_flag=True, help="Show the guess for the uncommitted steps.")
@click.option("--max-wait", type=float, metavar="SECONDS", help="Commit a step that waits so long.")
@options.layout
@options.server
def stream(
    file: Path,
    lag: int,
    roles: dict[str, Any],
    decoder: dict[str, Any],
    records: dict[str, bool],
    preview: bool,
    max_wait: float | None,
    layout: dict[str, Any],
    server: Server,
) -> None:
    """Feed a file or standard input to a server, and print commits as they come.

    Writes what `decode --lag` would. A lost connection is resumed with no step lost or repeated.
    """
    check_outputs([None], [file, *decoder_files(decoder)])
    job = Job(decoder, roles | {"streamed": True}, layout, server)
    waiting: deque[tuple[int, str]] = deque()  # the line and text of rows not yet committed
    times: deque[Any] = deque()  # of the steps that the client has yet to take
    surprises: deque[float | None] = deque()
    last_time, fields = None, record_names(**records)

    def steps(piece: tables.Table) -> Iterator[Any]:
        nonlocal last_time
        try:
            readings = as_steps(job.read(piece, live))
            if job.roles.time:
                times.extend(as_times(own := job.read_times(piece, last_time)))
                last_time = own.values[-1]
        except tables.BadCell as error:
            if error.row:
                yield from steps(piece[: error.row])
            raise
        kept = tables.csv_rows(piece.cells.get_columns()[: len(first.names)])
        waiting.extend(zip(piece.lines.tolist(), kept, strict=True))
        yield from readings

    def feed(pieces: Iterator[tables.Table]) -> Iterator[Any]:
        for piece in pieces:
            say(*piece.notes)
            if len(piece):
                yield from steps(piece)

    @cache
    def written(text: str) -> str:
        return tables.csv_rows([[text]])[0]

    with opened_input(file) as source, server.connect() as client:
        live = not source.seekable()
        pieces = tables.read_pieces(source, job.hints, live)
        first = next(pieces)
        if live and job.form == "scores" and first.headed and not job.hints.names:
            raise InvalidRequest(f"Name the columns of scores with --columns. {first.listing()}")
        job.pick_columns(first)
        settings: dict[str, Any] = (
            job.settings
            | record_settings(records)
            | {"lag": lag, "preview": preview, "max_wait": max_wait}
        )
        if job.stored_name:
            settings["model"] = job.stored_name
        if job.roles.time:
            settings["times"] = iter(times.popleft, None)
        committed = 0
        try:
            with client.stream(feed(chain([first], pieces)), job.form, **settings) as commits:
                names = tables.output_names(first.names, ["state_id", *fields])
                sys.stdout.write(",".join(map(written, names)) + "\n")
                for batch in commits.batches():
                    lines = [waiting[step - committed][0] for step in batch.breaks]
                    mention_breaks(lines, decoder["max_gap"])
                    surprises.extend(batch.surprise or ())  # they come before their commits
                    due = [surprises.popleft() for _ in batch.state_ids if records["surprise"]]
                    columns = [batch.state_ids, *record_columns(batch, fields, surprise=due)]
                    added = tables.csv_rows(columns) if columns[1:] else map(written, columns[0])
                    sys.stdout.write("".join([f"{waiting.popleft()[1]},{end}\n" for end in added]))
                    sys.stdout.flush()
                    committed += len(batch.state_ids)
                    if batch.preview:
                        say(f"Preview from step {committed}: {' '.join(batch.preview)}")
        except TrellisError as error:
            if error.step is not None and 0 <= error.step - committed < len(waiting):
                line = waiting[error.step - committed][0]
                error.detail += f" Step {error.step} is line {line} of the file."
            raise
