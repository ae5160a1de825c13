"""Every refusal that a user can get, each with a stable code."""

import reprlib
from typing import Any, ClassVar


class TrellisError(Exception):
    """`detail` says what is wrong, where, and how to mend it. `step` is the step at fault."""

    code: ClassVar[str]

    def __init__(self, detail: str, step: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.step = step


class InvalidRequest(TrellisError, ValueError):
    code = "invalid_request"


class NoPath(TrellisError, ValueError):
    code = "no_path"


class TooLarge(TrellisError):
    code = "too_large"


class Unauthorized(TrellisError):
    code = "unauthorized"


class NotFound(TrellisError):
    code = "not_found"


class Busy(TrellisError):
    code = "busy"


class OutOfOrder(TrellisError):
    code = "out_of_order"


class _Repr(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        """Python will not write an integer of thousands of digits."""
        return "a huge integer" if x.bit_length() > 2000 else super().repr_int(x, level)


_repr = _Repr().repr


def shown(value: Any) -> str:
    """A user's value as an error message quotes it: cut short, so a reply never inflates."""
    return _repr(value.item() if getattr(value, "shape", None) == () else value)
