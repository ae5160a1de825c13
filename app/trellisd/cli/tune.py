import sys
from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server, decoder_files, split_numbers
from trellisd.cli.outputs import check_outputs, write_table
from trellisd.cli.terminal import progress_bar, say, show_table
lazy from trellisd import tuning
lazy from trellisd.cli.inputs import load_table
lazy from trellisd.cli.job import Job
lazy from trellisd.cli.plots import draw_lag_curve
lazy from trellisd.tables.columns import read_labels
lazy from trellisd.tables.decoding import local_settings, split_steps

_NAMES = ["transition_weight", "lag", "agreement", "accuracy", "switches"]


@click.command()
@click.argument("file", type=options.INPUT)
@options.labels
@options.roles
@click.option("--lags", metavar="0,5,20", help="The lags to try.")
@click.option("--weights", metavar="1,2,4", help="The transition weights to try.")
@options.decoder
@options.output
@options.plot("the lag curve")
@options.layout
@options.server
def tune(
    file: Path,
    labels: str | None,
    roles: dict[str, Any],
    lags: str | None,
    weights: str | None,
    decoder: dict[str, Any],
    output: Path | None,
    plot: Path | None,
    layout: dict[str, Any],
    server: Server,
) -> None:
    """Recommend a lag and a weight from a sample file.

    Writes one row for each pair tried: a table on a terminal, and CSV elsewhere.
    """
    check_outputs([output, plot], [file, *decoder_files(decoder)])
    job = Job(decoder, roles, layout, server)
    table = load_table(file, job.hints)
    taken = table.find([labels] if labels else [])
    sequences, settings = job.pick_columns(table, taken), local_settings(job)
    steps = split_steps(sequences, job.read(table), settings.get("model"), job.form)
    known = sequences.split(read_labels(table, taken[0])) if taken else None
    with progress_bar("Tuning") as show, sequences.naming_rows():
        result = tuning.tune_sequences(
            steps,
            job.form,
            lags=split_numbers(lags, int, "--lags"),
            weights=split_numbers(weights, float, "--weights"),
            labels=known,
            progress=lambda done, total: show("Tuning", done, total),
            **settings,
        )
    best = result.recommended
    if plot:
        draw_lag_curve(plot, result)
    if output is None and sys.stdout.isatty():
        cells = [
            [
                f"{row.transition_weight:g}",
                str(row.lag),
                f"{row.agreement:.2%}",
                "" if row.accuracy is None else f"{row.accuracy:.2%}",
                str(row.switches),
                "recommended" * (row == best),
            ]
            for row in result.rows
        ]
        show_table([*_NAMES, ""], cells, sys.stdout)
    else:
        columns = [[getattr(row, name) for row in result.rows] for name in _NAMES]
        columns.append([int(row == best) for row in result.rows])
        write_table(output, [*_NAMES, "recommended"], columns)
    if best.lag is None:
        say("No lag tried is within 0.5% of the full path. Try longer --lags, or use none.")
    lag = "" if best.lag is None else f"--lag {best.lag} "
    accuracy = "" if best.accuracy is None else f", accuracy {best.accuracy:.2%}"
    say(
        f"Recommended: {lag}--transition-weight {best.transition_weight:g} "
        f"(agreement {best.agreement:.2%}{accuracy}, {best.switches:,} switches)"
    )
