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


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"trellisd_{name}", meaning, registry=_REGISTRY)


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


def publish(tally: Tally, interface: str) -> None:
    """Move a tally into the counters, which are too slow to touch at every step."""
    for counter, count in zip((_steps, _commits, _breaks), tally.take(), strict=True):
        counter.labels(interface).inc(count)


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
            sums[key] = sums.get(key, 0) + value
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
