import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from trellisd.cli.options import (
    FileOptions,
    Labels,
    Output,
    Seed,
    input_argument,
    plot_option,
    read_document,
    read_model,
    split_list,
    text_option,
)
from trellisd.cli.terminal import check_outputs, progress_bar, say, show_table, write_json
from trellisd.errors import InvalidRequest, TrellisError

Family = Literal["gaussian", "categorical", "gaussian_mixture", "poisson", "autoregressive", "none"]


@dataclass(frozen=True)
class EmissionOptions:
    covariance: Annotated[
        Literal["full", "diagonal", "tied", "spherical"] | None,
        Option(help="For Gaussian readings."),
    ] = None
    components: Annotated[int | None, Option(min=1, help="For gaussian_mixture.")] = None
    order: Annotated[int | None, Option(min=1, help="For autoregressive.")] = None
    symbols: Annotated[
        str | None, text_option("A,B", "For categorical. Default: those in the file.")
    ] = None


@dataclass(frozen=True)
class MethodOptions:
    method: Annotated[
        Literal["em", "bayes"] | None, Option(help="Default: em, which counts if all is labelled.")
    ] = None
    smoothing: Annotated[
        float | None, Option(help="A pseudo-count; 0 is pure maximum likelihood.")
    ] = None
    seed: Seed = None
    restarts: Annotated[int | None, Option(min=1, help="Starting points for em.")] = None
    max_iterations: Annotated[int | None, Option(help="For each run of em.")] = None
    tolerance: Annotated[float | None, Option(help="The gain at which em stops.")] = None
    chains: Annotated[int | None, Option(min=1, help="For bayes.")] = None
    draws: Annotated[int | None, Option(min=1, help="For each chain of bayes.")] = None
    priors: Annotated[str | None, text_option("JSON", "For bayes: in place, or a file.")] = None


def fit(
    files: Annotated[list[Path], input_argument("One sequence in each; - for standard input.")],
    *,
    emission: Annotated[
        Family | None, Option(help="The kind of reading. Default: gaussian; none fits a chain.")
    ] = None,
    labels: Labels = None,
    states: Annotated[
        str | None, text_option("N", "A count, a range such as 2-5 to choose from, or ids: A,B.")
    ] = None,
    shape: EmissionOptions,
    method: MethodOptions,
    start: Annotated[Path | None, text_option("FILE", "A model to start from.")] = None,
    output: Output = None,
    report: Annotated[
        Path | None, text_option("FILE", "Write the whole answer as JSON, with any posterior.")
    ] = None,
    plot: Annotated[
        Path | None, plot_option("the readings coloured by state, or for bayes a forest plot,")
    ] = None,
    layout: FileOptions,
) -> None:
    """Fit a model to readings, with or without true states.

    Writes the model as JSON, with the columns' names as its features.
    """
    from trellisd import learning
    from trellisd.hmm import HMM

    check_outputs([output, report, plot], files)
    if not (labels or states or start):
        raise InvalidRequest("Give the column of true states as --labels, or a number of --states.")
    options = _given(method)
    if method.priors:
        options["priors"] = read_document(method.priors, "the priors")
    if states:
        options["states"] = _read_states(states)
    family, expected = emission or "gaussian", None
    if start:
        options["start"] = first = HMM.from_dict(read_model(start))
        family = emission or (first.emission.type if first.emission else "none")
        expected = first.features
    features, sequences, known = _read_files(files, layout, family, labels, expected)
    if family != "none":
        options["emission"] = {"type": family, **_given(shape)}
        if features:
            options["emission"]["features"] = features
        if shape.symbols:
            options["emission"]["symbols"] = split_list(shape.symbols)
    with progress_bar("Fitting") as show:
        result = learning.fit(
            sequences or None,
            labels=known or None,
            progress=lambda now: show(f"Fitting ({now.stage})", now.done, now.total),
            **options,
        )
    answer = result.to_dict()
    write_json(answer["model"], output)
    if report:
        write_json(answer, report)
    _summarise(answer)
    if plot:
        from trellisd.cli import plots

        plots.draw_fit(plot, result.model, answer.get("posterior"), sequences)


def _given(options: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if value is not None}


def _read_states(text: str) -> Any:
    if counts := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text):
        return {"min": int(counts[1]), "max": int(counts[2])} if counts[2] else int(text)
    return split_list(text)


def _read_files(
    files: list[Path], layout: FileOptions, family: str, labels: str | None, expected: Any
) -> tuple[list[str], list[Any], list[Any]]:
    """The features' names, and each file's readings and labels. The first file names them."""
    from trellisd.cli import columns

    hints = columns.hints_from(layout, expected or ())
    features, sequences, known = list(hints.names), [], []
    for file in files:
        try:
            table = columns.load_table(file, hints)
            taken = table.find([labels] if labels else [])
            known += [columns.read_labels(table, column) for column in taken]
            if family == "none":
                continue
            symbols = family == "categorical"
            if features:
                chosen = columns.find_columns(table, features)
            else:
                chosen = columns.choose_columns(table, symbols, taken)
            if table.headed and not sequences:
                features = [table.names[column] for column in chosen]
            sequences.append(columns.read_readings(table, chosen, symbols))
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
        styles = {"mean": ".4g", "sd": ".2g", "low": ".4g", "high": ".4g", "r_hat": ".3f"}
        styles["ess"] = ".0f"
        cells = [
            [row["name"], *("" if row[n] is None else f"{row[n]:{styles[n]}}" for n in styles)]
            for row in rows
        ]
        show_table(["name", *styles], cells, sys.stderr)
    for warning in answer["warnings"]:
        say(f"Warning: {warning}")
