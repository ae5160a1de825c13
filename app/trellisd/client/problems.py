"""From the server's refusals back to exceptions."""

from contextlib import suppress

import msgspec

from trellisd import errors
from trellisd.errors import TrellisError
from trellisd.wire.messages import ErrorMessage
from trellisd.wire.replies import Problem


class Unreachable(TrellisError):
    """No trellisd server answered: the network failed, or something else is at that address."""

    code = "unreachable"


class ServerFault(TrellisError):
    """The server failed. Its log has the cause."""

    code = "internal"


_CLASSES = {
    error.code: error
    for error in (
        errors.InvalidRequest,
        errors.NoPath,
        errors.TooLarge,
        errors.Unauthorized,
        errors.NotFound,
        errors.Busy,
        errors.OutOfOrder,
    )
} | {"forbidden": errors.Unauthorized}


def as_error(refusal: Problem | ErrorMessage) -> TrellisError:
    return _CLASSES.get(refusal.code, ServerFault)(refusal.detail, refusal.step)


def read_problem(url: str, status: int, body: bytes | bytearray | str) -> TrellisError:
    """The error that an HTTP reply stands for, whether trellisd or a proxy sent it."""
    with suppress(msgspec.DecodeError):
        return as_error(msgspec.json.decode(body, type=Problem))
    if status == 413:
        return errors.TooLarge(f"A proxy at {url} refused the request's size. Raise its limit.")
    return Unreachable(
        f"{url} answered HTTP {status}, but not as trellisd does. "
        "Check the URL, and that a server is up behind any proxy."
    )


def unreachable(url: str, cause: Exception, proxy: str | None) -> Unreachable:
    reason = str(cause).rstrip(".") or type(cause).__name__
    way = f" through the proxy at {proxy.rpartition('@')[2]}" if proxy else ""
    error = Unreachable(
        f"No answer from {url}{way}: {reason}. Check the URL and that the server is up."
    )
    error.__cause__ = cause
    return error
