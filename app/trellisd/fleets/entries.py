"""Everything that can change a fleet. Applying the same entries gives the same fleet.

A change to these types is a change of the stored format.
"""

from compression import zstd
from typing import Any

import msgspec
import numpy as np

from trellisd.errors import InvalidRequest
from trellisd.fleets.reading import Batch


class Take(msgspec.Struct, tag=True):
    now: float
    batch: Batch
    room: int  # for new devices


class Flush(msgspec.Struct, tag=True):
    pass


class Tick(msgspec.Struct, tag=True):
    """Fire the timers of these devices."""

    now: float
    devices: list[str]


class Pause(msgspec.Struct, tag=True):
    """No one could take rows for this long, so it does not count as silence."""

    seconds: float


class Forget(msgspec.Struct, tag=True):
    now: float
    device: str


class Define(msgspec.Struct, tag=True):
    definition: dict[str, Any]
    baseline: Any  # of the watch, which another release might work out otherwise


Entry = Take | Flush | Tick | Pause | Forget | Define

_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: -1,
    zstd.CompressionParameter.checksum_flag: 1,
}


def pack(value: Any) -> bytes:
    """As compressed MessagePack, with a checksum."""
    return zstd.compress(msgspec.msgpack.encode(value, enc_hook=_from_array), options=_OPTIONS)


def unpack[Value](packed: bytes, kind: type[Value]) -> Value:
    try:
        return msgspec.msgpack.decode(zstd.decompress(packed), type=kind, dec_hook=_to_array)
    except zstd.ZstdError, msgspec.DecodeError, TypeError:
        raise damaged() from None


def damaged() -> InvalidRequest:
    return InvalidRequest("This is not a fleet's snapshot, or it is damaged.")


def _from_array(array: Any) -> Any:
    return array.dtype.kind, array.shape, memoryview(array.ravel().view(np.uint8))


def _to_array(_: type, packed: Any) -> Any:
    kind, shape, data = packed
    return np.frombuffer(bytearray(data), "<f8" if kind == "f" else "<i8").reshape(shape)
