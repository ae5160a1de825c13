"""The schemas that both documents refer to."""

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from trellisd.wire.schema import Wire

API_VERSION = "1"
_REFERENCE = "#/components/schemas/{model}"


class _WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def reference(wire: type[Wire]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=wire.__name__)}


def schemas(wires: Iterable[type[Wire]]) -> Any:
    _, definitions = models_json_schema(
        [(wire, "validation") for wire in dict.fromkeys(wires)],
        ref_template=_REFERENCE,
        schema_generator=_WithoutFieldTitles,
    )
    return definitions["$defs"]
