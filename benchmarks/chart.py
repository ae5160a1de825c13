"""`python -m benchmarks.chart`: draw docs/speed.svg from the saved results of `decoders`."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.saved import RESULTS

# Mid-tones on no background, to read on light and dark pages.
_GREY = "#7a7f87"
_LINES = {
    "Sticky": ("#2f81d6", "o"),
    "No state to prune": ("#1f9470", "s"),
    "No move to prune": ("#c9651a", "^"),
}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "speed",  # the same results give the same file
    "font.size": 11,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _GREY),
}


def ratios(page: str, problem: str) -> dict[int, float]:
    """By the number of states. Where several lengths were timed, the lowest."""
    row = rf"^\| {problem}, ([\d,]+) states x [^|]*\|[^|]*\|[^|]*\| ([\d,.]+)x"
    found = [
        (int(states.replace(",", "")), float(ratio.replace(",", "")))
        for states, ratio in re.findall(row, page, re.MULTILINE)
    ]
    if not found:
        raise ValueError(f"The saved results have no row for {problem!r}.")
    return {states: min(r for s, r in found if s == states) for states, _ in sorted(found)}


def draw(page: str) -> Figure:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="States")
    for problem, (colour, marker) in _LINES.items():
        states, times = zip(*ratios(page, problem).items(), strict=True)
        axes.plot(states, times, color=colour, marker=marker, markersize=5, linewidth=2)
        label, end = f"{problem}, {times[-1]:,.0f}x", (states[-1], times[-1])
        axes.annotate(label, end, (9, 0), textcoords="offset points", color=colour, va="center")
    axes.axhline(1, color=_GREY, linewidth=1)
    for axis, form in ((axes.xaxis, "{x:,.0f}"), (axes.yaxis, "{x:,.0f}x")):
        low, high = axis.get_view_interval()
        ticks = [tick for tick in (1, 3, 10, 30, 100, 300, 1000) if low <= tick <= high]
        axis.set_ticks(ticks, [form.format(x=tick) for tick in ticks])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(color=_GREY, alpha=0.25)
    axes.spines[:].set_visible(False)
    axes.set_title("Finding the best path: times faster than the peer", loc="left")
    figure.supxlabel(re.findall(r"^CPU: .*", page, re.MULTILINE)[0].replace("`", ""), size=9)
    return figure


if __name__ == "__main__":
    with rc_context(_STYLE):
        chart = draw((RESULTS / "decoders.md").read_text("utf-8"))
        file = Path(__file__).parents[1] / "docs" / "speed.svg"
        chart.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})
