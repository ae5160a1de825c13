"""The pictures that --plot draws."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from trellisd.cli.outputs import opened_output
from trellisd.cli.terminal import say
from trellisd.data.zones import find_zone
lazy from trellisd.data import Series
lazy from trellisd.hmm import HMM
lazy from trellisd.tables.decoding import Decoded, split_steps
lazy from trellisd.tables.sequences import Sequences
lazy from trellisd.tables.training import Training
lazy from trellisd.trellis import decode_path
lazy from trellisd.tuning import Tuning
lazy from trellisd.wire.evaluation import Evaluation

_MAX_PANELS = 12
_MAX_POINTS = 20_000  # in a panel; more could not be told apart
_MAX_INTERVALS = 40  # in a panel
_DATES = 1e8, 1e10  # seconds that are drawn as dates, from 1973 on; fewer are durations
_PROBABILITIES = ("initial", "transitions", "probabilities", "weights")
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def _panels(
    path: Path, heights: Sequence[float], sharex: bool = True, width: float = 10
) -> Iterator[Any]:
    """Panels one above the other, `heights` inches high, saved to `path` at the end."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, sum(heights) + 1), layout="constrained")
        grid = figure.subplots(len(heights), sharex=sharex, squeeze=False, height_ratios=heights)
        yield grid[:, 0]
        with opened_output(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def draw_states(
    path: Path,
    sequences: Sequences,
    steps: Sequence[Series],
    names: Sequence[str],
    ids: Sequence[str],
    states: Sequence[Any],
) -> None:
    """Each named column against time, coloured by state, for the first few of the `sequences`.

    `steps` and `states` have an item for each of those, and states are places in `ids`.
    """
    columns = range(min(len(names), _MAX_PANELS))
    shown = range(min(len(steps), _MAX_PANELS // len(columns)))
    if len(columns) < len(names):
        say(f"The plot shows the first {len(columns)} of {len(names)} columns.")
    if len(shown) < len(sequences):
        say(f"The plot shows the first {len(shown)} of {len(sequences):,} sequences.")
    used = np.unique(np.concatenate([states[number] for number in shown]))
    palette = matplotlib.colormaps["tab10" if len(used) <= 10 else "turbo"]
    colours = palette(np.arange(len(used)) if len(used) <= 10 else np.linspace(0, 1, len(used)))
    heights = [1.8 if len(shown) * len(columns) < 7 else 1.2] * len(shown) * len(columns)
    with _panels(path, heights, sharex=len(shown) == 1) as panels:
        for panel, (number, column) in zip(panels, product(shown, columns), strict=True):
            thinned = slice(None, None, -(-len(steps[number]) // _MAX_POINTS))
            own = steps[number][thinned]
            cells = np.array(["(missing)" if c is None else c for c in own.cells(column)])
            places = _time_axis(panel, own, sequences.timezone, thinned.step)
            order = np.argsort(cells)  # symbols take their places on the axis in this order
            shades = colours[np.searchsorted(used, states[number][thinned])]
            panel.scatter(places[order], cells[order], s=8, c=shades[order], linewidths=0)
            panel.set_ylabel(names[column][:30])
            if sequences.by and not column:
                panel.set_title(sequences.name(number)[:60], loc="left", fontsize="medium")
        times = ", ".join(sequences.table.names[column] for column in sequences.time)
        panels[-1].set_xlabel(times[:60] or "step")
        if len(used) <= 20:
            dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
            labels = [ids[state][:30] for state in used]
            panels[0].figure.legend(dots, labels, loc="outside upper center", ncols=7)


def _time_axis(panel: Any, steps: Series, timezone: str | None, stride: int) -> Any:
    """Where the steps stand on the panel: at their dates, their times or their numbers."""
    if steps.times is None:
        return stride * np.arange(len(steps))
    values = steps.times.values
    if not (steps.times.in_seconds and _DATES[0] < values[0] <= values[-1] < _DATES[1]):
        return values
    zone = find_zone(timezone or "UTC")
    panel.xaxis.set_major_locator(ticks := AutoDateLocator(zone))  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_formatter(ConciseDateFormatter(ticks, zone, show_offset=False))  # type: ignore[no-untyped-call]
    first = datetime.fromtimestamp(values[0], zone)
    panel.set_title(f"from {first:%Y-%m-%d %H:%M}", loc="right", fontsize="small")
    return (values * 1e6).astype("datetime64[us]")


def draw_decoded(path: Path, decoded: Decoded, series: Series, names: Sequence[str]) -> None:
    sequences, states = decoded.sequences, decoded.states()
    first = range(min(len(sequences), _MAX_PANELS))
    steps = split_steps(sequences, series, None, "scores", first)
    own = [states[span] for span in sequences.spans()[: len(first)]]
    draw_states(path, sequences, steps, names, decoded.ids, own)


def draw_fit(
    path: Path, model: HMM, posterior: Any, training: Training, max_gap: float | None
) -> None:
    if posterior:
        _draw_forest(path, posterior)
    elif model.emission:
        sequences = training.tables[0]
        steps = training.sequences[: min(len(sequences), _MAX_PANELS)]
        states = [decode_path(each, model=model, max_gap=max_gap).indices for each in steps]
        names = training.features or ["reading"] * model.emission.width
        draw_states(path, sequences, steps, names, model.states, states)
    else:
        say("Nothing was drawn: a plain chain has no readings.")


def draw_confusion(path: Path, report: Evaluation) -> None:
    """Each true state's steps, shaded by the share that each decoded state got."""
    counts, labels = np.array(report.confusion), [state[:30] for state in report.states]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(3 + 0.5 * len(counts), 9)
    with _panels(path, [side], width=side + 2) as (panel,):
        image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        panel.figure.colorbar(image, format=PercentFormatter(1), label="share of the true state")
        if len(counts) <= 40:
            panel.set_xticks(range(len(counts)), labels, rotation=30, ha="right")
            panel.set_yticks(range(len(counts)), labels)
        for (true, found), count in np.ndenumerate(counts) if len(counts) <= 12 else ():
            ink = "white" if shares[true, found] > 0.5 else "black"
            panel.text(found, true, f"{count:,}", ha="center", va="center", color=ink)
        title = f"accuracy {report.accuracy:.2%}, macro-F1 {report.macro_f1:.3f}"
        panel.set(xlabel="decoded", ylabel="true", title=title)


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


def draw_lag_curve(path: Path, tuning: Tuning) -> None:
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
