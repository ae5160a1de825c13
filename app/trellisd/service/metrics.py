"""Prometheus metrics. With several workers they meet in a folder that `serve` makes."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from trellisd.service.tally import Tally

_REGISTRY = CollectorRegistry()
_SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"trellisd_{name}", meaning, labels, registry=_REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"trellisd_{name}", meaning, registry=_REGISTRY, multiprocess_mode="livesum")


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


def exposition() -> bytes:
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if folder is None:
        return generate_latest(_REGISTRY)
    for file in Path(folder).glob("gauge_livesum_*.db"):
        worker = int(file.stem.rpartition("_")[2])
        try:
            os.kill(worker, 0)
        except OSError:  # it was killed, and its streams went with it
            mark_process_dead(worker)  # type: ignore[no-untyped-call]
    merged = CollectorRegistry()
    MultiProcessCollector(merged)  # type: ignore[no-untyped-call]
    return generate_latest(merged)
