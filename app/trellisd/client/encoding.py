"""From Python values to the wire. Frames and arrays of floats go packed."""

from itertools import repeat
from typing import Any, TypeGuard

import msgspec
import numpy as np
from pydantic_core import PydanticSerializationError, to_json

from trellisd.data import Columns, Series, Times, as_steps, is_table, json_time, read_whole
from trellisd.data.times import parse_times
from trellisd.errors import InvalidRequest, shown
from trellisd.wire.packed import pack, pack_series
from trellisd.wire.schema import Request
from trellisd.wire.steps import Form

Encoded = str | tuple[Columns | None, bytes]
"""A step of a stream, safe from later changes by its source: JSON, or columns and float64s."""


def write_json(value: Any, step: int | None = None) -> bytes:
    """NaN and infinities stay as they are: written as null, a NaN score would pass for a ban."""
    try:
        return to_json(value, inf_nan_mode="constants", fallback=_plain)
    except (PydanticSerializationError, TypeError, ValueError) as error:
        where = "The request" if step is None else f"Step {step}"
        raise InvalidRequest(f"{where} cannot be sent as JSON. {error}", step) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Request):
        return msgspec.to_builtins(value)
    if isinstance(value, np.datetime64):
        return json_time(value)
    if is_array(value) and len(getattr(value, "shape", [0])):
        value = as_steps(value)
        return value if type(value) is list else value.tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"Use numbers, text, lists, dicts or arrays, not {shown(value)}.")


def document(value: Any) -> Any:
    """A model or transition object as its JSON document. Anything else stays as it is."""
    return value.to_dict() if hasattr(value, "to_dict") and not is_array(value) else value


def fields(**values: Any) -> dict[str, Any]:
    return {name: document(value) for name, value in values.items() if value is not None}


def is_array(value: Any) -> bool:
    """True of data frames too, which must not be iterated: they would give their column names."""
    return hasattr(value, "__array__")


def _holds_floats(value: Any) -> TypeGuard[np.ndarray]:
    """Integers may be symbols and a mask marks missing values, so those go as lists."""
    return type(value) is np.ndarray and value.dtype.kind == "f" and value.size > 0


def _is_named_row(step: Any) -> bool:
    """As pandas gives from `iterrows`."""
    return hasattr(step, "to_frame") and hasattr(step, "index")


def sequence(data: Any) -> Any:
    """Many steps as the wire takes them."""
    if is_table(data):
        return pack_series(read_whole(data))
    if is_array(data):
        data = as_steps(data)
    elif isinstance(data, list) and data and _is_named_row(data[0]):
        return [row.to_dict() if _is_named_row(row) else row for row in data]
    if not (_holds_floats(data) and data.ndim in (1, 2)):
        return data
    dtype = np.dtype("<f4" if data.dtype.itemsize <= 4 else "<f8")
    return pack(dtype.name, data.shape, data.astype(dtype, copy=False).tobytes())


def listed_times(times: Any) -> Any:
    """One sequence's times as JSON holds them. The server judges their order."""
    if times is None or (type(times) is list and set(map(type, times)) <= {str, int, float}):
        return times
    return (times if type(times) is Times else parse_times(times)).to_json()


def steps_field(
    data: Any, form: Form | None, settings: dict[str, Any], times: Any
) -> dict[str, Any]:
    if form is None:
        first = data[0] if isinstance(data, list | tuple) and data else None
        listed = isinstance(first, list | tuple) and (not first or isinstance(first[0], dict))
        form = "steps" if listed else _numeric_form(settings)
    if times is None and type(data) is Series:
        times = data.times
    return {form: sequence(data)} | fields(times=listed_times(times))


def _numeric_form(settings: dict[str, Any]) -> Form:
    model = settings.get("model")
    if model is None or (isinstance(model, dict) and model.get("emission") is None):
        return "scores"
    return "observations"


def encode_step(step: Any, index: int) -> Encoded:
    if _holds_floats(step) and step.ndim == 1:
        return None, step.astype("<f8", copy=False).tobytes()
    if _is_named_row(step):
        row = read_whole(step.to_frame().T)
        return row.columns, row.values.astype("<f8").tobytes()
    return write_json(step, index).decode()


def encode_rows(rows: Any) -> list[Encoded] | None:
    """`encode_step` for all the rows of a series or a float array at once, and else `None`."""
    columns, rows = (rows.columns, rows.values) if type(rows) is Series else (None, rows)
    if not (_holds_floats(rows) and rows.ndim in (1, 2)):
        return None
    table = np.ascontiguousarray(rows, "<f8").reshape(len(rows), -1)
    return list(zip(repeat(columns), table.view(f"V{8 * table.shape[1]}").ravel().tolist()))


def steps_message(
    steps: list[Any],
    times: list[Any],
    index: int,
    room: int,
    form: Form | None,
    settings: dict[str, Any],
) -> tuple[bytes, int]:
    """A message of the leading steps that are alike and fit in `room` bytes, and their count."""
    first = steps[0]
    count = size = 0
    if isinstance(first, tuple):
        columns, size, rows = first[0], len(first[1]), []
        for step in steps[: max(1, room * 3 // 4 // size)]:
            alike = type(step) is tuple and len(step[1]) == size
            if not (alike and (step[0] is columns or step[0] == columns)):
                break
            rows.append(step[1])
        count, values = len(rows), np.frombuffer(b"".join(rows), "<f8").reshape(len(rows), -1)
        data = write_json(pack_series(Series(values, columns)) if columns else sequence(values))
    else:
        for step in steps:
            size += len(step) + 1
            if type(step) is not str or (count and size > room):
                break
            count += 1
        data = f"[{','.join(steps[:count])}]".encode()
        if form is None and first.startswith(("[{", "[]")):
            form = "steps"
    name = (form or _numeric_form(settings)).encode()
    timed = b',"times":%b' % write_json(times[:count], index) if times else b""
    return b'{"type":"steps","index":%d,"%b":%b%b}' % (index, name, data, timed), count
