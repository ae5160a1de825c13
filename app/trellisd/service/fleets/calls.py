"""What each call on a fleet does, in the fleet process. A result in bytes is the reply's JSON."""

import asyncio
from typing import Any

from trellisd.errors import InvalidRequest
from trellisd.fleets import Definition
from trellisd.service.admission.streams import check_window
from trellisd.service.config import Config
from trellisd.service.fleets import bodies
from trellisd.service.fleets.channel import EventBatch
from trellisd.service.http.call import CallContext
from trellisd.service.inputs import read_model
from trellisd.store import FleetStore
from trellisd.wire.codec import read_request, write_json
from trellisd.wire.fleets import MOST_LISTED, CursorRequest

_CURSOR_BYTES = 4096


class FleetCalls:
    def __init__(self, store: FleetStore, config: Config) -> None:
        self._store, self._limits = store, config
        self._find_model = CallContext(config).find_model

    async def list_fleets(self) -> bytes:
        return write_json({"fleets": await self._store.list()})

    async def put_fleet(self, name: str, body: bytes = b"") -> bytes:
        definition = await asyncio.to_thread(self._read_definition, body)
        return write_json(await self._store.put(name, definition))

    async def get_fleet(self, name: str) -> bytes:
        return write_json(await self._store.get(name))

    async def delete_fleet(self, name: str) -> None:
        await self._store.delete(name)

    async def send_readings(self, name: str, kind: str = "", body: bytes = b"") -> bytes:
        """`kind` is the Content-Type. JSON reaches the store at once, so calls keep their order."""
        if bodies.is_csv(body, kind):
            definition = await self._store.definition(name)
            rows = await asyncio.to_thread(bodies.read_csv, body, kind, definition, self._limits)
        else:
            rows = bodies.read_json(body, kind, self._limits)
        return write_json(await self._store.take(name, rows))

    async def flush_fleet(self, name: str) -> bytes:
        return write_json({"events": await self._store.flush(name)})

    async def list_devices(self, name: str, limit: int = 100, **query: Any) -> bytes:
        return write_json(await self._store.devices(name, limit=min(limit, MOST_LISTED), **query))

    async def get_device(self, name: str, id: str) -> bytes:
        return write_json(await self._store.device(name, id))

    async def delete_device(self, name: str, id: str) -> None:
        await self._store.forget(name, id)

    async def list_events(self, name: str, limit: int, **query: Any) -> EventBatch:
        return EventBatch(*await self._store.events(name, limit=limit, **query))

    async def put_cursor(self, name: str, cursor: str, body: bytes = b"") -> bytes:
        if len(body) > _CURSOR_BYTES:
            raise InvalidRequest(f"A cursor's request may hold {_CURSOR_BYTES:,} bytes.")
        lease = CursorRequest.read(read_request(body))
        held = await self._store.cursor(name, cursor, lease.holder, lease.seconds, lease.after)
        return write_json(held)

    def _read_definition(self, body: bytes) -> Definition:
        """Each device is held to the limits of a stream."""
        self._limits.check("max_message_bytes", len(body))
        document = read_request(body)
        if document.get("model") is not None:
            document["model"] = read_model(document["model"], self._find_model)
        definition = Definition.from_dict(document)
        check_window(self._limits, definition.settings, len(definition.model.states))
        return definition
