"""Which app answers a request, and what right its caller needs.

The framework's layers cost as much as a short decode, so the busiest routes go past them.
"""

from collections import defaultdict
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from trellisd.service.fleets.endpoint import EventsEndpoint, FleetEndpoint
from trellisd.service.fleets.routes import FLEET_CALLS, PREFIX, SOCKET, find_path
from trellisd.service.fleets.socket import FleetSockets
from trellisd.service.http.problems import handle_exception, refuse_plain_request
from trellisd.service.keys import Right
from trellisd.service.socket.endpoint import Sockets
from trellisd.service.worker import Worker

Route = tuple[ASGIApp, Right | None]  # with None, any key will do


class Router:
    """`posts` holds the plain POST calls, by path. `rest` answers whatever is left."""

    def __init__(
        self, worker: Worker, sockets: Sockets, posts: Mapping[str, ASGIApp], rest: ASGIApp
    ) -> None:
        self._rest = rest
        self._direct: dict[tuple[str | None, str], Route] = {
            ("POST", path): (app, "write") for path, app in posts.items()
        }
        self._direct[None, "/v1/stream"] = sockets, None  # a websocket has no method
        self._direct["GET", "/v1/stream"] = refuse_plain_request, None
        self._of_fleets: defaultdict[str, dict[str | None, Route]] = defaultdict(dict)
        for name, call in FLEET_CALLS.items():
            endpoint = EventsEndpoint if name == "list_events" else FleetEndpoint
            self._of_fleets[call.path][call.method] = endpoint(name, worker), call.needs
        self._of_fleets[SOCKET.path] = {
            None: (FleetSockets(worker, sockets.places), None),
            "GET": (refuse_plain_request, None),
        }

    def __call__(self, scope: Scope) -> Route:
        method, path = scope.get("method"), scope.get("path", "")
        if route := self._direct.get((method, path)):
            return route
        method = "GET" if method == "HEAD" else method
        needs: Right = "read" if method == "GET" else "write"
        if path.startswith(PREFIX) and (found := find_path(scope)):
            routes = self._of_fleets[found]
            if method in routes:
                return routes[method]
            if method:
                return _WrongMethod(routes), needs
        return self._rest, None if path == "/v1/access" else needs


class _WrongMethod(dict[str | None, Route]):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = HTTPException(405, headers={"allow": ", ".join(filter(None, self))})
        await (await handle_exception(Request(scope), refusal))(scope, receive, send)
