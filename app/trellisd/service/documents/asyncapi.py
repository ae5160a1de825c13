"""The AsyncAPI document of the stream."""

from typing import Any

from msgspec import Struct

from trellisd.service.documents.components import API_VERSION, reference, schemas
from trellisd.service.documents.examples import CONVERSATION, MODEL_EXCHANGE
from trellisd.wire.messages import REPLIES, ErrorMessage


def _name(wire: type[Struct]) -> str:
    return str(wire.__struct_config__.tag)


_WIRES: list[type[Struct]] = [*REPLIES, *REPLIES.values(), ErrorMessage]
_MESSAGES = {_name(wire): wire for wire in _WIRES}
_REPLIES = {_name(message): _name(reply) for message, reply in REPLIES.items()}
_CHANNEL = {"$ref": "#/channels/stream"}


def asyncapi() -> dict[str, Any]:
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "trellisd stream",
            "version": API_VERSION,
            "description": "Fixed-lag decoding over a websocket. Every message is JSON text, and "
            "gets exactly one reply, in order.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:8000", "protocol": "ws"}},
        "channels": {
            "stream": {
                "address": "/v1/stream",
                "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in _MESSAGES},
            }
        },
        "operations": {
            name: {
                "action": "receive",
                "channel": _CHANNEL,
                "messages": _on_channel(name),
                "reply": {"channel": _CHANNEL, "messages": _on_channel(reply, "error")},
            }
            for name, reply in _REPLIES.items()
        },
        "components": {
            "messages": {name: _message(name, wire) for name, wire in _MESSAGES.items()},
            "schemas": schemas(_MESSAGES.values()),
        },
    }


def _on_channel(*names: str) -> list[dict[str, str]]:
    return [{"$ref": f"#/channels/stream/messages/{name}"} for name in names]


def _message(name: str, wire: type) -> dict[str, Any]:
    pairs = [*CONVERSATION, MODEL_EXCHANGE]
    example = next(sent for pair in pairs for sent in pair if sent["type"] == name)
    return {
        "name": name,
        "summary": wire.__doc__,
        "payload": reference(wire),
        "examples": [{"payload": example}],
    }
