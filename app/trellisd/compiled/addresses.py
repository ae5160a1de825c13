"""Calling a kernel by its address, so that a compiled loop can serve code that it does not know.

Each callee is then compiled and cached on its own, and only if it is used.
"""

import inspect
from collections.abc import Callable
from typing import Any

from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

from trellisd.compiled.arrays import numba_type
from trellisd.compiled.struct import Struct


def address_of(thing: Any) -> int:
    """Of a `Struct`, which the caller must keep alive, or of a kernel's machine code."""
    if isinstance(thing, Struct):
        return thing._address
    thing.prepare()
    (compiled,) = thing.overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def by_address[Function: Callable[..., Any]](prototype: Function) -> Function:
    """In compiled code, `prototype(address, ...)` calls the kernel at `address` with the rest.

    That kernel must have the same annotations and return nothing, which is not checked. Where
    it takes a `Struct`, the prototype may take an `int`, which is the struct's address.
    """
    parameters = inspect.signature(prototype, eval_str=True).parameters.values()
    kinds, result = [numba_type(parameter.annotation) for parameter in parameters], types.none

    def call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention = context.call_conv
        shape = convention.get_function_type(result, kinds[1:])
        function = builder.inttoptr(values[0], shape.as_pointer())
        status, value = convention.call_function(builder, function, result, kinds[1:], values[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    class Template(templates.ConcreteTemplate):  # type: ignore[misc]
        key, cases = prototype, (result(*kinds),)

    templates.infer_global(prototype, types.Function(Template))
    extending.lower_builtin(prototype, *kinds)(call)
    return prototype
