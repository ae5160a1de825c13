"""Rows on their way to a commit."""

import threading
from itertools import chain
from typing import Any

from trellisd.fleets import Definition
from trellisd.fleets.reading import Reading, read_rows


class Parcel:
    """The rows of one or more calls, which are taken as one batch."""

    def __init__(self, calls: list[list[Any]]) -> None:
        self.sizes = list(map(len, calls))
        self._rows = calls[0] if len(calls) == 1 else list(chain.from_iterable(calls))
        self._read: tuple[Definition, Reading] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, definition: Definition) -> Reading:
        """On any thread, and once unless the definition changes."""
        with self._lock:
            if self._read is None or self._read[0] is not definition:
                self._read = definition, read_rows(definition, self._rows)
            return self._read[1]
