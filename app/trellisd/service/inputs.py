"""From the documents on the wire to what the decoders take."""

import marshal
import threading
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache

from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM
from trellisd.service.admission.sizes import held_bytes
from trellisd.trellis import Settings

FindModel = Callable[[str], HMM]

_CACHE_BYTES = 64 << 20
_ENTRY_BYTES = 16 << 10  # the Python objects around an entry's arrays

# Clients repeat their settings, and building them can cost more than a short decode.
_cache: LRUCache[bytes, tuple[Any, int]] = LRUCache(_CACHE_BYTES, getsizeof=lambda entry: entry[1])
_lock = threading.Lock()


def read_model(value: Any, find: FindModel, what: str = "model") -> HMM:
    """A model given inline or by its stored name."""
    if isinstance(value, HMM):
        return value
    if isinstance(value, str):
        return find(value)
    if isinstance(value, dict):
        return _cached(("model", value), lambda: HMM.from_dict(value))
    raise InvalidRequest(f"{what} must be a model or a stored model's name, not {shown(value)}.")


def read_settings(document: dict[str, Any], find: FindModel) -> Settings:
    if document.get("model") is None:
        return _cached(document, lambda: Settings.from_dict(document))
    model = read_model(document["model"], find)
    return _cached(
        ("settings", model.version, document | {"model": None}),
        lambda: Settings.from_dict(document | {"model": model}),
    )


def _cached[Built: (HMM, Settings)](document: object, build: Callable[[], Built]) -> Built:
    # Unlike JSON and ==, marshal tells true from 1, and NaN from null.
    key = marshal.dumps(document, 2)  # type: ignore[arg-type]
    with _lock:
        entry = _cache.get(key)
    if entry is None:
        built = build()
        entry = built, held_bytes(built) + 8 * len(key) + _ENTRY_BYTES
        if entry[1] <= _CACHE_BYTES:
            with _lock:
                _cache[key] = entry
    found: Built = entry[0]
    return found
