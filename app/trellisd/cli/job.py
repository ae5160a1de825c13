"""What decode, tune and stream have in common: settings from options, and steps from a table."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from trellisd.cli.columns import (
    as_rows,
    check_header,
    choose_columns,
    find_columns,
    hints_from,
    mention_blank_rows,
    read_readings,
    refuse_cells,
)
from trellisd.cli.documents import Server, read_states, read_transition
from trellisd.cli.terminal import say
from trellisd.errors import InvalidRequest
from trellisd.tables import Table

_EXPLANATION = ("score", "transition_cost", "cumulative_score", "break")


class Job:
    """Works on the model's JSON form, so that `stream` need not load the decoders."""

    def __init__(self, decoder: dict[str, Any], layout: dict[str, Any], server: Server) -> None:
        self.settings = settings = {k: given for k, given in decoder.items() if given is not None}
        self.columns: list[int] = []
        self.stored_name = None
        self._probabilities = settings.pop("probabilities")
        scores = settings.pop("scores") or self._probabilities
        if "model" in settings:
            settings["model"], self.stored_name = server.find_model(settings["model"])
        elif not (scores or "transition" in settings):
            raise InvalidRequest(
                "Give a --model to decode readings, or a --transition such as switch:2 "
                "to decode columns of scores."
            )
        if "transition" in settings:
            settings["transition"] = read_transition(settings["transition"])
        if "states" in settings:
            settings["states"] = read_states(settings["states"])
        model = settings.get("model", {})
        emission = model.get("emission")
        parts = _parts_of(emission)
        self.form: Literal["scores", "observations"] = "observations"
        expected: Any = [name for part in parts for name in _names_in(part.get("features"))]
        expected = expected or model.get("features")
        if scores or not emission:
            self.form, expected, parts = "scores", model.get("states") or settings.get("states"), []
        # For each feature, its symbols if it has any.
        self._symbols = [
            _names_in(part.get("symbols"))
            for part in parts
            for _ in _names_in(part.get("features")) or [""]
        ]
        self.hints = hints_from(layout, _names_in(expected))

    def pick_columns(self, table: Table, taken: Sequence[int] = ()) -> None:
        names = self.hints.names
        words = any(self._symbols)
        self.columns = find_columns(table, names) if names else choose_columns(table, words, taken)
        mention_blank_rows(table, self.columns)
        names = [table.names[column] for column in self.columns]
        if self.form == "scores" and table.headed and "model" not in self.settings:
            self.settings.setdefault("states", names)
        if not words:
            self._symbols = [[]] * len(names)
        elif len(names) != len(self._symbols):
            raise InvalidRequest(
                f"The model reads {len(self._symbols)} of the columns, not {len(names)}."
            )
        check_header(table, self.hints, self._symbols[0])

    def read_steps(self, table: Table, live: bool = False) -> Any:
        """On a `live` feed, which nobody can mend, any unreadable cell is a missing reading."""
        if self.form == "observations":
            readings = read_readings(table, self.columns, list(map(bool, self._symbols)), live)
            for column, cells, symbols in zip(self.columns, readings, self._symbols, strict=True):
                known = {None, *symbols}
                if (
                    live
                    and symbols
                    and (rows := [t for t, c in enumerate(cells) if c not in known])
                ):
                    say(table.note_missing(rows, column, "is not a symbol of the model"))
                    cells[:] = [cell if cell in known else None for cell in cells]
            return as_rows(readings)
        notes: list[str] = []
        steps = table.numbers(self.columns, notes, any_text=live)
        empty = np.isnan(steps)
        no_evidence = empty.all(axis=1, keepdims=True)
        if notes:  # with one score unknown, the others say nothing
            no_evidence |= table.failures(self.columns)[:, None]
        refuse_cells(
            table,
            self.columns,
            empty & ~no_evidence,
            "is empty, but others in its row are not. Rule a state out with a score of -inf or a "
            "probability of 0, or leave the whole row empty",
        )
        if self._probabilities:
            improbable = (steps < 0) | (steps > 1)
            refuse_cells(table, self.columns, improbable, "is not a probability from 0 to 1")
            with np.errstate(divide="ignore"):
                np.log(steps, out=steps)
        np.copyto(steps, 0, where=no_evidence)
        say(*notes)
        return steps

    def local_settings(self) -> dict[str, Any]:
        """The settings as the decoders in this process take them."""
        if "model" not in self.settings:
            return self.settings
        from trellisd.hmm import HMM

        return self.settings | {"model": HMM.from_dict(self.settings["model"])}


def _parts_of(emission: Any) -> list[dict[str, Any]]:
    parts = emission.get("parts", [emission]) if isinstance(emission, dict) else []
    return [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []


def _names_in(listed: Any) -> list[str]:
    """Of a document that is not validated yet: the decoder or the server will do that."""
    items = listed if isinstance(listed, list) else []
    return [str(item.get("id") if isinstance(item, dict) else item) for item in items]


def mention_breaks(lines: Sequence[int]) -> None:
    if len(lines):
        say(
            f"No allowed move leads into {len(lines):,} of the steps, so the path restarts "
            f"there. The first is on line {lines[0]}."
        )


def record_settings(records: dict[str, bool]) -> dict[str, Any]:
    return {
        "explain": records["explain"] or records["confidence"],
        "confidence": records["confidence"],
    }


def result_names(records: dict[str, bool]) -> list[str]:
    return ["state_id", *["confidence"] * records["confidence"], *_EXPLANATION * records["explain"]]


def result_columns(result: Any, records: dict[str, bool]) -> list[Sequence[Any]]:
    """The cells under `result_names`, from a path or from a stream's commits."""
    return [result.state_ids] + [
        [int(record.is_break) for record in result.steps]
        if name == "break"
        else [getattr(record, name) for record in result.steps]
        for name in result_names(records)[1:]
    ]
