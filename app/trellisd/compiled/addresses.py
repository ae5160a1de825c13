"""Calling a kernel by its address, so that a compiled loop can serve code that it does not know.

Each callee is then compiled and cached on its own, and only if it is used.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

from numba import extending, types
from numba.core.typing import templates

from trellisd.compiled.arrays import numba_type
from trellisd.compiled.slots import SLOT, call_through
from trellisd.compiled.struct import Struct


def address_of(thing: Any) -> int:
    """Of a `Struct`, which the caller must keep alive, or of a kernel's slot."""
    return thing._address if isinstance(thing, Struct) else ctypes.addressof(thing.slot)


def by_address[Function: Callable[..., Any]](prototype: Function) -> Function:
    """In compiled code, `prototype(address, ...)` calls the kernel at `address` with the rest.

    That kernel must have the same annotations and return nothing, which is not checked. Where
    it takes a `Struct`, the prototype may take an `int`, which is the struct's address.
    """
    parameters = inspect.signature(prototype, eval_str=True).parameters.values()
    kinds, result = [numba_type(parameter.annotation) for parameter in parameters], types.none

    def call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        slot = builder.inttoptr(values[0], SLOT.as_pointer())
        return call_through(slot, context, builder, result(*kinds[1:]), values[1:])

    class Template(templates.ConcreteTemplate):  # type: ignore[misc]
        key, cases = prototype, (result(*kinds),)

    templates.infer_global(prototype, types.Function(Template))
    extending.lower_builtin(prototype, *kinds)(call)
    return prototype
