"""The bases of the wire types, and the small types that they are made of."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta

from trellisd.data.times import json_time
from trellisd.errors import InvalidRequest, shown

Id = str | int
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Weight = Annotated[float, Meta(ge=0)]
Time = Annotated[float | str, Meta(description="A number in any unit, or ISO 8601 text.")]
Value = float | list[float]
Vector = list[float]
Matrix = list[list[float]]

DESCRIBED: list[tuple[Any, bool]] = []  # a schema can hold only JSON, so it holds a place in this


def about(text: str) -> Meta:
    return Meta(description=text)


def described(kind: Any, text: str | None = None, *, required: bool = False) -> Meta:
    """Makes the API documents show a field as `kind`, whatever type it is read as.

    The decoders and models check their own input and name the step at fault. So what they read
    is `Annotated[Any, described(...)]`: documented here, and passed through unchecked.
    """
    DESCRIBED.append((kind, required))
    return Meta(description=text, extra_json_schema={"described": len(DESCRIBED) - 1})


def plain(value: Any) -> Any:
    """An array, a time or a model as JSON values."""
    if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
        return json_time(value)
    return value.tolist() if hasattr(value, "tolist") else value.to_dict()


class Request(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Something that a client sends."""

    @classmethod
    def read(cls, document: dict[str, Any], what: str = "The request", strict: bool = True) -> Self:
        """Unless `strict`, text may spell a number or a flag, as it does in a URL."""
        try:
            return msgspec.convert(document, cls, strict=strict)
        except msgspec.ValidationError as error:
            problem = str(error)
        # A misspelt name explains a missing one, so it is reported first.
        for name in document:
            if name not in (*cls.__struct_fields__, cls.__struct_config__.tag_field):
                fields = ", ".join(cls.__struct_fields__) or "none"
                raise InvalidRequest(f"{what} has no field {shown(name)}. It takes {fields}.")
        if place := re.search(r" - at `\$\.(\w+)", problem):
            name, expected = place[1], problem[: place.start()]
            raise InvalidRequest(f"{name} is {shown(document[name])}. {expected}.")
        raise InvalidRequest(f"{what} needs the field '{problem.split('`')[1]}'.")


class Reply(msgspec.Struct, omit_defaults=True):
    """Something that the server sends. A client ignores the fields that a newer server adds."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as the server sends them."""
        document: dict[str, Any] = msgspec.to_builtins(self, enc_hook=plain)
        return document
