"""The options that several commands share."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from click import BadParameter, Choice, Option, option

from trellisd.cli.documents import Server

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
_PICTURES = (".png", ".svg", ".pdf")


def group(name: str, *members: Option, make: Callable[..., Any] = dict) -> Decorator:
    """Options that reach a command together, as its one argument `name`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**values: Any) -> None:
            own = {str(member.name): values.pop(str(member.name)) for member in members}
            command(**values, **{name: make(**own)})

        vars(run).setdefault("__click_params__", []).extend(reversed(members))
        return run

    return decorate


def value(name: str, metavar: str | None, help: str, **more: Any) -> Option:
    return Option([name], metavar=metavar, help=help, **more)


def flag(name: str, help: str) -> Option:
    return Option([name], is_flag=True, help=help)


def _check_plot(_context: object, _option: object, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _PICTURES:
        raise BadParameter(f"End the name in one of {', '.join(_PICTURES)}.")
    if path and not find_spec("matplotlib"):
        raise BadParameter("Plots need the `plot` extra. Run: pip install matplotlib")
    return path


def _check_separator(_context: object, _option: object, separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise BadParameter("Give one character, such as ';', or the word tab.")
    return separator


def _check_encoding(_context: object, _option: object, encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError, UnicodeError:
        raise BadParameter("Name a text encoding, such as utf-8, cp1252 or utf-16.") from None
    return "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding


def plot(subject: str) -> Decorator:
    help = f"Draw {subject} to a .png, .svg or .pdf file."
    return option("--plot", type=OUTPUT, callback=_check_plot, help=help)


def lag(required: bool) -> Decorator:
    help = "Commit each step once N more have come."
    return option("--lag", type=int, metavar="N", required=required, help=help)


def max_gap() -> Option:
    return value(
        "--max-gap", "GAP", "Begin anew after a longer gap. Dates count in seconds.", type=float
    )


def clock_options() -> list[Option]:
    return [
        value("--timezone", "ZONE", "Of times with no offset, as in Europe/Berlin. Default: UTC."),
        value(
            "--time-unit", None, "Of times that are numbers.", type=Choice(["s", "ms", "us", "ns"])
        ),
    ]


def _time_options() -> list[Option]:
    return [
        value("--time", "COLUMN", "The column of times, or DATE,TIME for two."),
        *clock_options(),
        value(
            "--date-order",
            None,
            "Settles dates such as 01/02/2026.",
            type=Choice(["dmy", "mdy", "ymd"]),
        ),
        flag("--one-sequence", "The rows are one sequence, though they look like several."),
    ]


MODEL_HELP = "A model's JSON file, or its name on the server."

output = option("-o", "--output", type=OUTPUT, help="Instead of standard output.")
labels = option("--labels", metavar="COLUMN", help="The column of true states.")
seed = option("--seed", type=int, metavar="N", help="The same seed gives the same answer.")

times = group("roles", *_time_options())
roles = group(
    "roles", value("--by", "COLUMN", "The column that tells sequences apart."), *_time_options()
)
layout = group(
    "layout",
    value(
        "--columns", "A,B", "The columns to read. Default: the model's features, or all numbers."
    ),
    value("--separator", "CHAR", "Between cells. Default: found.", callback=_check_separator),
    value("--decimal", None, "The decimal mark. Default: found.", type=Choice(".,")),
    value("--header-line", "N", "The line of column names, or 0 for none.", type=click.IntRange(0)),
    value("--encoding", "NAME", "Default: utf-8.", default="utf-8", callback=_check_encoding),
)
server = group(
    "server",
    value(
        "--url",
        "URL",
        "The server.",
        default="http://127.0.0.1:8000",
        show_default=True,
        envvar="TRELLISD_URL",
        show_envvar=True,
    ),
    value("--api-key", "KEY", "If it needs one.", envvar="TRELLISD_API_KEY", show_envvar=True),
    make=Server,
)


def _search_options() -> list[Option]:
    return [
        value("--transition-weight", "W", "Multiplies every transition cost.", default=1.0),
        flag("--pin-commits", "Keep to paths through the earlier commits."),
        value(
            "--on-break", None, "At a step that no path reaches.", type=Choice(["error", "restart"])
        ),
        flag("--early-commit", "Commit a step as soon as all paths agree on it."),
        value("--min-duration", "N", "The shortest run of one state.", default=1),
        max_gap(),
    ]


search = group("search", *_search_options())
decoder = group(
    "decoder",
    value("--model", "NAME_OR_FILE", MODEL_HELP),
    flag("--scores", "The columns hold each state's score. Implied with no model."),
    flag("--probabilities", "The columns hold each state's probability."),
    value("--states", "A,B", "With no model: the ids, or JSON. Default: the columns' names."),
    value("--transition", "KIND", "With no model: switch:COST, distance:METRIC, or JSON."),
    *_search_options(),
)
records = group(
    "records",
    flag("--explain/--no-explain", "Add score, transition_cost, cumulative_score and break."),
    flag("--confidence", "Add the probability of each chosen state."),
    flag("--surprise", "Add how unlikely each step was, given those before."),
)
