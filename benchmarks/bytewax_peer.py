"""The peer of fleets: Bytewax with recovery, and a NumPy decoder for each device.

`python bytewax_peer.py FOLDER` reads model.json and calls.jsonl there, and writes result.json.
It needs a Python of its own, as Bytewax has no build for the one that trellisd uses.
"""

import json
import sys
import time
from collections import deque
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
import numpy as np
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import TestingSink, TestingSource, run_main

folder = Path(sys.argv[1])
model = json.loads((folder / "model.json").read_text())
LAG, STATES = model["lag"], model["states"]
MOVES, INITIAL = np.log(model["transitions"]), np.log(model["initial"])
MEANS = np.ravel(model["emission"]["means"])  # of unit Gaussians


def decode(device, row):
    scores = -0.5 * (row["x"] - MEANS) ** 2
    if device is None:
        device = {"best": INITIAL + scores, "state": None}
        device |= {"backs": deque(maxlen=LAG), "times": deque(maxlen=LAG + 1)}
    else:
        offers = device["best"][:, None] + MOVES
        device["backs"].append(offers.argmax(axis=0))
        best = offers.max(axis=0) + scores
        device["best"] = best - best.max()
    device["times"].append(row["time"])
    if len(device["times"]) <= LAG:
        return device, []
    state = device["best"].argmax()
    for back in reversed(device["backs"]):
        state = back[state]
    changed, device["state"] = state != device["state"], state
    return device, [(row["device"], device["times"][0], STATES[state])] * int(changed)


changes = []
flow = Dataflow("fleet")
calls = op.input("calls", flow, TestingSource((folder / "calls.jsonl").read_bytes().splitlines()))
rows = op.key_on("by_device", op.flat_map("rows", calls, json.loads), lambda row: row["device"])
decoded = op.stateful_map("decode", rows, decode)
op.output("out", op.flat_map("changes", decoded, lambda pair: pair[1]), TestingSink(changes))

(recovery := folder / "recovery").mkdir()
init_db_dir(recovery, 1)
began = time.perf_counter()
run_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=RecoveryConfig(recovery))
result = {"seconds": time.perf_counter() - began, "changes": changes}
(folder / "result.json").write_text(json.dumps(result))
