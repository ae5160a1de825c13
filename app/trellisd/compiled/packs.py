"""Vectors that hold several short rows side by side, so that one instruction serves them all."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from trellisd.compiled.simd import _DOUBLE, _I32, _I64, _intrinsic, _pick, vector_type


class Pack(NamedTuple):
    """The operations on one shape of pack. None checks bounds."""

    load: Any  # (array, index, stride): the rows that begin `stride` apart
    store: Any  # (array, index, stride, pack)
    firsts: Any  # each row's first number, in all its lanes
    turn: Any  # each row moved one lane down
    largest: Any  # each row's maximum, in all its lanes


def _lanes(builder: Any, vector: Any, chosen: list[int], second: Any = None) -> Any:
    mask = ir.VectorType(_I32, len(chosen))(chosen)
    return builder.shuffle_vector(vector, second or vector, mask)


def pack_of(rows: int, lanes: int) -> Pack:
    """For `rows` rows of `lanes` numbers, both powers of two."""
    kind, every = vector_type(rows * lanes), range(rows * lanes)

    def addresses(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        starts = [builder.add(values[1], builder.mul(values[2], _I64(row))) for row in range(rows)]
        pointer = ir.VectorType(_DOUBLE, lanes).as_pointer()
        return [builder.bitcast(builder.gep(data, [start]), pointer) for start in starts]

    def load(context: Any, builder: Any, *call: Any) -> Any:
        parts = [builder.load(address, align=8) for address in addresses(context, builder, *call)]
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            parts = [_lanes(builder, parts[i], both, parts[i + 1]) for i in range(0, len(parts), 2)]
        return parts[0]

    def store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for row, address in enumerate(addresses(context, builder, signature, values)):
            part = _lanes(builder, values[3], list(range(row * lanes, (row + 1) * lanes)))
            builder.store(part, address, align=8)
        return context.get_dummy_value()

    def largest(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pack = values[0]
        for level in reversed(range(lanes.bit_length() - 1)):
            pack = _pick(">")(builder, pack, _lanes(builder, pack, [i ^ 1 << level for i in every]))
        return pack

    def shuffle(chosen: list[int]) -> Any:
        return _intrinsic(lambda _, pack: (kind(kind), lambda _, b, __, v: _lanes(b, v[0], chosen)))

    place = types.int64, types.int64
    return Pack(
        _intrinsic(lambda _, array, index, stride: (kind(array, *place), load)),
        _intrinsic(lambda _, array, index, stride, pack: (types.none(array, *place, kind), store)),
        shuffle([i - i % lanes for i in every]),
        shuffle([i - i % lanes + (i + 1) % lanes for i in every]),
        _intrinsic(lambda _, pack: (kind(kind), largest)),
    )
