"""The OpenAPI document of the HTTP calls."""

import re
from typing import Any, NamedTuple

from trellisd.service.documents import fleets
from trellisd.service.documents.components import API_VERSION, query_fields, reference, schemas
from trellisd.service.documents.examples import BODIES
from trellisd.service.fleets.routes import FLEET_CALLS
from trellisd.service.http.routes import API_CALLS, CALLS
from trellisd.wire import replies, requests
from trellisd.wire.evaluation import Evaluation
from trellisd.wire.fleets import Access
from trellisd.wire.models import Model
from trellisd.wire.schema import Reply, Request


class _About(NamedTuple):
    summary: str
    request: type[Request] | None
    reply: type[Reply] | None


_ABOUT = {
    "decode": _About("Find the best path", requests.DecodeRequest, replies.Path),
    "decode_batch": _About("Decode many sequences", requests.BatchRequest, replies.Paths),
    "tune": _About("Choose a lag and a weight", requests.TuneRequest, replies.Tuning),
    "posterior": _About("Get state probabilities", requests.PosteriorRequest, replies.Posterior),
    "sample": _About("Draw from a model", requests.SampleRequest, replies.Sample),
    "stationary": _About("Get long-run shares", requests.StationaryRequest, replies.Stationary),
    "fit": _About("Learn a model from data", requests.FitRequest, replies.Fit),
    "evaluate": _About("Measure accuracy", requests.EvaluateRequest, Evaluation),
    "table": _About("Read a CSV, TSV, JSON Lines or Parquet file", None, replies.Table),
    "list_models": _About("List the stored models", None, replies.ModelList),
    "put_model": _About("Store a model", Model, replies.StoredModel),
    "get_model": _About("Get a model by `name` or `name@version`", None, replies.StoredModel),
    "delete_model": _About("Delete a model with all its versions", None, None),
}
_PROBLEMS = {
    "401": "`unauthorized`: the API key is missing or wrong.",
    "403": "`forbidden`: the key may not do this, or a keyless server refuses the Origin or Host.",
    "404": "`not_found`: there is no such model, fleet or device.",
    "413": "`too_large`: the request is past a limit.",
    "422": "`invalid_request` or `no_path`.",
    "503": "`busy`: retry shortly.",
}
_TEXT = {"schema": {"type": "string"}}
_EVENTS = (
    "With `Accept: text/event-stream`, the reply is `progress` events and then one `result` or "
    "`error` event. The work stops when the client disconnects."
)


def openapi() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for name in API_CALLS:
        call = CALLS[name]
        paths.setdefault(call.path, {})[call.method.lower()] = _operation(name)
    for name, of_fleet in FLEET_CALLS.items():
        paths.setdefault(of_fleet.path, {})[of_fleet.method.lower()] = _fleet_operation(name)
    paths["/v1/access"] = _get("access", "What this key may do", _json(Access), ["401", "403"])
    status = _json(replies.Status)
    paths["/healthz"] = _get("healthz", "Liveness", status, [], security=[])
    paths["/readyz"] = _get(
        "readyz", "Readiness: it can decode and stream", status, ["503"], security=[]
    )
    paths["/metrics"] = _get("metrics", "Prometheus metrics", {"text/plain": _TEXT}, ["401", "403"])
    wires = [wire for about in _ABOUT.values() for wire in (about.request, about.reply) if wire]
    wires += [wire for _, *types in fleets.ABOUT.values() for wire in types if wire]
    problem = {"application/problem+json": {"schema": reference(replies.Problem)}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "trellisd",
            "version": API_VERSION,
            "description": "The best path of states through a noisy sequence. "
            "asyncapi.json describes the websockets.",
        },
        "security": [{"apiKey": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
            "responses": {
                f"Problem{status}": {"description": meaning, "content": problem}
                for status, meaning in _PROBLEMS.items()
            },
            "schemas": schemas([*wires, Access, replies.Problem, replies.Status]),
        },
    }


def _operation(name: str) -> dict[str, Any]:
    call, about = CALLS[name], _ABOUT[name]
    operation: dict[str, Any] = {"operationId": name, "summary": about.summary}
    if call.reports:
        operation["description"] = _EVENTS
    if parameters := _path_parameters(call.path):
        operation["parameters"] = parameters
    if name in BODIES:
        examples = {title: {"value": body} for title, body in BODIES[name].items()}
        ((kind, content),) = (
            _json(about.request) if about.request else {"text/csv": _TEXT}
        ).items()
        operation["requestBody"] = {
            "required": True,
            "content": {kind: content | {"examples": examples}},
        }
    return operation | _responses(about.reply, call.reports)


def _fleet_operation(name: str) -> dict[str, Any]:
    call, (summary, request, reply) = FLEET_CALLS[name], fleets.ABOUT[name]
    operation: dict[str, Any] = {"operationId": name, "summary": summary}
    parameters = _path_parameters(call.path)
    for field, schema in query_fields(call.query).items():
        if f"{{{field}}}" not in call.path:
            parameters.append({"name": field, "in": "query", "schema": schema})
    if follows := name == "list_events":
        operation["description"] = fleets.FOLLOWING
        parameters.append({"name": "Last-Event-ID", "in": "header"} | _TEXT)
    if parameters:
        operation["parameters"] = parameters
    if name in fleets.BODIES:
        schema = reference(request) if request else fleets.ROWS
        content = {
            kind: ({"schema": schema} if kind == "application/json" else _TEXT)
            | {"examples": {"weather": {"value": body}}}
            for kind, body in fleets.BODIES[name].items()
        }
        operation["requestBody"] = {"required": True, "content": content}
    return operation | _responses(reply, follows)


def _path_parameters(path: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "in": "path", "required": True, "example": fleets.PATH_EXAMPLES[name]}
        | _TEXT
        for name in re.findall(r"\{(\w+)\}", path)
    ]


def _responses(reply: type | None, streams: bool) -> dict[str, Any]:
    success: dict[str, Any] = {"204": {"description": "Done."}}
    if reply:
        content = _json(reply) | ({"text/event-stream": _TEXT} if streams else {})
        success = {"200": {"description": "The answer.", "content": content}}
    return {"responses": success | _problems(list(_PROBLEMS))}


def _get(name: str, summary: str, content: Any, statuses: list[str], **more: Any) -> Any:
    responses = {"200": {"description": "The answer.", "content": content}} | _problems(statuses)
    return {"get": {"operationId": name, "summary": summary, "responses": responses, **more}}


def _json(wire: type) -> dict[str, Any]:
    return {"application/json": {"schema": reference(wire)}}


def _problems(statuses: list[str]) -> dict[str, Any]:
    return {status: {"$ref": f"#/components/responses/Problem{status}"} for status in statuses}
