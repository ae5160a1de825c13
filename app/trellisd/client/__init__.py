"""A client for a trellisd server. It loads no decoder, so it imports quickly."""

from trellisd.client.clients import AsyncClient, Client
from trellisd.client.problems import ServerFault, Unreachable
from trellisd.client.streams import AsyncStream, Stream
from trellisd.wire.messages import Commits
from trellisd.wire.replies import (
    Fit,
    ModelVersion,
    Path,
    Posterior,
    Record,
    Sample,
    Stationary,
    StoredModel,
    Tuning,
)

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Client",
    "Commits",
    "Fit",
    "ModelVersion",
    "Path",
    "Posterior",
    "Record",
    "Sample",
    "ServerFault",
    "Stationary",
    "StoredModel",
    "Stream",
    "Tuning",
    "Unreachable",
]
