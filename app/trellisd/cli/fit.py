import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import Choice

from trellisd.cli import options
from trellisd.cli.documents import read_document, read_model, split_list
from trellisd.cli.options import group, value
from trellisd.cli.outputs import check_outputs, write_json
from trellisd.cli.terminal import progress_bar, say, show_table
from trellisd.errors import InvalidRequest, TrellisError

if TYPE_CHECKING:
    from trellisd.cli.families import Asked

_POSTERIOR = {"mean": ".4g", "sd": ".4g", "low": ".4g", "high": ".4g", "r_hat": ".3f", "ess": ".0f"}


class _WithFamilies(click.Command):
    """Adds the options that the emission families declare. Only then is Numba loaded."""

    def get_params(self, context: click.Context) -> list[click.Parameter]:
        if self.params[1].name != "emission":
            from trellisd.cli.families import family_options

            self.params[1:1] = family_options()
        return super().get_params(context)


@click.command(cls=_WithFamilies)
@click.argument("files", type=options.INPUT, nargs=-1, required=True)
@options.labels
@click.option("--states", metavar="N", help="A count, a range to choose from (2-5), or ids (A,B).")
@group(
    "method",
    value("--method", None, "Default: em.", type=Choice(["em", "bayes"])),
    value("--smoothing", "COUNT", "A pseudo-count; 0 is pure maximum likelihood.", type=float),
    value("--restarts", "N", "Starting points for em.", type=int),
    value("--max-iterations", "N", "For each run of em.", type=int),
    value("--tolerance", "GAIN", "The gain at which em stops.", type=float),
    value("--chains", "N", "For bayes.", type=int),
    value("--draws", "N", "For each chain of bayes.", type=int),
    value(
        "--initial",
        None,
        "For bayes: learn the first state's probabilities, or take the chain's stationary ones.",
        type=Choice(["learn", "stationary"]),
    ),
    value("--priors", "JSON", "For bayes: in place, or a file's name."),
)
@options.seed
@click.option("--start", type=click.Path(path_type=Path), help="A model to start from.")
@options.output
@click.option("--report", type=options.OUTPUT, help="Write the whole answer, as JSON.")
@options.plot("the readings coloured by state, or for bayes a forest plot,")
@options.layout
def fit(
    files: Sequence[Path],
    emission: str | dict[str, str] | None,
    labels: str | None,
    states: str | None,
    method: dict[str, Any],
    seed: int | None,
    start: Path | None,
    output: Path | None,
    report: Path | None,
    plot: Path | None,
    layout: dict[str, Any],
    **shape: Any,
) -> None:
    """Fit a model to readings, with or without true states.

    Each of FILES is one sequence in CSV, TSV, JSON Lines or Parquet, or - for standard input. The
    model is written as JSON, with the columns' names as its features.
    """
    from trellisd import learning
    from trellisd.cli.families import Asked
    from trellisd.hmm import HMM

    check_outputs([output, report, plot], [*files, start, method["priors"]])
    if not (labels or states or start):
        raise InvalidRequest("Give the column of true states as --labels, or a number of --states.")
    first = HMM.from_dict(read_model(start)) if start else None
    asked = Asked(emission, shape, first)
    features, sequences, known = _read_files(files, layout, asked, labels)
    if not (states or start or any(map(any, known))):
        raise InvalidRequest(f"The column {labels!r} is empty. Fill it in, or give --states.")
    priors = method.pop("priors")
    with progress_bar("Fitting") as show:
        result = learning.fit(
            sequences or None,
            labels=known or None,
            emission=asked.request(features) if sequences else None,
            states=_read_states(states) if states else None,
            start=first,
            priors=read_document(priors, "the priors") if priors else None,
            seed=seed,
            progress=lambda now: show(f"{now.states} states: {now.stage}", now.done, now.total),
            **method,
        )
    answer = result.to_dict()
    write_json(answer["model"], output)
    if report:
        write_json(answer, report)
    _summarise(answer)
    if plot:
        from trellisd.cli import plots

        plots.draw_fit(plot, result.model, answer.get("posterior"), sequences)


def _read_states(text: str) -> Any:
    if counts := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text):
        return {"min": int(counts[1]), "max": int(counts[2])} if counts[2] else int(text)
    return split_list(text)


def _read_files(
    files: Sequence[Path], layout: dict[str, Any], asked: "Asked", labels: str | None
) -> tuple[list[str], list[Any], list[Any]]:
    """The features' names, and each file's readings and labels. The first file names them."""
    from trellisd.cli import columns

    hints = columns.hints_from(layout, asked.features)
    features = list(hints.names)
    sequences: list[Any] = []
    known: list[Any] = []
    for file in files:
        try:
            table = columns.load_table(file, hints)
            taken = table.find([labels] if labels else [])
            known += [columns.read_labels(table, column) for column in taken]
            if not asked.parts:
                continue
            if features:
                chosen = columns.find_columns(table, features)
            else:
                chosen = columns.choose_columns(table, asked.supports(1)[0].symbolic, taken)
            columns.mention_blank_rows(table, chosen)
            if table.headed and not sequences:
                features = [table.names[column] for column in chosen]
            supports = asked.supports(len(chosen))
            readings = columns.read_readings(table, chosen, [each.symbolic for each in supports])
            for column, cells, support in zip(chosen, readings, supports, strict=True):
                if support.symbolic:
                    columns.check_header(table, hints, cells)
                elif (row := support.first_outside(cells.reshape(-1, 1).copy())) >= 0:
                    raise table.bad_cell(row, column, f" holds {cells[row]:g}, but {support.rule}")
            sequences.append(columns.as_rows(readings))
        except TrellisError as error:
            error.detail = f"{file}: {error.detail}" if len(files) > 1 else error.detail
            raise
    return features, sequences, known


def _summarise(answer: dict[str, Any]) -> None:
    for row in answer.get("selection", ()):
        say(f"{row['states']} states: BIC {row['bic']:.1f}")
    states = answer["model"]["states"]
    listed = ", ".join(states[:20]) + ", ..." * (len(states) > 20)
    say(
        f"Fitted {len(states)} states ({listed}): log-likelihood {answer['log_likelihood']:.3f}, "
        f"AIC {answer['aic']:.1f}, BIC {answer['bic']:.1f}."
    )
    if rows := answer.get("posterior"):
        cells = [
            [
                row["name"],
                *("" if row[n] is None else f"{row[n]:{_POSTERIOR[n]}}" for n in _POSTERIOR),
            ]
            for row in rows
        ]
        show_table(["name", *_POSTERIOR], cells, sys.stderr)
    for warning in answer["warnings"]:
        say(f"Warning: {warning}")
