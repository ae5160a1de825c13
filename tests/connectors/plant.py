"""Simulated devices, what an unbroken decode makes of them, and a server that can be killed."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack

import numpy as np

from tests.brokers import wait_for
from tests.servers import free_port, running_server
from trellisd import HMM, decode_path

LAG, START = 3, 1_700_000_000
MODEL = {
    "states": ["off", "idle", "running"],
    "transitions": [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]],
    "emission": {
        "type": "gaussian",
        "features": ["flow"],
        "means": [0, 3, 6],
        "variances": [1] * 3,
    },
}


class Plant:
    def __init__(self, devices, steps):
        model = HMM.from_dict(MODEL)
        self.flows = {
            f"pump-{n:03}": np.ravel(model.sample(steps, seed=n).observations).round(3).tolist()
            for n in range(devices)
        }
        self.changes = {}
        for device, flows in self.flows.items():
            states = decode_path(flows, model=model, lag=LAG).state_ids
            steps = zip([None, *states], states, range(START, 2 * START), strict=False)
            self.changes[device] = [step for step in steps if step[0] != step[1]]

    def messages(self, first, end):
        for step in range(first, end):
            for device, flows in self.flows.items():
                yield device, json.dumps({"time": START + step, "flow": flows[step]})


def changes_in(events):
    """For each device, in the order in which each was first seen."""
    found = {}
    for event in {event["id"]: event for event in events}.values():
        if event["type"] == "change":
            change = event["previous"], event["state_id"], event["time"]
            found.setdefault(event["device"], []).append(change)
    return found


def wait_for_readings(client, fleet, count, explain=str):
    def taken():
        return sum(device["readings"] for device in client.devices(fleet))

    wait_for(lambda: taken() >= count, lambda: f"{taken()} of {count} rows.\n{explain()}")
    assert taken() == count


def certificate(folder):
    """One for 127.0.0.1 that is its own authority, and its key."""
    files = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run([*command.split(), *more], check=True, capture_output=True)
    return files


class KillableServer(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._env, self._port = {"TRELLISD_DATABASE_URL": f"sqlite:///{folder}/db"}, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._start()

    def _start(self):
        self._server = self.enter_context(running_server(self._env, port=self._port))

    def kill_and_start(self):
        os.killpg(self._server.process.pid, signal.SIGKILL)
        self.close()
        self._start()
