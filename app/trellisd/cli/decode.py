from pathlib import Path
from typing import Annotated

from typer import Option

from trellisd.cli.options import (
    DecoderOptions,
    FileOptions,
    Input,
    Lag,
    Output,
    RecordOptions,
    Server,
    plot_option,
)
from trellisd.cli.terminal import check_outputs, opened_output, progress_bar, say


def decode(
    file: Input,
    *,
    options: DecoderOptions,
    lag: Lag = None,
    records: RecordOptions,
    n_best: Annotated[int, Option(min=1, help="Add the next best paths, up to this many.")] = 1,
    output: Output = None,
    plot: Annotated[Path | None, plot_option("the readings, coloured by state,")] = None,
    layout: FileOptions,
    server: Server,
) -> None:
    """Find the best path through a file.

    Writes the file's rows as CSV with a state_id column. With --lag, the states are those that a
    stream would commit.
    """
    from trellisd import tables, trellis
    from trellisd.cli.columns import load_table, naming_lines
    from trellisd.cli.job import Job, record_settings, result_columns, result_names

    check_outputs([output, plot], [file, Path(options.model) if options.model else None])
    job = Job(options, layout, server)
    table = load_table(file, job.hints)
    job.pick_columns(table)
    with progress_bar("Decoding"), naming_lines(table):
        steps = job.read_steps(table)
        chosen = job.local_settings() | record_settings(records) | {"lag": lag, "n_best": n_best}
        path = trellis.decode(trellis.Settings(**chosen), steps, job.form)
    names, columns = result_names(records), result_columns(path, records)
    if n_best > 1:
        say(f"state_id has the total score {path.total_score:.10g}.")
        for rank, other in enumerate(path.alternatives, 2):
            names.append(f"state_id_{rank}")
            columns.append(other.state_ids)
            say(f"{names[-1]} has the total score {other.total_score:.10g}.")
    if path.breaks:
        say(
            f"No allowed move leads into {len(path.breaks):,} of the steps, so the path restarts "
            f"there. The first is on line {table.line(path.breaks[0])}."
        )
    if plot:
        from trellisd.cli.plots import draw_states

        draw_states(plot, [table.names[column] for column in job.columns], steps, path.state_ids)
    with opened_output(output) as text:
        tables.write_header(text, table.names, names)
        tables.write_rows(text, tables.written_rows(table, len(table.names)), columns)
