from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server, decoder_files
from trellisd.cli.outputs import check_outputs, write_table
from trellisd.cli.terminal import progress_bar, say
lazy from trellisd.cli.inputs import load_table
lazy from trellisd.cli.job import Job, mention_breaks, record_settings
lazy from trellisd.cli.plots import draw_decoded
lazy from trellisd.tables.decoding import check_segments, decode_sequences
lazy from trellisd.tables.writing import record_names


@click.command()
@click.argument("file", type=options.INPUT)
@options.roles
@options.decoder
@options.lag(required=False)
@click.option("--segments", is_flag=True, help="Write a row for each run of a state.")
@options.records
@click.option("--n-best", metavar="N", default=1, help="Add the next best paths, up to N in all.")
@options.output
@options.plot("the readings, coloured by state,")
@options.layout
@options.server
def decode(
    file: Path,
    roles: dict[str, Any],
    decoder: dict[str, Any],
    lag: int | None,
    segments: bool,
    records: dict[str, bool],
    n_best: int,
    output: Path | None,
    plot: Path | None,
    layout: dict[str, Any],
    server: Server,
) -> None:
    """Find the best path through each sequence of a file.

    FILE is CSV, TSV, JSON Lines or Parquet, or - for standard input. Its rows are written with a
    state_id column: as CSV, or as Parquet if the output's name ends in .parquet. With --lag, the
    states are those that a stream would commit.
    """
    check_outputs([output, plot], [file, *decoder_files(decoder)])
    names = record_names(**records)
    check_segments(segments, names, n_best)
    job = Job(decoder, roles, layout, server)
    table = load_table(file, job.hints)
    chosen = record_settings(records) | {"lag": lag, "n_best": n_best}
    with progress_bar("Sorting") as show:
        sequences = job.pick_columns(table)
        series = job.read(table)
        decoded = decode_sequences(
            sequences, series, job, chosen, names, say, lambda *done: show("Decoding", *done)
        )
    mention_breaks(table.lines[sequences.rows(decoded.breaks)].tolist(), decoder["max_gap"])
    if plot:
        draw_decoded(plot, decoded, series, [table.names[column] for column in job.columns])
    if segments:
        write_table(output, [], [], decoded.segment_table())
    else:
        write_table(output, list(decoded.columns), list(decoded.columns.values()), table)
