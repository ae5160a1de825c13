"""A made-up log of several pumps, and the model that it was drawn from."""

import numpy as np
import pandas as pd

from trellisd import HMM, decode_path

EMISSION = {"type": "gaussian", "features": ["flow"], "means": [0, 3], "variances": [1, 1]}
RATES = {
    "states": ["idle", "run"],
    "transition_rates": [[0, 0.01], [0.02, 0]],
    "emission": EMISSION,
}
TIMED = HMM.from_dict(RATES)
PLAIN = HMM.from_dict(
    {"states": ["idle", "run"], "transitions": [[0.9, 0.1], [0.1, 0.9]], "emission": EMISSION}
)


def pump_log(pumps=4, steps=150, seed=0):
    """In order of time, as a fleet would write it."""
    random, parts = np.random.default_rng(seed), []
    for pump in range(pumps):
        seconds = np.cumsum(random.integers(1, 20, steps))
        drawn = TIMED.sample(times=seconds, seed=seed + pump)
        part = {
            "pump": f"p{pump}",
            "time": pd.Timestamp("2026-03-02 08:00") + pd.to_timedelta(seconds, "s"),
            "flow": np.ravel(drawn.observations).round(3),
            "truth": drawn.state_ids,
        }
        parts.append(pd.DataFrame(part))
    return pd.concat(parts).sort_values("time", kind="stable").reset_index(drop=True)


def each_pump(log, model, **settings):
    """Each pump's rows in order of time, and their path."""
    for _, rows in log.sort_values("time").groupby("pump"):
        yield rows, decode_path(rows[["flow"]], model=model, times=rows["time"], **settings)


def states_of(log, model, **settings):
    parts = [
        pd.Series(path.state_ids, rows.index) for rows, path in each_pump(log, model, **settings)
    ]
    return pd.concat(parts)[log.index].tolist()
