"""A small fleet, and reading it as clients do."""

import json
from contextlib import contextmanager
from itertools import count

from tests.service.talk import strict_json

PUMP = {
    "states": ["idle", "running"],
    "transitions": [[0.9, 0.1], [0.1, 0.9]],
    "emission": {"type": "gaussian", "means": [0, 10], "variances": [4, 4]},
    "features": ["amps"],
}
FOLLOW = {"accept": "text/event-stream"}
_numbers = count()


def create(http, **definition):
    """Gives the path of a new fleet. By default each row commits at once."""
    path = f"/v1/fleets/fleet{next(_numbers)}"
    response = http.put(path, json={"model": PUMP, "lag": 0} | definition)
    assert response.status_code == 200, response.text
    return path


def rows(devices, time=0, amps=0):
    return [{"device": str(device), "time": time, "amps": amps} for device in devices]


def send(http, fleet, body, kind=None):
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    headers = {"content-type": kind} if kind else {}
    response = http.post(f"{fleet}/readings", content=content, headers=headers)
    assert response.status_code == 200, response.text
    return strict_json(response.text)


def all_events(http, fleet, **query):
    events = []
    while (page := http.get(f"{fleet}/events", params=query).json())["events"]:
        events, query["after"] = events + page["events"], page["next"]
    return events


@contextmanager
def following(http, fleet, headers=None, **query):
    """Gives an iterator of what each `data` line holds."""

    def read(lines):
        id = None
        for field, _, value in (line.partition(": ") for line in lines):
            id = value if field == "id" else id
            if field == "data":
                event = strict_json(value)
                assert event.get("id", id) == id
                yield event

    with http.stream("GET", f"{fleet}/events", params=query, headers=FOLLOW | (headers or {})) as r:
        assert r.headers["content-type"] == "text/event-stream", r.read()
        yield read(r.iter_lines())
