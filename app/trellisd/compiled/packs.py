"""Vectors that hold several short rows side by side, so that one instruction serves them all.

The first numbers of all the rows come first, and then the second. So work across a row is work
between registers, and takes no shuffling.
"""

import math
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


def trimmer(lanes: int, used: int) -> Any:
    """Makes the function that sets the lanes from `used` on to minus infinity.

    The compiler then drops the work that led to them, where a vector of `used` lanes would be slow.
    """
    kind, none = vector_type(lanes), ir.VectorType(_DOUBLE, lanes)([-math.inf] * lanes)
    chosen = [lane + lanes * (lane >= used) for lane in range(lanes)]
    return _intrinsic(
        lambda _, vector: (kind(kind), lambda _, b, __, v: _lanes(b, v[0], chosen, none))
    )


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
        return _lanes(builder, parts[0], [i % rows * lanes + i // rows for i in every])

    def store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for row, address in enumerate(addresses(context, builder, signature, values)):
            part = _lanes(builder, values[3], list(every[row::rows]))
            builder.store(part, address, align=8)
        return context.get_dummy_value()

    def largest(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pack = values[0]
        for level in reversed(range(lanes.bit_length() - 1)):
            partners = _lanes(builder, pack, [i ^ rows << level for i in every])
            pack = _pick(">")(builder, pack, partners)
        return pack

    def shuffle(chosen: list[int]) -> Any:
        return _intrinsic(lambda _, pack: (kind(kind), lambda _, b, __, v: _lanes(b, v[0], chosen)))

    place = types.int64, types.int64
    return Pack(
        _intrinsic(lambda _, array, index, stride: (kind(array, *place), load)),
        _intrinsic(lambda _, array, index, stride, pack: (types.none(array, *place, kind), store)),
        shuffle([i % rows for i in every]),
        shuffle([(i + rows) % len(every) for i in every]),
        _intrinsic(lambda _, pack: (kind(kind), largest)),
    )
