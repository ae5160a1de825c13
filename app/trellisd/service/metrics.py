"""Prometheus metrics. With several workers, the supervisor adds up their samples."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from trellisd.service.tally import Tally

# By the metric's type and name, and the sample's name and labels.
Samples = dict[tuple[str, str, str, tuple[tuple[str, str], ...]], float]

_REGISTRY = CollectorRegistry()
_SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"trellisd_{name}", meaning, labels, registry=_REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"trellisd_{name}", meaning, labels, registry=_REGISTRY)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(f"trellisd_{name}", meaning, labels, registry=_REGISTRY, buckets=_SECONDS)


streams = _counter("streams", "Streams started.")
streams_open = _gauge("streams_open", "Streams open now.")
stream_bytes = _gauge("stream_bytes", "Memory that the open streams hold.")
buffered_bytes = _gauge("buffered_bytes", "Memory that large requests and replies hold.")
jobs_open = _gauge("jobs_open", "Large calls that are running or queued.")
errors = _counter("errors", "Refusals and faults.", "interface", "code")
request_seconds = _histogram("request_seconds", "Time to answer an HTTP call.", "call")
message_seconds = _histogram("message_seconds", "Time to answer a stream message, 1 in 16.")
_steps = _counter("steps", "Steps taken in.", "interface")
_commits = _counter("commits", "States decided.", "interface")
_breaks = _counter("breaks", "Segments restarted.", "interface")
watchers_open = _gauge("watchers_open", "Clients that follow or wait for a fleet's events.")
_fleet_rows = _counter("fleet_rows", "Rows sent to a fleet.", "fleet", "outcome")
_fleet_events = _counter("fleet_events", "Events that a fleet made.", "fleet")
_fleet_devices = _gauge("fleet_devices", "A fleet's devices.", "fleet", "status")
_fleet_bytes = _gauge("fleet_bytes", "Memory that a fleet holds.", "fleet")


def publish(tally: Tally, interface: str) -> None:
    """Move a tally into the counters, which are too slow to touch at every step."""
    for counter, count in zip((_steps, _commits, _breaks), tally.take(), strict=True):
        counter.labels(interface).inc(count)


class FleetCounts:
    """Turns what one fleet process reports into metrics."""

    def __init__(self) -> None:
        self._before: dict[tuple[str, ...], int] = {}

    def publish(self, stats: dict[str, dict[str, Any]]) -> None:
        for name in {labels[0] for labels in self._before} - stats.keys():
            for metric in _fleet_rows, _fleet_events, _fleet_devices, _fleet_bytes:
                metric.remove_by_labels({"fleet": name})
        before, self._before = self._before, {}

        def count(counter: Counter, now: int, *labels: str) -> None:
            last, self._before[labels] = before.get(labels, 0), now
            counter.labels(*labels).inc(now - last if now >= last else now)  # else a new fleet

        for name, fleet in stats.items():
            _fleet_bytes.labels(name).set(fleet["bytes"])
            for status, devices in fleet["devices"].items():
                _fleet_devices.labels(name, status).set(devices)
            count(_fleet_events, fleet["events"], name)
            for outcome, rows in fleet["rows"].items():
                count(_fleet_rows, rows, name, outcome)


def samples() -> Samples:
    """This process's, without the times of creation, which do not add up."""
    return {
        (metric.type, metric.name, sample.name, tuple(sample.labels.items())): sample.value
        for metric in _REGISTRY.collect()
        for sample in metric.samples
        if not sample.name.endswith("_created")
    }


def total(parts: Iterable[Samples]) -> Samples:
    sums: Samples = {}
    for part in parts:
        for key, value in part.items():
            alike = key[1] == "trellisd_fleet_devices"  # every worker holds them all
            sums[key] = max(sums.get(key, 0), value) if alike else sums.get(key, 0) + value
    return sums


def lasting(part: Samples) -> Samples:
    """What still counts once its process has ended."""
    return {key: value for key, value in part.items() if key[0] != "gauge"}


def exposition(shown: Samples) -> bytes:
    by_name = {metric.name: metric for metric in _REGISTRY.collect()}
    for metric in by_name.values():
        metric.samples = []
    for (_, name, sample, labels), value in shown.items():
        by_name[name].add_sample(sample, dict(labels), value)
    collector: Any = SimpleNamespace(collect=by_name.values)
    return generate_latest(collector)
