"""The lists and JSON documents that options give in place, or name."""

import csv
import json
from pathlib import Path
from typing import Any, NamedTuple

from trellisd.errors import InvalidRequest, shown
lazy from trellisd.client import Client


class Server(NamedTuple):
    url: str
    api_key: str | None

    def connect(self) -> Client:
        return Client(self.url, api_key=self.api_key)

    def find_model(self, reference: str) -> tuple[dict[str, Any], str | None]:
        """A model's document, and its name@version if it is a stored one."""
        path = Path(reference)
        if path.is_file() or path.suffix.lower() == ".json" or path.name != reference:
            return read_model(path), None
        with self.connect() as client:
            stored = client.get_model(reference)
        return stored.model, f"{stored.name}@{stored.version}"


def decoder_files(decoder: dict[str, Any]) -> list[str | None]:
    """The decoder's options that may name a file."""
    return [decoder["model"], decoder["transition"], decoder["states"]]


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


def read_states(text: str) -> Any:
    is_json = text.lstrip().startswith("[") or text.endswith(".json")
    return read_document(text, "the states") if is_json else split_list(text)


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
