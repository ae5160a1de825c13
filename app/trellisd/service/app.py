"""The application: every route, and what runs beside them."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from trellisd.errors import Busy, TrellisError
from trellisd.service import metrics
from trellisd.service.config import Config
from trellisd.service.console.pages import add_console
from trellisd.service.gate import Gate
from trellisd.service.http.endpoint import CallEndpoint, Endpoint
from trellisd.service.http.problems import handle_exception, problem_response
from trellisd.service.http.routes import CALLS
from trellisd.service.jobs.process import Template
from trellisd.service.keys import ALL_RIGHTS
from trellisd.service.logs import give_up_if_failed, log
from trellisd.service.router import Router
from trellisd.service.server.heartbeat import Heartbeat, Report
from trellisd.service.socket.endpoint import Sockets
from trellisd.service.worker import Worker
lazy from trellisd.service.documents import render  # slow to import, and seldom asked for


def create_app(config: Config, template: Template, supervisor: socket.socket | None) -> ASGIApp:
    worker = Worker(config, template)
    sockets = Sockets(worker)

    def report() -> Report:
        sockets.publish()
        return Report(worker.ready.is_set(), metrics.samples())

    heartbeat = Heartbeat(supervisor, report) if supervisor else None

    async def exposition(_: Request) -> Response:
        samples = await heartbeat.beat() if heartbeat else report().samples
        return Response(metrics.exposition(samples), media_type=CONTENT_TYPE_LATEST)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # Warming runs beside the server, so that /healthz answers during a first compile.
        duties = [worker.warm_up(), worker.fleets.run(worker.warm), sockets.sweep()]
        duties += [heartbeat.run()] if heartbeat else []
        tasks = [asyncio.create_task(duty) for duty in duties]
        for task in tasks:
            task.add_done_callback(give_up_if_failed)
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        log("stopped")

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={TrellisError: handle_exception, HTTPException: handle_exception},
    )
    paths: defaultdict[str, _ByMethod] = defaultdict(_ByMethod)
    for name, call in CALLS.items():
        paths[call.path][call.method] = CallEndpoint(name, worker)
    app.router.routes += [Route(path, calls, methods=list(calls)) for path, calls in paths.items()]
    app.add_route("/metrics", exposition)
    _add_operations(app, worker)
    add_console(app, worker.ready.is_set)

    posts = {path: calls["POST"] for path, calls in paths.items() if "POST" in calls}
    gate = Gate(Router(worker, sockets, posts, app), config, worker.keys)
    if not config.cors_origins:
        return gate
    return CORSMiddleware(
        gate,
        allow_origins=config.cors_origins,
        allow_methods=["GET", "POST", "PUT", "DELETE"],
        allow_headers=["authorization", "last-event-id"],
        expose_headers=["retry-after"],
    )


class _ByMethod(dict[str, Endpoint]):
    """The calls of one path."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self["GET" if scope["method"] == "HEAD" else scope["method"]](scope, receive, send)


def _add_operations(app: FastAPI, worker: Worker) -> None:
    async def healthz(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(_: Request) -> Response:
        if not worker.ready.is_set():
            return problem_response(Busy("The kernels are loading. A first start compiles them."))
        return JSONResponse({"status": "ready"})

    async def access(request: Request) -> Response:
        rights = worker.keys.of_caller(request.scope)
        return JSONResponse({right: right in rights for right in sorted(ALL_RIGHTS)})

    def document(request: Request) -> Response:
        return Response(render(request.url.path.rpartition("/")[2]), media_type="application/json")

    app.add_route("/healthz", healthz)
    app.add_route("/readyz", readyz)
    app.add_route("/v1/access", access)
    app.add_route("/openapi.json", document)
    app.add_route("/asyncapi.json", document)
