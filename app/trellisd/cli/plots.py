"""The pictures that --plot draws."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from trellisd.cli.outputs import opened_output
from trellisd.cli.terminal import say

if TYPE_CHECKING:
    from trellisd.hmm import HMM
    from trellisd.tuning import Tuning

_MAX_PANELS = 12
_MAX_POINTS = 20_000  # in a panel; more could not be told apart
_MAX_INTERVALS = 40  # in a panel
_PROBABILITIES = ("initial", "transitions", "probabilities", "weights")
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def _panels(path: Path, heights: Sequence[float], sharex: bool = True) -> Iterator[Any]:
    """Panels one above the other, `heights` inches high, saved to `path` at the end."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, sum(heights) + 1), layout="constrained")
        grid = figure.subplots(len(heights), sharex=sharex, squeeze=False, height_ratios=heights)
        yield grid[:, 0]
        with opened_output(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def draw_states(path: Path, names: Sequence[str], readings: Any, state_ids: Sequence[str]) -> None:
    """Each column against the step, coloured by state."""
    steps = np.arange(0, len(state_ids), -(-len(state_ids) // _MAX_POINTS))
    states, codes = np.unique([state_ids[step] for step in steps.tolist()], return_inverse=True)
    palette = matplotlib.colormaps["tab10" if len(states) <= 10 else "turbo"]
    colours = palette(
        np.arange(len(states)) if len(states) <= 10 else np.linspace(0, 1, len(states))
    )
    rows = np.array([readings[step] for step in steps], object).reshape(len(steps), -1)
    columns = [
        np.array(["(missing)" if cell is None else cell for cell in each]) for each in rows.T
    ]
    if len(columns) > _MAX_PANELS:
        say(f"The plot shows the first {_MAX_PANELS} of {len(columns)} columns.")
    with _panels(path, [1.8] * min(len(columns), _MAX_PANELS)) as panels:
        for panel, name, column in zip(panels, names, columns, strict=False):
            order = np.argsort(column)  # symbols take their places on the axis in this order
            panel.scatter(steps[order], column[order], s=8, c=colours[codes[order]], linewidths=0)
            panel.set_ylabel(name[:30])
        panels[-1].set_xlabel("step")
        if len(states) <= 20:
            dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
            labels = [state[:30] for state in states]
            panels[0].figure.legend(dots, labels, loc="outside upper center", ncols=7)


def draw_fit(path: Path, model: "HMM", posterior: Any, sequences: list[Any]) -> None:
    if posterior:
        _draw_forest(path, posterior)
    elif sequences:
        from trellisd.trellis import decode_path

        states = decode_path(sequences[0], model=model, explain=False).state_ids
        draw_states(path, model.features or ["reading"] * _MAX_PANELS, sequences[0], states)
    else:
        say("Nothing was drawn: a plain chain has no readings.")


def _draw_forest(path: Path, posterior: list[dict[str, Any]]) -> None:
    """Each parameter's mean and 95% interval. Those of one scale share a panel."""
    by_kind, by_feature = defaultdict(list), defaultdict(list)
    for row in posterior:
        kind, _, place = row["name"].rpartition("[")
        by_kind[kind].append(row)
        by_feature[kind, "" if kind.endswith(_PROBABILITIES) else place.partition(",")[2]].append(
            row
        )
    kinds = by_feature if len(by_feature) <= _MAX_PANELS else by_kind
    groups = [rows[:_MAX_INTERVALS] for rows in kinds.values()]
    if sum(map(len, groups)) < len(posterior):
        say(f"The plot shows the first {_MAX_INTERVALS} parameters of each kind.")
    with _panels(path, [0.25 * len(rows) + 0.3 for rows in groups], sharex=False) as panels:
        for panel, rows in zip(panels, groups, strict=True):
            names = [row["name"] for row in rows]
            panel.hlines(names, [row["low"] for row in rows], [row["high"] for row in rows])
            panel.plot([row["mean"] for row in rows], names, "o")
            panel.set_ylim(len(rows) - 0.5, -0.5)
        panels[-1].set_xlabel("posterior mean and central 95% interval")


def draw_lag_curve(path: Path, tuning: "Tuning") -> None:
    best = tuning.recommended
    measures = ["agreement", *["accuracy"] * (best.accuracy is not None), "switches"]
    lags = sorted({row.lag or 0 for row in tuning.rows})
    with _panels(path, [2.2] * len(measures)) as panels:
        for panel, measure in zip(panels, measures, strict=True):
            for weight in dict.fromkeys(row.transition_weight for row in tuning.rows):
                rows = [row for row in tuning.rows if row.transition_weight == weight]
                places = [lags.index(row.lag or 0) for row in rows]
                values = [getattr(row, measure) for row in rows]
                panel.plot(places, values, ".-", label=f"weight {weight:g}")
            if best.lag is not None:
                place, value = lags.index(best.lag), getattr(best, measure)
                panel.plot(place, value, "ko", fillstyle="none", ms=12, label="recommended")
            if measure != "switches":
                panel.yaxis.set_major_formatter(PercentFormatter(1))
            panel.set_ylabel(measure)
        panels[-1].set_xticks(range(len(lags)), map(str, lags))
        panels[-1].set_xlabel("lag")
        entries = panels[0].get_legend_handles_labels()
        panels[0].figure.legend(*entries, loc="outside upper center", ncols=4)
