"""The schemas that both documents refer to."""

from collections.abc import Iterable
from types import UnionType
from typing import Any, Union, get_args, get_origin

from msgspec.json import schema_components

from trellisd.service.documents.emissions import STAND_INS
from trellisd.wire.schema import DESCRIBED

API_VERSION = "1"
_REFERENCE = "#/components/schemas/{name}"


def reference(wire: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=wire.__name__)}


def schemas(wires: Iterable[type]) -> dict[str, Any]:
    """Those of `wires`, and of every type that they hold."""
    found: dict[str, Any] = {}
    _schemas_of(list(wires), found)
    return dict(sorted(found.items()))


def query_fields(query: type) -> dict[str, Any]:
    """The schema of each field. A query has no null: an absent field stands for it."""
    fields: dict[str, Any] = schemas([query])[query.__name__]["properties"]
    for field in fields.values():
        if field["default"] is None:
            del field["default"]
            field |= next(each for each in field.pop("anyOf") if each != {"type": "null"})
    return fields


def _schemas_of(kinds: list[Any], found: dict[str, Any]) -> list[Any]:
    """The schema of each kind. The named types that they refer to are added to `found`."""
    own, named = schema_components(
        kinds, ref_template=_REFERENCE, schema_hook=lambda array: {"type": "array"}
    )
    for name, schema in named.items():
        if name not in found:
            found[name] = schema
            _describe_fields(schema, found)
    return list(own)


def _describe_fields(schema: dict[str, Any], found: dict[str, Any]) -> None:
    """Show each field that is marked `described` as the type that the mark names."""
    for name, field in schema["properties"].items():
        if "described" in field:
            kind, required = DESCRIBED[field["described"]]
            kind = STAND_INS[kind] if isinstance(kind, str) else kind
            # One by one, since msgspec refuses a union of two kinds of list.
            union = get_origin(kind) in (Union, UnionType)
            choices = _schemas_of(list(get_args(kind)) if union else [kind], found)
            kept = ["description"] if required else ["description", "default"]
            notes = {key: field[key] for key in kept if key in field}
            schema["properties"][name] = ({"anyOf": choices} if union else choices[0]) | notes
            schema["required"] += [name] * required
