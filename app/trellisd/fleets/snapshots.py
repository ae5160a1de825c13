"""A fleet's whole state as pieces of bytes: a header, and then some devices in each."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from trellisd.errors import InvalidRequest
from trellisd.fleets.definition import Definition
from trellisd.fleets.engine import Engine
from trellisd.fleets.entries import damaged, pack, unpack
from trellisd.fleets.records import (
    COMMITTED,
    GUESS,
    NODE,
    STAMP_COLUMNS,
    STATE,
    Held,
    starts_of,
)

FORMAT = 1


class _Header(msgspec.Struct):
    format: int
    definition: dict[str, Any]
    baseline: Any
    paused: float


class _Piece(msgspec.Struct):
    ids: list[str]
    heads: np.ndarray
    rows: np.ndarray
    counts: np.ndarray


def write_pieces(engine: Engine) -> Iterator[bytes]:
    definition, baseline = engine.definition.to_dict(), engine.decoder.watch.baseline()
    yield pack(_Header(FORMAT, definition, baseline, engine.paused))
    slots = np.fromiter(engine.devices.slots.values(), np.int64, len(engine.devices))
    for ids, piece in engine.pieces(slots):
        held = engine.devices.read(piece)
        yield pack(_Piece(ids, held.heads, held.rows, held.counts))


def read_pieces(pieces: Iterable[bytes]) -> Engine:
    pieces = iter(pieces)
    header = unpack(next(pieces, b""), _Header)
    if header.format != FORMAT:
        raise InvalidRequest(
            f"The snapshot is in format {header.format}, but this trellisd reads format {FORMAT}. "
            "Upgrade trellisd."
        )
    engine = Engine(Definition.from_dict(header.definition, stored=True), header.baseline)
    engine.paused = header.paused
    for packed in pieces:
        piece = unpack(packed, _Piece)
        if not _is_sound(engine, piece):
            raise damaged()
        held = Held(piece.heads, piece.rows, starts_of(piece.counts), piece.counts)
        engine.devices.write(engine.devices.add(piece.ids), held)
    return engine


def _is_sound(engine: Engine, piece: _Piece) -> bool:
    """Whether kernels, which check no bounds, can be given it."""
    decoder, heads, rows, counts = engine.decoder, piece.heads, piece.rows, piece.counts
    states = len(engine.definition.model.states)
    limits = [states, states, states * engine.definition.settings.min_duration]
    return bool(
        heads.shape == (len(piece.ids), decoder.head.width)
        and counts.shape == (len(piece.ids),)
        and rows.shape[:-1] == (counts.sum(),)
        and 0 < rows.shape[1] - decoder.stamp_at <= STAMP_COLUMNS
        and ((counts > 0) & (heads[:, COMMITTED] <= counts)).all()
        and (heads[:, COMMITTED] >= (heads[:, NODE] >= 0)).all()
        and ((places := heads[:, [STATE, GUESS, NODE]]) >= -1).all()
        and (places < limits).all()
    )
