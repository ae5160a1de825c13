"""The AsyncAPI document of the websockets: a stream's, and a fleet's."""

from typing import Any

from msgspec import Struct

from trellisd.service.documents import fleets
from trellisd.service.documents.components import API_VERSION, query_fields, reference, schemas
from trellisd.service.documents.examples import CONVERSATION, MODEL_EXCHANGE
from trellisd.service.fleets.routes import SOCKET
from trellisd.wire.messages import REPLIES, ErrorMessage


def _name(wire: type[Struct]) -> str:
    return str(wire.__struct_config__.tag)


_WIRES: list[type[Struct]] = [*REPLIES, *REPLIES.values(), ErrorMessage]
_EXAMPLES = [sent for pair in [*CONVERSATION, MODEL_EXCHANGE] for sent in pair]
_OF_STREAM = {
    _name(wire): (wire.__doc__, wire, next(e for e in _EXAMPLES if e["type"] == _name(wire)))
    for wire in _WIRES
}
_MESSAGES = _OF_STREAM | fleets.MESSAGES


def asyncapi() -> dict[str, Any]:
    query = {"type": "object", "properties": query_fields(SOCKET.query)}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "trellisd websockets",
            "version": API_VERSION,
            "description": "Fixed-lag decoding of one stream, or of a fleet's devices. Every "
            "message is JSON text, and gets exactly one reply, in order.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:8000", "protocol": "ws"}},
        "channels": {
            "stream": _channel("/v1/stream", *_OF_STREAM),
            "fleet": _channel(SOCKET.path, *fleets.MESSAGES, "ping", "pong", "error")
            | {
                "parameters": {"name": {"description": "The fleet's."}},
                "bindings": {"ws": {"query": query}},
            },
        },
        "operations": {
            **{_name(m): _exchange("stream", _name(m), _name(r)) for m, r in REPLIES.items()},
            "rows": _exchange("fleet", "rows", "receipt"),
            "fleet_start": _exchange("fleet", "fleet_start", "fleet_ready"),
            "fleet_ping": _exchange("fleet", "ping", "pong"),
            "event": {"action": "send", **_on_channel("fleet", "event")},
        },
        "components": {
            "messages": {name: _message(name, *about) for name, about in _MESSAGES.items()},
            "schemas": schemas(wire for _, wire, _ in _MESSAGES.values() if type(wire) is not dict),
        },
    }


def _channel(address: str, *names: str) -> dict[str, Any]:
    messages = {name: {"$ref": f"#/components/messages/{name}"} for name in names}
    return {"address": address, "messages": messages}


def _exchange(channel: str, message: str, reply: str) -> dict[str, Any]:
    replies = _on_channel(channel, reply, "error")
    return {"action": "receive", **_on_channel(channel, message), "reply": replies}


def _on_channel(channel: str, *names: str) -> dict[str, Any]:
    messages = [{"$ref": f"#/channels/{channel}/messages/{name}"} for name in names]
    return {"channel": {"$ref": f"#/channels/{channel}"}, "messages": messages}


def _message(name: str, summary: str | None, wire: Any, example: Any) -> dict[str, Any]:
    return {
        "name": name,
        "summary": summary,
        "payload": wire if type(wire) is dict else reference(wire),
        "examples": [{"payload": example}],
    }
