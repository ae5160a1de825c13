"""Late binding: compiled code calls a kernel through a slot, which the first call fills.

So a caller compiles without its callees, and a branch that never runs is never compiled. A dynamic
linker binds a library's functions in the same way.
"""

import ctypes
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils, imputils

SLOT = ir.LiteralStructType([cgutils.voidptr_t] * 2)


class Slot(ctypes.Structure):
    """Where a kernel's machine code is, or 0 and the Python function that will put it there."""

    _fields_ = (("code", ctypes.c_void_p), ("fill", ctypes.py_object))

    def publish(self, symbol: str) -> None:
        """Let machine code be linked to it by name."""
        llvm.add_symbol(symbol, ctypes.addressof(self))


def call_named(symbol: str, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a call through the slot named `symbol`."""
    slot = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, SLOT, symbol)
    return call_through(slot, context, builder, signature, values)


def call_through(slot: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a call through the slot that `slot` points to."""
    code, fill = (cgutils.gep_inbounds(builder, slot, 0, field) for field in range(2))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(code))):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        outcome = python.call_function_objargs(builder.load(fill), [])
        python.decref(outcome)
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, outcome)):
            context.call_conv.return_exc(builder)  # the thread keeps what `fill` raised
    address = builder.load_atomic(code, "acquire", ctypes.sizeof(ctypes.c_void_p))
    convention, result, kinds = context.call_conv, signature.return_type, signature.args
    function = builder.bitcast(address, convention.get_function_type(result, kinds).as_pointer())
    status, value = convention.call_function(builder, function, result, kinds, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return imputils.impl_ret_new_ref(context, builder, result, value)
