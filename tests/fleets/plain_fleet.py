"""Fleets as the manual states them: a list of rows and a stream's checkpoint for each device."""

from dataclasses import dataclass, field

import numpy as np

from trellisd import HMM, FixedLagDecoder

LEVELS = HMM.from_dict(
    {
        "states": ["off", "low", "high"],
        "transitions": [[0.9, 0.1, 0], [0.05, 0.9, 0.05], [0, 0.1, 0.9]],
        "emission": {
            "type": "gaussian",
            "features": ["x"],
            "means": [0, 2, 4],
            "variances": [1, 1, 1],
        },
    }
)


def row(time, x, device="a"):
    return {"device": device, "time": time, "x": x}


def run_of(levels, device="a", first=0):
    return [row(first + t, x, device) for t, x in enumerate(levels)]


def changes(events):
    """Each device's list of (time, state_id, previous)."""
    found = {}
    for event in events:
        if event["type"] == "change":
            change = event["time"], event["state_id"], event["previous"]
            found.setdefault(event["device"], []).append(change)
    return found


def changes_along(times, states):
    triples = zip(times, states, [None, *states], strict=False)
    return [triple for triple in triples if triple[1] != triple[2]]


def simulated_rows(seed, devices, steps):
    """In order of time, with the devices shuffled."""
    random = np.random.default_rng(seed)
    readings = [LEVELS.sample(steps, seed * 10_000 + d).observations for d in range(devices)]
    return [
        row(t, float(np.ravel(readings[d][t])[0]), f"d{d}")
        for t in range(steps)
        for d in random.permutation(devices).tolist()
    ]


@dataclass
class Device:
    committed: list = field(default_factory=list)  # rows, as (time, reading, arrival)
    states: list = field(default_factory=list)
    waiting: list = field(default_factory=list)
    checkpoint: str | None = None
    late: int = 0


class PlainFleet:
    def __init__(self, model, **settings):
        self.settings, self.devices = {"model": model, **settings}, {}

    def take(self, rows, now=0):
        answer = {"taken": 0, "repeats": 0, "late": 0, "late_rows": [], "refused": []}
        for number, given in sorted(enumerate(rows), key=lambda pair: pair[1]["time"]):
            device, time = self.devices.setdefault(given["device"], Device()), given["time"]
            reading = {name: given.get(name) for name in self.settings["model"].columns.names}
            if device.committed and time < device.committed[-1][0]:
                device.late += 1
                answer["late"] += 1
                answer["late_rows"] = sorted([*answer["late_rows"], number])
            elif any(each[:2] == (time, reading) for each in device.committed + device.waiting):
                answer["repeats"] += 1
            else:
                answer["taken"] += 1
                device.waiting = sorted([*device.waiting, (time, reading, now)], key=lambda r: r[0])
        for name in {given["device"] for given in rows}:
            self._decode(self.devices[name], 0)
        return answer

    def flush(self, arrived_by=np.inf):
        for device in self.devices.values():
            due = [at + 1 for at, each in enumerate(device.waiting) if each[2] <= arrived_by]
            self._decode(device, max(due, default=0))

    def changes(self):
        return {
            name: changes_along([each[0] for each in device.committed], device.states)
            for name, device in self.devices.items()
            if device.states
        }

    def _decode(self, device, flushed):
        if not device.waiting:
            return
        decoder = FixedLagDecoder(checkpoint=device.checkpoint, **self.settings)
        times, readings, _ = zip(*device.waiting, strict=True)
        states = decoder.extend(list(readings), times=list(times)).state_ids
        if flushed:
            states += decoder.flush(len(device.committed) + flushed - 1).state_ids
        device.states += states
        device.committed += device.waiting[: len(states)]
        del device.waiting[: len(states)]
        device.checkpoint = decoder.checkpoint().token
