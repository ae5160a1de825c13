"""Objects whose fields Python and compiled code share through one pointer.

A tuple of arrays is type-checked on every call from Python and copied on every call between
kernels, which costs more than decoding a small step.
"""

import ctypes
import inspect
from struct import Struct as Layout
from typing import TYPE_CHECKING, Any, ClassVar, Self

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.np import arrayobj, numpy_support

from trellisd.compiled.arrays import numba_type

_WORD = ir.IntType(64)
_pointer_at, _write_span = ctypes.c_size_t.from_address, Layout("Qq").pack_into
_CTYPES = {types.int64: ctypes.c_int64, types.float64: ctypes.c_double, types.bool_: ctypes.c_bool}


class _StructType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields  # name: (offset, type)
        super().__init__(name)


class _Span(ctypes.Structure):
    _fields_ = (("address", ctypes.c_uint64), ("length", ctypes.c_int64))


class _ArrayField:
    """Keeps an assigned array alive and tells compiled code where it is.

    It has no `__get__`, so that reads go straight to the instance's dictionary.
    """

    def __init__(self, name: str, offset: int, kind: Any) -> None:
        self.name, self.offset, self.dtype = name, offset, numpy_support.as_dtype(kind.dtype)

    def __set__(self, owner: Any, array: Any) -> None:
        if array.dtype != self.dtype or array.ndim != 1 or not array.flags.c_contiguous:
            raise TypeError(f"{self.name} takes a flat, contiguous array of {self.dtype}")
        owner.__dict__[self.name] = array
        # What `PyArray_DATA` reads. `array.ctypes.data` takes five times as long.
        address = _pointer_at(id(array) + object.__basicsize__).value
        _write_span(owner, self.offset, address, len(array))


class _Meta(type(ctypes.Union)):  # type: ignore[misc]
    def __init__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> None:
        super().__init__(name, bases, body)
        if cls.__module__ == __name__:
            return
        kinds = {field: numba_type(hint) for field, hint in inspect.get_annotations(cls).items()}
        slots = {field: field if kinds[field] in _CTYPES else f"_{field}" for field in kinds}
        members = [(slots[field], _CTYPES.get(kinds[field], _Span)) for field in kinds]
        # Numba hashes an argument's buffer format on every call. A union's is one letter long.
        cls._anonymous_ = ("all fields",)
        cls._fields_ = [("all fields", type(name, (ctypes.Structure,), {"_fields_": members}))]
        fields = {field: (getattr(cls, slots[field]).offset, kinds[field]) for field in kinds}
        cls._numba_type_ = _StructType(f"{cls.__module__}.{name}", fields)
        for field, kind in kinds.items():
            if kind not in _CTYPES:
                setattr(cls, field, _ArrayField(field, *fields[field]))


if TYPE_CHECKING:  # so that only annotated names pass as fields
    _Memory = object
else:
    _Memory = _Meta("_Memory", (ctypes.Union,), {"__module__": __name__})


class Struct(_Memory):
    """Annotate a subclass with `int`, `float`, `bool` and flat array fields.

    Fields start as zero or empty. Compiled code may set the numbers, and only Python the arrays.
    """

    _numba_type_: ClassVar[Any]

    def __init__(self, **fields: Any) -> None:
        self._address = ctypes.addressof(self)  # type: ignore[arg-type]
        for name, value in fields.items():
            setattr(self, name, value)

    def copy(self) -> Self:
        """Another with the same numbers, which shares the arrays."""
        twin = type(self)()
        address = twin._address
        ctypes.memmove(address, self._address, ctypes.sizeof(self))  # type: ignore[arg-type]
        vars(twin).update(vars(self), _address=address)
        return twin

    def fields(self) -> dict[str, Any]:
        """The numbers, and the arrays that have been set."""
        values = {name: getattr(self, name) for name in self._numba_type_.fields}
        return {name: each for name, each in values.items() if not isinstance(each, _ArrayField)}

    def __reduce__(self) -> tuple[Any, ...]:
        """For `pickle` and `copy`. The raw bytes would point into the original's memory."""
        return _rebuilt, (type(self), self.fields())


def _rebuilt(kind: type[Struct], fields: dict[str, Any]) -> Struct:
    return kind(**fields)


def _address(context: Any, builder: Any, struct: Any, offset: int, kind: Any) -> Any:
    pointer = builder.gep(struct, [_WORD(offset)])
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer())


class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return struct.fields[name][1] if name in struct.fields else None


def _get(context: Any, builder: Any, struct: _StructType, value: Any, name: str) -> Any:
    offset, kind = struct.fields[name]
    if kind in _CTYPES:
        return context.unpack_value(builder, kind, _address(context, builder, value, offset, kind))
    array = context.make_array(kind)(context, builder)
    size = _WORD(kind.dtype.bitwidth // 8)
    arrayobj.populate_array(
        array,
        data=builder.load(_address(context, builder, value, offset, types.CPointer(kind.dtype))),
        shape=[builder.load(_address(context, builder, value, offset + 8, types.int64))],
        strides=[size],
        itemsize=size,
        meminfo=None,
    )
    return array._getvalue()


def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    offset, kind = signature.args[0].fields[name]
    value = context.cast(builder, values[1], signature.args[1], kind)
    context.pack_value(builder, kind, value, _address(context, builder, values[0], offset, kind))


def _unbox(struct: _StructType, instance: Any, boxing: Any) -> Any:
    view = boxing.pyapi.alloca_buffer()
    boxing.pyapi.get_buffer(instance, view)
    address = boxing.builder.bitcast(view, cgutils.voidptr_t.as_pointer())  # its first member
    pointer = boxing.builder.load(address)
    boxing.pyapi.release_buffer(view)
    return extending.NativeValue(pointer)


extending.register_model(_StructType)(extending.models.OpaqueModel)
extending.typeof_impl.register(Struct)(lambda value, _: value._numba_type_)
extending.unbox(_StructType)(_unbox)
templates.infer_getattr(_Fields)
imputils.lower_getattr_generic(_StructType)(_get)
imputils.lower_setattr_generic(_StructType)(_set)
