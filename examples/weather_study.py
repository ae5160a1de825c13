"""What a friend's moods say about the weather: three Bayesian fits, with a forest plot of each.

    python examples/weather_study.py

Writes weather_study.png, and needs matplotlib (`pip install "trellisd[plot]"`).
"""

from matplotlib.figure import Figure

from trellisd import HMM, fit

WEATHER = HMM.from_dict(
    {
        "states": ["rainy", "sunny"],
        "transitions": [[0.6, 0.4], [0.2, 0.8]],
        "emission": {
            "type": "categorical",
            "symbols": ["grumpy", "happy"],
            "probabilities": [[0.6, 0.4], [0.2, 0.8]],
        },
    }
)
# The other four parameters are one minus these.
PARAMETERS = {
    "transitions[0,0]": ("rain after rain", 0.6),
    "transitions[1,1]": ("sun after sun", 0.8),
    "probabilities[0,0]": ("grumpy in rain", 0.6),
    "probabilities[1,1]": ("happy in sun", 0.8),
}


def from_weather(days):
    return fit(labels=[days.state_ids], method="bayes", priors={"transitions": 4})


def from_weather_and_moods(days):
    return fit([days.observations], labels=[days.state_ids], emission="categorical", method="bayes")


def from_moods(days):
    """States are ordered by their mean symbol, so the grumpier one is called rainy."""
    return fit([days.observations], states=WEATHER.states, emission="categorical", method="bayes")


def report(title, result, axes, field=""):
    """Print and plot the mean and 95% interval of the parameters whose names start with `field`."""
    rows = [row for row in result.posterior if row["name"] in PARAMETERS]
    rows = [row for row in rows if row["name"].startswith(field)]
    print(f"\n{title}: {result.stopped} after {result.iterations:,} sweeps a chain")
    for place, row in enumerate(rows):
        label, truth = PARAMETERS[row["name"]]
        print(
            f"  {label:16} {row['mean']:.2f} ({row['low']:.2f} to {row['high']:.2f}), truly {truth}"
            f"   sd {row['sd']:.3f}   R-hat {row['r_hat']:.3f}   ESS {row['ess']:,.0f}"
        )
        axes.plot([row["low"], row["high"]], [place, place], color="C0")
        axes.plot(row["mean"], place, "o", color="C0")
        axes.plot(truth, place, "x", color="C3")
    axes.set_yticks(range(len(rows)), [PARAMETERS[row["name"]][0] for row in rows])
    axes.set(title=title, xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))


def main():
    days, more_days = WEATHER.sample(1000, seed=2), WEATHER.sample(20_000, seed=2)
    figure = Figure(figsize=(7, 8), layout="constrained")
    a, b, c, d = figure.subplots(4, sharex=True, height_ratios=[1, 1, 2, 2])
    report("(a) From 1,000 days of weather", from_weather(days), a)
    report("(b) From their weather and moods", from_weather_and_moods(days), b, "probabilities")
    report("(c) From their moods alone", from_moods(days), c)
    report("(d) From 20,000 days of moods alone", from_moods(more_days), d)
    d.set_xlabel("probability: posterior mean and 95% interval; the cross is the truth")
    figure.savefig("weather_study.png", dpi=120)
    print("\nWrote weather_study.png")


if __name__ == "__main__":
    main()
