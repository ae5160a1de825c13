"""Vectors of doubles for compiled code, which LLVM maps to whatever the CPU has.

Numba vectorises plain loops only under flags that break infinities, and never keeps a row in
registers. These few operations do both. `+ - *` and `v[lane]` work on vectors, and a number
stands for a vector wherever the other operand is one.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 8

_I32, _I64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


def _shape(vector: _VectorType) -> Any:
    return ir.VectorType(_DOUBLE, vector.lanes)


extending.register_model(_VectorType)(
    lambda manager, vector: extending.models.PrimitiveModel(manager, vector, _shape(vector))
)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)


def _signature(a: Any, b: Any, result: Any = None) -> Any:
    """For an operation on two vectors, or on a vector and a number. None for other operands."""
    vector = a if isinstance(a, _VectorType) else b
    if not isinstance(vector, _VectorType):
        return None
    return (result or vector)(*(x if x == vector else types.float64 for x in (a, b)))


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        lanes = max(getattr(value.type, "count", 0) for value in values)
        both = [_repeat(builder, v, lanes) if v.type == _DOUBLE else v for v in values]
        return emit(builder, *both)

    return generate


def _lanewise(emit: Callable[..., Any], result: Any = None) -> Any:
    return _intrinsic(lambda _, a, b: (_signature(a, b, result), _generator(emit)))


def _pick(comparison: str) -> Callable[..., Any]:
    # Promising that there is no NaN lets LLVM turn a chain of these into a tree.
    flags = ("nnan", "nsz")
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(comparison, a, b, flags=flags), a, b, flags=flags
    )


def _bits(comparison: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        holds = builder.fcmp_ordered(comparison, a, b)
        return builder.zext(builder.bitcast(holds, ir.IntType(a.type.count)), _I64)

    return _lanewise(emit, types.int64)


def _across(emit: Callable[..., Any]) -> Any:
    """Fold the lanes of a vector into one number."""

    def typer(_: Any, vector: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
            value, half = values[0], vector.lanes // 2
            while half:
                swap = ir.VectorType(_I32, vector.lanes)([i ^ half for i in range(vector.lanes)])
                value = emit(builder, value, builder.shuffle_vector(value, value, swap))
                half //= 2
            return builder.extract_element(value, _I32(0))

        return types.float64(vector), generate

    return _intrinsic(typer)


maximum, minimum = _lanewise(_pick(">")), _lanewise(_pick("<"))
largest, smallest, total = _across(_pick(">")), _across(_pick("<")), _across(ir.IRBuilder.fadd)
# One bit a lane, the first lane lowest. A NaN sets no bit.
lanes_equal, lanes_above, lanes_below = _bits("=="), _bits(">"), _bits("<")
inf_above = _lanewise(
    lambda builder, a, limit: builder.select(
        builder.fcmp_ordered(">", a, limit), a.type([float("inf")] * a.type.count), a
    )
)


@_intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """`max` of two numbers in one instruction, as neither is NaN."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda _, builder, __, values: _pick(">")(builder, *values)


def slider(by: int) -> Any:
    """Makes the function that moves a vector `by` lanes up, or down if that is negative.

    The lanes that open are filled from a second vector, as though it lay next to the first.
    """
    lanes = ir.VectorType(_I32, LANES)([(lane - by) % (2 * LANES) for lane in range(LANES)])
    return _lanewise(lambda builder, vector, beside: builder.shuffle_vector(vector, beside, lanes))


def vector_type(lanes: int) -> Any:
    """For annotating a vector that a routine takes."""
    return _VectorType(lanes)


def splatter(lanes: int) -> Any:
    """Makes the function that repeats a number in each of `lanes` lanes, a power of two."""
    signature = _VectorType(lanes)(types.float64)
    return _intrinsic(
        lambda _, value: (signature, lambda _, builder, __, v: _repeat(builder, v[0], lanes))
    )


splat = splatter(LANES)
Vector = Annotated[Any, _VectorType(LANES)]


@_intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The lowest lane whose bit is set."""
    return (
        types.int64(types.int64),
        lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit),
    )


@_intrinsic
def last_lane(_: Any, bits: Any) -> Any:
    """The highest lane whose bit is set."""
    return (
        types.int64(types.int64),
        lambda _, builder, __, v: builder.sub(_I64(63), builder.ctlz(v[0], cgutils.false_bit)),
    )


@_intrinsic
def count_lanes(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@_intrinsic
def raw(_: Any, array: Any) -> Any:
    """A pointer to an array's items. Indexing it skips Numba's test for a negative index."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the cache. An index out of range is harmless."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """For (array, index, vector): the address, whether all lanes fit, and which lanes do."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    lanes = values[2].type.count
    left = builder.sub(array.nitems, values[1])
    counting = ir.VectorType(_I64, lanes)(list(range(lanes)))
    return (
        builder.bitcast(builder.gep(array.data, [values[1]]), values[2].type.as_pointer()),
        builder.icmp_signed(">=", left, _I64(lanes)),
        builder.icmp_signed("<", counting, _repeat(builder, left, lanes)),
    )


@_intrinsic
def load(_: Any, array: Any, index: Any, fill: Any) -> Any:
    """The vector at `array[index]`. Lanes past the array's end come from the vector `fill`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, mask = _locate(context, builder, signature, values)
        result = cgutils.alloca_once(builder, _shape(fill))
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=8), result)
            with masked:
                name = f"llvm.masked.load.v{fill.lanes}f64.p0"
                part = _call(builder, name, _shape(fill), address, _I32(8), mask, values[2])
                builder.store(part, result)
        return builder.load(result)

    return fill(array, types.int64, fill), generate


@_intrinsic
def load_padded(_: Any, array: Any, index: Any, like: Any) -> Any:
    """`load` without its check, for an array that is padded to whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_locate(context, builder, signature, values)[0], align=8)

    return like(array, types.int64, like), generate


@_intrinsic
def gather(_: Any, array: Any, places: Any, index: Any) -> Any:
    """The vector of `array[place]` for the places from `places[index]` on, without checks."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items, numbers = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:2], values[:2], strict=True)
        )
        vector = _shape(signature.return_type)(None)
        for lane in range(LANES):  # as quick as a gather instruction, or quicker
            place = builder.load(builder.gep(numbers, [builder.add(values[2], _I64(lane))]))
            item = builder.load(builder.gep(items, [place]))
            vector = builder.insert_element(vector, item, _I32(lane))
        return vector

    return _VectorType(LANES)(array, places, types.int64), generate


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector at `array[index]`, dropping the lanes past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, mask = _locate(context, builder, signature, values)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(values[2], address, align=8)
            with masked:
                name = f"llvm.masked.store.v{vector.lanes}f64.p0"
                _call(builder, name, ir.VoidType(), values[2], address, _I32(8), mask)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector), generate


def _lane_signature(vector: Any, lane: Any) -> Any:
    return types.float64(vector, types.int64) if isinstance(vector, _VectorType) else None


for _symbol, _emit in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
):
    extending.type_callable(_symbol)(lambda _: lambda a, b: _signature(a, b))
    for _pair in (_VectorType, _VectorType), (_VectorType, types.Float), (types.Float, _VectorType):
        extending.lower_builtin(_symbol, *_pair)(_generator(_emit))

extending.type_callable(operator.getitem)(lambda _: _lane_signature)
extending.lower_builtin(operator.getitem, _VectorType, types.Integer)(
    lambda _, builder, __, values: builder.extract_element(*values)
)
