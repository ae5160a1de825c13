"""Options that commands share, in groups, and the JSON documents that options name."""

import csv
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from trellisd.errors import InvalidRequest, shown

if TYPE_CHECKING:
    from trellisd.client import Client

_PICTURES = (".png", ".svg", ".pdf")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options of their own."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    flat = [p for name in own for p in (fields[name].values() if name in groups else [own[name]])]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run


def _check_plot(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _PICTURES:
        raise BadParameter(f"End the name in one of {', '.join(_PICTURES)}.")
    if path and not find_spec("matplotlib"):
        raise BadParameter("Plots need the `plot` extra. Run: pip install matplotlib")
    return path


def _check_separator(separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise BadParameter("Give one character, such as ';', or the word tab.")
    return separator


def _check_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise BadParameter("Name a text encoding, such as utf-8, cp1252 or utf-16.") from None
    return "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding


def text_option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def input_argument(help: str) -> Any:
    return Argument(exists=True, dir_okay=False, allow_dash=True, help=help)


def plot_option(subject: str) -> Any:
    help = f"Draw {subject} to a .png, .svg or .pdf file."
    return Option(metavar="FILE", dir_okay=False, callback=_check_plot, help=help)


Input = Annotated[Path, input_argument("A CSV, TSV or JSON Lines file, or - for standard input.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", dir_okay=False, help="Instead of standard output."),
]
Labels = Annotated[str | None, text_option("COLUMN", "The column of true states.")]
Seed = Annotated[int | None, Option(min=0, help="The same seed gives the same answer.")]
Lag = Annotated[int | None, Option(min=0, help="Commit each step once this many more have come.")]
MODEL = text_option("NAME_OR_FILE", "A model's JSON file, or its name on the server.")


@dataclass(frozen=True)
class FileOptions:
    columns: Annotated[
        str | None,
        text_option("A,B", "The columns to read. Default: the model's features, or all numbers."),
    ] = None
    separator: Annotated[
        str | None, Option(metavar="CHAR", callback=_check_separator, help="Between cells.")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None
    header_line: Annotated[
        int | None, Option(min=0, help="The line that names the columns, or 0 for none.")
    ] = None
    encoding: Annotated[
        str, Option(metavar="NAME", callback=_check_encoding, help="The file's text encoding.")
    ] = "utf-8"


@dataclass(frozen=True)
class Server:
    url: Annotated[
        str, Option("--url", metavar="URL", envvar="TRELLISD_URL", help="The server.")
    ] = "http://127.0.0.1:8000"
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="TRELLISD_API_KEY", help="If it needs one.")
    ] = None

    def connect(self) -> "Client":
        from trellisd.client import Client

        return Client(self.url, api_key=self.api_key)

    def find_model(self, reference: str) -> tuple[dict[str, Any], str | None]:
        """A model's document, and its name@version if it is a stored one."""
        path = Path(reference)
        if path.is_file() or path.suffix.lower() == ".json" or path.name != reference:
            return read_model(path), None
        with self.connect() as client:
            stored = client.get_model(reference)
        return stored.model, f"{stored.name}@{stored.version}"


@dataclass(frozen=True)
class DecoderOptions:
    model: Annotated[str | None, MODEL] = None
    scores: Annotated[
        bool, Option("--scores", help="Columns hold each state's score. Implied with no model.")
    ] = False
    probabilities: Annotated[
        bool, Option("--probabilities", help="Columns hold each state's probability.")
    ] = False
    states: Annotated[
        str | None, text_option("A,B", "With no model: the ids. Default: the columns' names.")
    ] = None
    transition: Annotated[
        str | None, text_option("KIND", "With no model: switch:COST, distance:METRIC, or JSON.")
    ] = None
    transition_weight: Annotated[float, Option(help="Multiplies every transition cost.")] = 1.0
    pin_commits: Annotated[
        bool, Option("--pin-commits", help="Keep to paths through the earlier commits.")
    ] = False
    on_break: Annotated[
        Literal["error", "restart"] | None, Option(help="At a step that no path reaches.")
    ] = None
    early_commit: Annotated[
        bool, Option("--early-commit", help="Commit as soon as all paths agree.")
    ] = False
    min_duration: Annotated[int, Option(min=1, help="The shortest run of one state.")] = 1


@dataclass(frozen=True)
class RecordOptions:
    explain: Annotated[
        bool, Option(help="Add score, transition_cost, cumulative_score and break.")
    ] = False
    confidence: Annotated[
        bool, Option("--confidence", help="Add the probability of each chosen state.")
    ] = False


def split_list(text: str | None) -> list[str]:
    """A comma-separated option. An item with a comma of its own goes in double quotes."""
    return [item.strip() for row in csv.reader((text or "").splitlines()) for item in row]


def split_numbers(text: str | None, kind: type, option: str) -> list[Any] | None:
    try:
        return None if text is None else list(map(kind, split_list(text)))
    except ValueError:
        raise InvalidRequest(f"{option} takes numbers such as 1,2,5, not {shown(text)}.") from None


def read_document(source: str | Path, what: str) -> Any:
    """JSON from a file, or given in place as text that starts with a bracket."""
    try:
        if isinstance(source, str) and source.lstrip().startswith(("{", "[")):
            return json.loads(source)
        return json.loads(Path(source).read_bytes())
    except OSError as error:
        raise InvalidRequest(f"Cannot read {what} from {source}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"Cannot read {what}, as it is not JSON: {error}.") from None


def read_model(path: Path) -> dict[str, Any]:
    """A model, alone or inside the answer of a fit."""
    document = read_document(path, "the model")
    model = document.get("model", document) if isinstance(document, dict) else None
    if not isinstance(model, dict):
        raise InvalidRequest(f"{path} holds no model. Make one with `trellisd fit`.")
    return model


def read_transition(text: str) -> Any:
    kind, _, argument = text.partition(":")
    if kind == "distance":
        return {"type": kind, "metric": argument or "absolute"}
    if kind != "switch":
        return read_document(text, "the transition (switch:COST, distance:METRIC or JSON)")
    try:
        return {"type": kind, "cost": float(argument)}
    except ValueError:
        raise InvalidRequest("Give the cost of a switch, as in --transition switch:2.") from None
