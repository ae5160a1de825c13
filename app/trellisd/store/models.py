"""Putting, getting, listing and deleting named models."""

import builtins
import re
import threading
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from trellisd.errors import InvalidRequest, NotFound, TooLarge, shown
from trellisd.hmm import HMM
from trellisd.store.database import Database
from trellisd.store.engines import storable
from trellisd.store.naming import check_name, is_name, unescaped
from trellisd.store.schema import names, versions

_VERSION = re.compile(r"[0-9a-f]{1,64}")
_CACHE_BYTES = 64 << 20
_MODEL_OVERHEAD = 16 << 10

_is_version = (versions.c.name == bindparam("name")) & (versions.c.version == bindparam("version"))
_CURRENT = select(names.c.version).where(names.c.name == bindparam("name"))
_PINNED = select(versions.c.version).where(_is_version)
_DOCUMENT = select(versions.c.document).where(_is_version)
_USAGE = select(func.count(), func.sum(names.c.versions), func.sum(names.c.bytes))


class StoredModel(NamedTuple):
    name: str
    version: str
    model: HMM

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.version, "model": self.model.to_dict()}


class ModelStore:
    """Every version of each named model, until the name is deleted. Blocking and thread-safe.

    A call that the database fails, or leaves unanswered for `timeout` seconds, raises `Busy`.
    The limits hold for the whole store. At a limit `put` is refused; nothing is ever evicted.
    """

    def __init__(
        self,
        url: str | None = None,
        max_models: int = 10_000,
        max_versions: int = 100_000,
        max_bytes: int = 1 << 30,
        timeout: float = 3.0,
    ) -> None:
        self._database = Database(url, timeout, ", or send the model inline")
        self._limits = {"models": max_models, "versions": max_versions, "bytes": max_bytes}
        # By version, so never stale. Names are always looked up, as a replica may have moved them.
        self._parsed: LRUCache[str, HMM] = LRUCache(_CACHE_BYTES, getsizeof=_cached_size)
        self._parsed_lock = threading.Lock()

    def put(self, name: str, model: HMM) -> StoredModel:
        """Make `model` the current version of `name`."""
        check_name(name, "a model")
        document = msgspec.json.encode(model.to_dict())

        def write(connection: Connection) -> None:
            key = {"name": storable(name, connection), "version": model.version}
            if not connection.scalar(_CURRENT, key):
                connection.execute(insert(names).values(**key, versions=0, bytes=0))
            change = update(names).where(names.c.name == key["name"]).values(version=model.version)
            if connection.scalar(_PINNED, key):
                connection.execute(change)
                return
            grown = {"versions": names.c.versions + 1, "bytes": names.c.bytes + len(document)}
            connection.execute(change.values(grown))
            self._check_limits(connection)
            text = storable(document.decode(), connection)
            connection.execute(insert(versions).values(**key, document=text))

        self._database.write(write)
        return StoredModel(name, model.version, model)

    def get(self, reference: str) -> StoredModel:
        """The model that "name" or "name@version" refers to."""
        name, pinned, version = reference.partition("@")
        if not is_name(name) or (pinned and not _VERSION.fullmatch(version)):
            raise _not_found(reference)

        def read(connection: Connection) -> tuple[str, HMM | str | None]:
            key = {"name": storable(name, connection), "version": version}
            key["version"] = found = connection.scalar(_PINNED if pinned else _CURRENT, key) or ""
            with self._parsed_lock:
                parsed = self._parsed.get(found)
            return found, parsed or connection.scalar(_DOCUMENT, key)

        found, model = self._database.read(read)
        if model is None:
            raise _not_found(reference)
        if isinstance(model, str):
            model = HMM.from_dict(msgspec.json.decode(model))
            with self._parsed_lock:
                self._parsed[found] = model
        return StoredModel(name, found, model)

    def delete(self, name: str) -> None:
        """Delete `name` with all its versions."""

        def write(connection: Connection) -> int:
            stored = storable(name, connection)
            connection.execute(delete(versions).where(versions.c.name == stored))
            return connection.execute(delete(names).where(names.c.name == stored)).rowcount

        if "@" in name:
            raise InvalidRequest("Versions are deleted together. Give the name without '@version'.")
        if not is_name(name) or not self._database.write(write):
            raise _not_found(name)

    def list(self) -> builtins.list[tuple[str, str]]:
        """Each name with its current version, sorted by name."""
        query = select(names.c.name, names.c.version)
        rows = self._database.read(lambda connection: connection.execute(query).all())
        return sorted((unescaped(name), version) for name, version in rows)

    def close(self) -> None:
        self._database.close()

    def _check_limits(self, connection: Connection) -> None:
        usage = connection.execute(_USAGE).one()
        for (what, limit), used in zip(self._limits.items(), usage, strict=True):
            if used > limit:
                raise TooLarge(
                    f"The model store is full: it holds at most {limit:,} {what}. "
                    "Delete a model that is no longer used, which frees all its versions."
                )


def _cached_size(model: HMM) -> int:
    return min(model.nbytes + _MODEL_OVERHEAD, _CACHE_BYTES)


def _not_found(reference: str) -> NotFound:
    return NotFound(
        f"No model is stored as {shown(reference)}. "
        "GET /v1/models lists the names, and PUT /v1/models/{name} stores one."
    )
