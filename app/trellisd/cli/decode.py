from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server, decoder_files
from trellisd.cli.outputs import check_outputs, write_table
from trellisd.cli.terminal import progress_bar, say


@click.command()
@click.argument("file", type=options.INPUT)
@options.decoder
@options.lag(required=False)
@options.records
@click.option("--n-best", metavar="N", default=1, help="Add the next best paths, up to N in all.")
@options.output
@options.plot("the readings, coloured by state,")
@options.layout
@options.server
def decode(
    file: Path,
    decoder: dict[str, Any],
    lag: int | None,
    records: dict[str, bool],
    n_best: int,
    output: Path | None,
    plot: Path | None,
    layout: dict[str, Any],
    server: Server,
) -> None:
    """Find the best path through a file.

    FILE is CSV, TSV, JSON Lines or Parquet, or - for standard input. Its rows are written with a
    state_id column: as CSV, or as Parquet if the output's name ends in .parquet. With --lag, the
    states are those that a stream would commit.
    """
    from trellisd import trellis
    from trellisd.cli.columns import load_table, naming_lines
    from trellisd.cli.job import Job, mention_breaks, record_settings, result_columns, result_names

    check_outputs([output, plot], [file, *decoder_files(decoder)])
    job = Job(decoder, layout, server)
    table = load_table(file, job.hints)
    job.pick_columns(table)
    with progress_bar("Decoding"), naming_lines(table):
        steps = job.read_steps(table)
        chosen = job.local_settings() | record_settings(records) | {"lag": lag, "n_best": n_best}
        path = trellis.decode(trellis.Settings.from_dict(chosen), steps, job.form)
    names, columns = result_names(records), result_columns(path, records)
    if n_best > 1:
        say(f"state_id has the total score {path.total_score:.10g}.")
        for rank, other in enumerate(path.alternatives, 2):
            names.append(f"state_id_{rank}")
            columns.append(other.state_ids)
            say(f"{names[-1]} has the total score {other.total_score:.10g}.")
    mention_breaks([table.line(step) for step in path.breaks])
    if plot:
        from trellisd.cli.plots import draw_states

        draw_states(plot, [table.names[column] for column in job.columns], steps, path.state_ids)
    write_table(output, names, columns, table)
