import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import Choice

from trellisd.cli import options
from trellisd.cli.documents import read_document, read_model, split_list
from trellisd.cli.options import group, value
from trellisd.cli.outputs import check_outputs, write_json
from trellisd.cli.terminal import progress_bar, say, show_table
from trellisd.errors import InvalidRequest, TrellisError
lazy from trellisd import learning
lazy from trellisd.cli import plots
lazy from trellisd.cli.families import asked_emission, family_options
lazy from trellisd.cli.inputs import hints_from, load_table, roles_from
lazy from trellisd.hmm import HMM
lazy from trellisd.tables.training import Training

_POSTERIOR = {"mean": ".4g", "sd": ".4g", "low": ".4g", "high": ".4g", "r_hat": ".3f", "ess": ".0f"}


class WithFamilies(click.Command):
    """Adds the options that the emission families declare. Only then is Numba loaded."""

    def get_params(self, context: click.Context) -> list[click.Parameter]:
        if self.params[1].name != "emission":
            self.params[1:1] = family_options()
        return super().get_params(context)


learning_options = group(
    "method",
    value("--states", "N", "A count, a range to choose from (2-5), or ids (A,B)."),
    value("--covariates", "A,B", "Columns of numbers that the moves depend on."),
    value("--timed/--untimed", None, "Fit rates. Default: if the gaps vary.", default=None),
    options.max_gap(),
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
    value("--seed", "N", "The same seed gives the same answer.", type=int),
    value("--start", "FILE", "A model to start from.", type=click.Path(path_type=Path)),
    value("--fixed", "A,B", "Fields of --start to hold, such as initial or emission.means."),
)


@click.command(cls=WithFamilies)
@click.argument("files", type=options.INPUT, nargs=-1, required=True)
@options.labels
@options.roles
@learning_options
@options.output
@click.option("--report", type=options.OUTPUT, help="Write the whole answer, as JSON.")
@options.plot("the readings coloured by state, or for bayes a forest plot,")
@options.layout
def fit(
    files: Sequence[Path],
    labels: str | None,
    roles: dict[str, Any],
    method: dict[str, Any],
    output: Path | None,
    report: Path | None,
    plot: Path | None,
    layout: dict[str, Any],
    **shape: Any,
) -> None:
    """Fit a model to readings, with or without true states.

    FILES are CSV, TSV, JSON Lines or Parquet, or - for standard input. Each is one sequence, or
    with --by several. The model is written as JSON, with the columns' names as its features.
    """
    check_outputs([output, report, plot], [*files, method["start"], method["priors"]])
    if not (labels or method["states"] or method["start"]):
        raise InvalidRequest("Give the column of true states as --labels, or a number of --states.")
    training, arguments = read_training(files, roles, layout, labels, method, shape)
    with progress_bar("Fitting") as show, training.naming_rows():
        result = learning.fit(
            progress=lambda now: show(f"{now.states} states: {now.stage}", now.overall, 1),
            **arguments,
        )
    answer = result.to_dict()
    write_json(answer["model"], output)
    if report:
        write_json(answer | {"columns": training.features, "left_out": training.left_out}, report)
    _summarise(answer)
    if plot:
        plots.draw_fit(plot, result.model, answer.get("posterior"), training, method["max_gap"])


def read_training(
    files: Sequence[Path],
    roles: dict[str, Any],
    layout: dict[str, Any],
    labels: str | None,
    method: dict[str, Any],
    shape: dict[str, Any],
) -> tuple[Training, dict[str, Any]]:
    """The files' sequences, and all the arguments of a fit. `shape` has the families' options."""
    given = {name: each for name, each in method.items() if each is not None}
    start = HMM.from_dict(read_model(given.pop("start"))) if "start" in given else None
    covariates = split_list(given.pop("covariates", None))
    for name, read in ("states", _read_states), ("fixed", split_list):
        given |= {name: read(given[name])} if name in given else {}
    if "priors" in given:
        given["priors"] = read_document(given["priors"], "the priors")
    emission, priors = asked_emission(shape, start), given.get("priors")
    training = Training(roles_from(roles), emission, start, priors, labels, covariates, say)
    hints = training.wanted(hints_from(layout))
    for file in files:
        try:
            training.add(load_table(file, hints), hints, f"{file}: " * (len(files) > 1))
        except TrellisError as error:
            error.detail = f"{file}: {error.detail}" if len(files) > 1 else error.detail
            raise
    training.require_states(given.get("states"))
    arguments = training.arguments()
    if "emission" in arguments and not start:
        training.allow_zeros(arguments["emission"])
    return training, arguments | given


def _read_states(text: str) -> Any:
    if counts := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text):
        return {"min": int(counts[1]), "max": int(counts[2])} if counts[2] else int(text)
    return split_list(text)


def _summarise(answer: dict[str, Any]) -> None:
    say(*answer.get("choices", ()))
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
