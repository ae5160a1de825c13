"""Named tuples that compiled code builds and passes on. `Struct` is for those Python builds."""

import inspect

from numba import types

from trellisd.compiled.arrays import numba_type


def record[Record: type](cls: Record) -> Record:
    """Let a NamedTuple annotate a parameter. Its arrays must be of the `Out` kinds."""
    fields = [numba_type(hint) for hint in inspect.get_annotations(cls).values()]
    cls._numba_type_ = types.BaseTuple.from_types(fields, cls)  # type: ignore[attr-defined]
    return cls
