"""Counters that threads share without a lock."""

from typing import Any

from numba import types

from trellisd.compiled.simd import _intrinsic


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [values[1]])


@_intrinsic
def add(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to `counters[index]`, and give what it held before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = _cell(context, builder, signature, values)
        return builder.atomic_rmw("add", cell, values[2], "acq_rel")

    return types.int64(counters, types.int64, types.int64), generate


@_intrinsic
def read(_: Any, counters: Any, index: Any) -> Any:
    """`counters[index]`. All that a thread wrote before it added to that can then be read too."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "acquire", 8)

    return types.int64(counters, types.int64), generate
