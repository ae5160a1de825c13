"""What a call may use and what it gives back, in the server or in a job process."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from trellisd.hmm import HMM
from trellisd.service.config import Config
from trellisd.service.tally import Tally
lazy from trellisd.store import ModelStore


class AdmittedCall(NamedTuple):
    """A call that is within the limits, and has not run yet."""

    work: float  # rough nanoseconds
    run: Callable[[], Any]


class CallContext:
    def __init__(
        self, config: Config, report: Callable[[dict[str, Any]], None] = lambda progress: None
    ) -> None:
        self.limits = config
        self.report = report
        self.tally = Tally()
        self._store: ModelStore | None = None
        self._lock = threading.Lock()

    @property
    def store(self) -> ModelStore:
        with self._lock:
            if self._store is None:
                config = self.limits
                self._store = ModelStore(
                    config.database_url,
                    max_models=config.max_models,
                    max_versions=config.max_model_versions,
                    max_bytes=config.max_model_bytes,
                    timeout=config.database_seconds,
                )
            return self._store

    def find_model(self, reference: str) -> HMM:
        return self.store.get(reference).model
