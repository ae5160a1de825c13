"""More operations on the vectors of `simd`: parts of rows, and what probabilities need."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from trellisd.compiled.simd import _I32, _I64, _call, _intrinsic, _repeat, _VectorType

_LN2_HIGH = 0.693147180369123816490  # has 21 spare bits, so its multiples are exact
_LN2_LOW = 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def _on_vectors(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of `emit`, where a number stands for a vector."""
    vector = next(kind for kind in kinds if isinstance(kind, _VectorType))

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return emit(
            builder, *(v if k == vector else _repeat(builder, v, vector.lanes) for v, k in pairs)
        )

    return vector(*(kind if kind == vector else types.float64 for kind in kinds)), generate


def _all(shape: Any, value: float) -> Any:
    return shape([value] * shape.count)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f64", a.type, a, b, c)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose chain of dependent operations is short."""
    terms = [_all(x.type, coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [_fma(builder, terms[i + 1], x, terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms, x = pairs + terms[2 * len(pairs) :], builder.fmul(x, x)
    return terms[0]


def _exp(builder: Any, x: Any) -> Any:
    floats, words = x.type, ir.VectorType(_I64, x.type.count)
    rounded = _fma(builder, x, _all(floats, 1 / math.log(2)), _all(floats, _ROUNDER))
    twos = builder.fsub(rounded, _all(floats, _ROUNDER))
    rest = _fma(builder, twos, _all(floats, -_LN2_HIGH), x)
    rest = _fma(builder, twos, _all(floats, -_LN2_LOW), rest)
    series = _polynomial(builder, rest, [1 / math.factorial(n) for n in range(14)])
    exponent = builder.shl(builder.bitcast(rounded, words), _all(words, 52))
    result = builder.bitcast(builder.add(builder.bitcast(series, words), exponent), floats)
    return builder.select(builder.fcmp_ordered(">", x, _all(floats, -700)), result, floats(None))


def _log(builder: Any, x: Any) -> Any:
    floats, words = x.type, ir.VectorType(_I64, x.type.count)
    bits, one = builder.bitcast(x, words), _all(floats, 1)
    exponent = builder.ashr(builder.sub(bits, _all(words, _SQRT_HALF_BITS)), _all(words, 52))
    near_one = builder.bitcast(builder.sub(bits, builder.shl(exponent, _all(words, 52))), floats)
    ratio = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in range(1, 23, 2)])
    twos = builder.sitofp(builder.trunc(exponent, ir.VectorType(_I32, floats.count)), floats)
    return _fma(builder, twos, _all(floats, math.log(2)), builder.fmul(ratio, series))


def _log_add(builder: Any, a: Any, b: Any) -> Any:
    above = builder.fcmp_ordered(">", a, b)
    high, low = builder.select(above, a, b), builder.select(above, b, a)
    ratio = _exp(builder, builder.fsub(low, high))
    return builder.fadd(high, _log(builder, builder.fadd(_all(a.type, 1), ratio)))


def _haversine(builder: Any, x: Any) -> Any:
    floats = x.type
    rounded = _fma(builder, x, _all(floats, 1 / math.tau), _all(floats, _ROUNDER))
    turns = builder.fsub(rounded, _all(floats, _ROUNDER))
    half = _fma(builder, turns, _all(floats, -math.pi), builder.fmul(x, _all(floats, 0.5)))
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]
    sine = builder.fmul(half, _polynomial(builder, builder.fmul(half, half), terms))
    return builder.fmul(sine, sine)


@_intrinsic
def haversine(_: Any, x: Any) -> Any:
    """sin(x / 2)^2, which is (1 - cos x) / 2 without its loss of digits. For x of a few turns."""
    return _on_vectors(_haversine, x)


@_intrinsic
def exp(_: Any, x: Any) -> Any:
    """For x below 700. It gives 0 from -700 down, and for NaN."""
    return _on_vectors(_exp, x)


@_intrinsic
def log(_: Any, x: Any) -> Any:
    """For x that is finite and above 1e-307."""
    return _on_vectors(_log, x)


@_intrinsic
def log_add(_: Any, a: Any, b: Any) -> Any:
    """log(exp(a) + exp(b)). Either may be minus infinity."""
    return _on_vectors(_log_add, a, b)


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _on_vectors(_fma, a, b, c)


@_intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return _on_vectors(ir.IRBuilder.fdiv, a, b)


@_intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _on_vectors(lambda b, v: _call(b, f"llvm.sqrt.v{x.lanes}f64", v.type, v), x)


@_intrinsic
def where_above(_: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then if x > limit else otherwise` in each lane. A NaN is not above."""

    def emit(builder: Any, *values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _on_vectors(emit, x, limit, then, otherwise)


def _part(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """For (array, index, count, vector): the address, and the first `count` lanes as a mask."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    lanes = values[3].type.count
    counting = ir.VectorType(_I64, lanes)(list(range(lanes)))
    return (
        builder.bitcast(builder.gep(array.data, [values[1]]), values[3].type.as_pointer()),
        builder.icmp_signed("<", counting, _repeat(builder, values[2], lanes)),
    )


@_intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, fill: Any) -> Any:
    """Up to `count` lanes from the flat `index` of `array`, and the others from `fill`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = _part(context, builder, signature, values)
        name = f"llvm.masked.load.v{fill.lanes}f64.p0"
        return _call(builder, name, values[3].type, address, _I32(8), mask, values[3])

    return fill(array, types.int64, types.int64, fill), generate


@_intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Write up to `count` lanes at the flat `index` of `array`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = _part(context, builder, signature, values)
        name = f"llvm.masked.store.v{vector.lanes}f64.p0"
        _call(builder, name, ir.VoidType(), values[3], address, _I32(8), mask)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64, vector), generate


@_intrinsic
def store_padded(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store` without its check, for an array that is padded to whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector), generate
