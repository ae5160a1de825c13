"""Checkpoint tokens: all that another process needs to go on with a stream.

A token is URL-safe base64 of a format byte, a checksum, and a MessagePack array. It is not signed,
as replicas share no secret, so its reader must trust none of it.
"""

import base64
import hashlib
from dataclasses import fields
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from numpy.typing import NDArray

from trellisd.errors import InvalidRequest
from trellisd.trellis.settings import Settings
from trellisd.trellis.transitions import GraphCost, MatrixCost

_FORMAT = b"\x01"
_CHECKSUM = 8
_FIRST_FIELDS = 10  # of a `Snapshot`
# The settings that format 1 always hashes, in this order. To change it would void every token.
_FIRST_SETTINGS = (
    "states",
    "transition",
    "model",
    "transition_weight",
    "lag",
    "pin_commits",
    "on_break",
    "explain",
    "early_commit",
    "preview",
    "confidence",
    "min_duration",
    "n_best",
)

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_fingerprints: WeakKeyDictionary[Settings, bytes] = WeakKeyDictionary()


class Checkpoint(NamedTuple):
    """Resume with `token`, then send the steps from `next_index` on again."""

    next_index: int
    token: str


class Snapshot(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A stream just after its last commit. Arrays are little-endian float64."""

    settings: bytes
    model_version: str | None
    next_index: _Count = 0
    node: _Count = 0
    total: float = 0.0
    carry: float = 0.0
    row: bytes = b""
    sums: bytes = b""
    readings: bytes = b""
    # [id, score, value] for each candidate of that step, or None for fixed states.
    candidates: list[tuple[str, float, float | list[float] | None]] | None = None
    # Later fields are written only if one is in use, so that a release without them reads the rest.
    belief: bytes = b""  # the row of the filter behind `surprise`
    conditions: bytes = b""  # the time and the covariates of that step, as far as it has them
    dated: bool = False  # whether that time was a date


def blank_snapshot(settings: Settings) -> Snapshot:
    if settings not in _fingerprints:
        described = [_describe(settings, name) for name in _FIRST_SETTINGS]
        described += [(name, _describe(settings, name)) for name in _later_settings(settings)]
        _fingerprints[settings] = _checksum(msgspec.msgpack.encode(described))
    return Snapshot(_fingerprints[settings], _describe(settings, "model"))


def _later_settings(settings: Settings) -> list[str]:
    """Newer settings count only when they are in use, so tokens from before them stay valid."""
    later = [each for each in fields(settings) if each.init and each.name not in _FIRST_SETTINGS]
    return sorted(each.name for each in later if getattr(settings, each.name) != each.default)


def _describe(settings: Settings, name: str) -> Any:
    """A setting, in a form that is the same however it was spelt."""
    value = getattr(settings, name)
    if name == "on_break":
        return settings.restarts
    if name == "states":
        return settings.state_set and (settings.state_set.ids, settings.state_set.values)
    if name == "model":
        return value and value.version
    if isinstance(value, MatrixCost):
        return pack(value.costs)
    if isinstance(value, GraphCost):
        return value.edges
    if name == "transition" and value is not None:
        return "function" if callable(value) else value.to_dict()
    return value


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECKSUM]


def pack(array: Any) -> bytes:
    return np.asarray(array, "<f8").tobytes()


def unpack(data: bytes) -> NDArray[np.float64]:
    if len(data) % 8:
        raise damaged()
    return np.frombuffer(data, "<f8").astype(np.float64)


def damaged() -> InvalidRequest:
    return InvalidRequest(
        "The checkpoint is damaged. Send the token exactly as it came, or start over without one."
    )


def token_length(settings: Settings, states: int, listing: int = 0) -> int:
    """The most characters in a token, over steps of up to `states` candidates.

    `listing` is from `listing_bytes`, if the steps are lists of candidates.
    """
    numbers = states * settings.min_duration * (1 + settings.confidence)
    if settings.surprise and settings.model:
        numbers += len(settings.model.states)
    if emission := settings.model and settings.model.emission:
        numbers += emission.history * emission.width
    numbers += 1 + (len(settings.model.covariates) if settings.model else 0)
    return (8 * numbers + listing + 128) * 4 // 3


def listing_bytes(settings: Settings, candidates: int, id_bytes: int, numbers: int) -> int:
    """The most that a token takes to list a step whose ids and values have these sizes in all."""
    inherited = settings.state_set and settings.state_set.longest_value
    numbers += candidates * (len(inherited) if isinstance(inherited, list) else 0)
    return 24 * candidates + id_bytes + 9 * numbers


def write_token(snapshot: Snapshot) -> str:
    values = msgspec.structs.astuple(snapshot)
    body = msgspec.msgpack.encode(values if any(values[_FIRST_FIELDS:]) else values[:_FIRST_FIELDS])
    return base64.urlsafe_b64encode(_FORMAT + _checksum(body) + body).decode()


def read_token(token: Any) -> Snapshot:
    try:
        # `urlsafe_b64decode` would warn of a "+" in a damaged token.
        data = base64.b64decode(str(token).replace("-", "+").replace("_", "/"))
        body = data[1 + _CHECKSUM :]
        # Base64 decoders skip stray characters, so compare with the one right spelling.
        intact = base64.urlsafe_b64encode(data).decode() == token
        if intact and data[1 : 1 + _CHECKSUM] == _checksum(body):
            if data[:1] == _FORMAT:
                return msgspec.msgpack.decode(body, type=Snapshot)
            raise InvalidRequest(
                f"The checkpoint has format {data[0]}, which this version cannot read. "
                "Upgrade the server, or start over without the checkpoint."
            )
    except InvalidRequest:
        raise
    except TypeError, ValueError, msgspec.DecodeError:
        pass
    raise damaged()


def checkpoint_model_version(token: Any) -> str | None:
    """The version of the model that a token was made under, if there was one."""
    return read_token(token).model_version
