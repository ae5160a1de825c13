"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trellisd.errors import InvalidRequest, NotFound, TrellisError, shown
from trellisd.service import metrics
from trellisd.service.fault import Fault
from trellisd.service.logs import log, logger
from trellisd.wire.codec import write_json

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


def count_error(interface: str, code: str) -> None:
    metrics.errors.labels(interface, code).inc()


def problem(error: TrellisError, status: int | None = None) -> dict[str, Any]:
    status = status or STATUS[error.code]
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


def noted(error: Exception, call: str | None = None) -> TrellisError:
    """Count and log an error, and give what the client is told of it."""
    if isinstance(error, TrellisError):
        log("refused", call=call, code=error.code)
    else:
        logger.error("call failed", exc_info=error, extra={"fields": {"call": call}})
        error = Fault()
    count_error("http", error.code)
    return error


async def refuse_plain_request(scope: Scope, receive: Receive, send: Send) -> None:
    """The ASGI app for a GET of a websocket's path."""
    detail = f"{shown(scope['path'])} is a websocket. A proxy must pass the Upgrade header on."
    await problem_response(noted(InvalidRequest(detail)))(scope, receive, send)


async def handle_exception(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return problem_response(noted(error))
    call = f"{request.method} {shown(request.scope['path'])}"
    if error.status_code == 404:
        return problem_response(noted(NotFound(f"There is no {call}. /docs lists the calls.")))
    refusal = InvalidRequest(f"{call}: {error.detail}. /docs lists the calls.")
    response = problem_response(noted(refusal), error.status_code)
    response.headers.update(error.headers or {})
    return response
