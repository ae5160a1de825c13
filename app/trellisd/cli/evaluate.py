import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from trellisd.cli import fit, options
from trellisd.cli.documents import Server
from trellisd.cli.options import group, value
from trellisd.cli.outputs import check_outputs, write_json
from trellisd.cli.terminal import progress_bar, say, show_table
from trellisd.errors import InvalidRequest
lazy from trellisd.cli.inputs import load_table
lazy from trellisd.cli.job import Job
lazy from trellisd.cli.plots import draw_confusion
lazy from trellisd.evaluation import evaluate_sequences
lazy from trellisd.tables.api import evaluate_model
lazy from trellisd.wire.evaluation import Evaluation


@click.command(cls=fit.WithFamilies)
@click.argument("files", type=options.INPUT, nargs=-1, required=True)
@click.option("--labels", metavar="COLUMN", required=True, help="The column of true states.")
@options.roles
@click.option("--model", metavar="NAME_OR_FILE", help="Test this model, and fit none.")
@group(
    "testing",
    value("--folds", "N", "The parts that are held out in turn. Default: 5.", type=int),
    value("--lag", "N", "Test the states that a stream would commit.", type=int),
    value("--transition-weight", "W", "Multiplies every transition cost.", type=float),
    value("--min-duration", "N", "The shortest run of one state.", type=int),
)
@fit.learning_options
@options.output
@options.plot("the confusion matrix")
@options.layout
@options.server
def evaluate(
    files: Sequence[Path],
    labels: str,
    roles: dict[str, Any],
    model: str | None,
    testing: dict[str, Any],
    method: dict[str, Any],
    output: Path | None,
    plot: Path | None,
    layout: dict[str, Any],
    server: Server,
    **shape: Any,
) -> None:
    """Measure how well decoded states match the true ones.

    With no --model, each part of the data is decoded by a model that was fitted on the rest. The
    report is a table on a terminal, and JSON elsewhere.
    """
    check_outputs([output, plot], [*files, model, method["start"], method["priors"]])
    if model is None:
        training, arguments = fit.read_training(files, roles, layout, labels, method, shape)
        with progress_bar("Fitting") as show, training.naming_rows():
            report = evaluate_sequences(
                progress=lambda now: show(now.stage, now.overall, 1), **arguments, **testing
            )
    elif len(files) > 1:
        raise InvalidRequest("--model is tested on one file. Join them, and give --by.")
    else:
        job = Job({"model": model}, roles, layout, server)
        table = load_table(files[0], job.hints)
        with progress_bar("Decoding"):
            report = evaluate_model(table, job, labels, **testing, **method, **shape)
    if output is None and sys.stdout.isatty():
        rows = [
            [state, *map(str, row)]
            for state, row in zip(report.states, report.confusion, strict=True)
        ]
        show_table(["true \\ decoded", *report.states], rows, sys.stdout)
    else:
        write_json(report.to_dict(), output)
    _summarise(report)
    if plot:
        draw_confusion(plot, report)


def _summarise(report: Evaluation) -> None:
    held_out = f"; {report.held_out} held out in {report.folds} folds" * bool(report.held_out)
    say(f"{report.steps:,} labelled steps with {report.true_switches:,} switches{held_out}.")
    for name, each in ("Decoded", report), ("Each step alone", report.alone):
        say(
            f"{name}: accuracy {each.accuracy:.2%}, macro-F1 {each.macro_f1:.3f}, "
            f"{each.switches:,} switches."
        )
    say(*(f"Warning: {warning}" for warning in report.warnings))
