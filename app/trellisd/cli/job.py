"""What the commands that decode have in common: from their options to a reader of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trellisd.cli.documents import Server, read_states, read_transition
from trellisd.cli.inputs import hints_from, roles_from
from trellisd.cli.terminal import say
from trellisd.data import Series, Times
from trellisd.errors import InvalidRequest
from trellisd.tables.steps import StepReader


class Job(StepReader):
    def __init__(
        self, decoder: dict[str, Any], roles: dict[str, Any], layout: dict[str, Any], server: Server
    ) -> None:
        settings = {name: given for name, given in decoder.items() if given is not None}
        kinds = [kind for kind in ("probabilities", "scores") if settings.pop(kind, False)]
        self.stored_name = None
        if "model" in settings:
            settings["model"], self.stored_name = server.find_model(settings["model"])
        elif not (kinds or "transition" in settings):
            raise InvalidRequest(
                "Give a --model to decode readings, or a --transition such as switch:2 "
                "to decode columns of scores."
            )
        if "transition" in settings:
            settings["transition"] = read_transition(settings["transition"])
        if "states" in settings:
            settings["states"] = read_states(settings["states"])
        super().__init__(settings, hints_from(layout), roles_from(roles), say, *kinds[:1])


def as_steps(series: Series) -> Any:
    """As a stream's source yields them."""
    if series.columns.numeric:
        return series.values
    columns = list(map(series.cells, range(series.columns.width)))
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def as_times(times: Times) -> list[Any]:
    """Seconds go as dates, so that the server knows their unit."""
    if not times.converted:
        return list(times.values.tolist())
    return list(np.rint(times.values * 1e6).astype("datetime64[us]").astype(str).tolist())


def mention_breaks(lines: Sequence[int], max_gap: float | None) -> None:
    if len(lines):
        cause = "No allowed move" if max_gap is None else "A long gap, or no allowed move,"
        say(
            f"{cause} leads into {len(lines):,} of the steps, so the path restarts "
            f"there. The first is on line {min(lines)}."
        )


def record_settings(records: dict[str, bool]) -> dict[str, Any]:
    return records | {"explain": records["explain"] or records["confidence"]}
