"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from trellisd.errors import InvalidRequest, NotFound, TrellisError, shown
from trellisd.protocol.codec import write_json
from trellisd.service import metrics
from trellisd.service.logs import log

MEDIA_TYPE = "application/problem+json"
STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "invalid_request": 422,
    "no_path": 422,
    "internal": 500,
    "busy": 503,
}
_HEADERS = {"unauthorized": {"www-authenticate": "Bearer"}, "busy": {"retry-after": "1"}}


class Forbidden(TrellisError):
    code = "forbidden"


class Fault(TrellisError):
    code = "internal"

    def __init__(self, detail: str = "trellisd failed. Its log has the cause.") -> None:
        super().__init__(detail)


def count_error(interface: str, code: str) -> None:
    metrics.errors.labels(interface, code).inc()


def problem(error: TrellisError, status: int | None = None) -> dict[str, Any]:
    """The document for an error, which is counted and logged as sent."""
    status = status or STATUS[error.code]
    count_error("http", error.code)
    log("refused", code=error.code, status=status)
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": error.code,
        "detail": error.detail,
    }
    return document if error.step is None else document | {"step": error.step}


def problem_response(error: TrellisError, status: int | None = None) -> Response:
    document = problem(error, status)
    return Response(write_json(document), document["status"], _HEADERS.get(error.code), MEDIA_TYPE)


async def handle_exception(request: Request, error: Exception) -> Response:
    if isinstance(error, TrellisError):
        return problem_response(error)
    if not isinstance(error, HTTPException):
        return problem_response(Fault())  # uvicorn logs the traceback
    call = f"{request.method} {shown(request.scope['path'])}"
    if error.status_code == 404:
        return problem_response(NotFound(f"There is no {call}. /docs lists the calls."))
    refusal = InvalidRequest(f"{call}: {error.detail}. /docs lists the calls.")
    response = problem_response(refusal, error.status_code)
    response.headers.update(error.headers or {})
    return response
