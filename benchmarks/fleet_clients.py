"""The senders and watchers of the fleet fault run. They follow only the documented rules."""

import json
import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

KEYS = {"TRELLISD_API_KEYS": "full", "TRELLISD_INGEST_KEYS": "send", "TRELLISD_READ_KEYS": "read"}
FLEET = "/v1/fleets/fault-run"
MEANS = np.array([0.0, 2.0, 4.0, 6.0])
GROUP = 100  # devices in a call
STEPS = 10  # of each: more than the lag, so that a call that is sent again is partly late
_PATIENCE_SECONDS = 2  # less than a freeze, so that a frozen replica wakes to calls that are stale
_PROCESSES = multiprocessing.get_context("spawn")


def client(url: str, key: str, timeout: float = 60) -> httpx.Client:
    headers = {"authorization": f"Bearer {key}"}
    return httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)


def readings(seed: int, group: int, turn: int) -> np.ndarray:
    """Steps x devices. They are noisy, so that a row that is lost or doubled moves commits."""
    chance = np.random.default_rng([seed, group, turn])
    return MEANS[chance.integers(len(MEANS), size=GROUP)] + chance.normal(size=(STEPS, GROUP))


class Sender:
    """A process that sends for some groups in turn. Only its count of answers outlives a kill."""

    def __init__(self, url: str, seed: int, groups: range) -> None:
        self._url, self._seed, self.groups = url, seed, groups
        # Answers; of them, those to rows that were stored already; and whether to stop.
        self._shared = _PROCESSES.RawArray("q", 3)

    @property
    def answered(self) -> int:
        return self._shared[0]

    @property
    def stored_before(self) -> int:
        return self._shared[1]

    def start(self) -> None:
        arguments = self._url, self._seed, self.groups, self._shared
        self._process = _PROCESSES.Process(target=_send, args=arguments, daemon=True)
        self._process.start()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def finish(self) -> None:
        self._shared[2] = 1
        self._process.join(120)
        assert self._process.exitcode == 0, "A sender failed."

    def turns(self, group: int) -> int:
        """How many of a group's calls were answered."""
        return len(range(self.groups.index(group), self.answered, len(self.groups)))


def _send(url: str, seed: int, groups: range, shared: Any) -> None:
    with client(url, KEYS["TRELLISD_INGEST_KEYS"], _PATIENCE_SECONDS) as http:
        while True:  # at least once, as a killed sender may have left a call unanswered
            turn, place = divmod(shared[0], len(groups))
            first = groups[place] * GROUP
            rows = [
                {"device": f"d{first + at}", "time": turn * STEPS + step, "value": value}
                for step, values in enumerate(readings(seed, groups[place], turn).tolist())
                for at, value in enumerate(values)
            ]
            receipt = _until_answered(http, rows)
            assert receipt["taken"] in (0, len(rows)), f"A call was taken in part: {receipt}"
            shared[0], shared[1] = shared[0] + 1, shared[1] + (receipt["taken"] == 0)
            if shared[2]:
                return
            time.sleep(0.05)


def _until_answered(http: httpx.Client, rows: list[dict[str, Any]]) -> Any:
    while True:
        with suppress(httpx.TransportError):
            response = http.post(f"{FLEET}/readings", json=rows)
            if response.status_code not in (502, 503, 504):
                return response.raise_for_status().json()
        time.sleep(0.05)


class Watcher(threading.Thread):
    """Keeps each event's JSON, and reconnects with the last id that it saw."""

    def __init__(self, url: str, start: str, by_socket: bool) -> None:
        super().__init__(daemon=True)
        self.events: list[str] = []
        self.connections = 0
        self.stopping = False
        self._url, self._first, self._by_socket = url, start, by_socket

    @property
    def last_id(self) -> str:
        return json.loads(self.events[-1])["id"] if self.events else self._first

    def run(self) -> None:
        while not self.stopping:
            with suppress(httpx.TransportError, WebSocketException, OSError):
                for text in self._messages() if self._by_socket else self._server_sent():
                    if '"device"' in text:  # else an error, after which the server hangs up
                        self.events.append(text)
            time.sleep(0.1)

    def _server_sent(self) -> Iterator[str]:
        headers = {"accept": "text/event-stream", "last-event-id": self.last_id}
        with (
            client(self._url, KEYS["TRELLISD_READ_KEYS"], 20) as http,
            http.stream("GET", f"{FLEET}/events", headers=headers) as response,
        ):
            self.connections += response.is_success
            rest = ""
            for chunk in response.iter_text():
                *whole, rest = (rest + chunk).split("\n\n")  # a cut may leave half an event
                yield from (event.partition("data: ")[2] for event in whole)

    def _messages(self) -> Iterator[str]:
        url = f"{self._url.replace('http', 'ws')}{FLEET}/stream?after={self.last_id}"
        headers = {"authorization": f"Bearer {KEYS['TRELLISD_READ_KEYS']}"}
        with connect(url, additional_headers=headers, proxy=None) as socket:
            self.connections += 1
            yield from map(str, socket)
