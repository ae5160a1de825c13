"""Who may call: API keys, or without them, only pages and names of this server.

The gate sees only headers, so a refused body is never read.
"""

import re

from starlette.types import Receive, Scope, Send

from trellisd.errors import TrellisError, Unauthorized, shown
from trellisd.service.config import Config
from trellisd.service.http.problems import Forbidden, noted, problem_response
from trellisd.service.keys import Keys, Right, forbidden
from trellisd.service.router import Router

_PROBES = {"/healthz", "/readyz"}
_PAGES = {"/", "/docs", "/docs/", "/openapi.json", "/asyncapi.json"}
# A hostile page can point only a DNS name at this server, so addresses are always safe.
_SAFE_HOST = re.compile(r"(localhost|\d{1,3}(\.\d{1,3}){3}|\[[0-9a-f:.]+\])(:\d*)?")


class Gate:
    def __init__(self, router: Router, config: Config, keys: Keys) -> None:
        self._router = router
        self._keys = keys
        self._hosts = {host.lower() for host in config.allowed_hosts}
        self._origins = {origin.lower() for origin in config.cors_origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, needs = self._router(scope)
        guarded = scope["type"] != "lifespan" and scope["path"] not in _PROBES
        if guarded and (refusal := self._refusal(scope, needs)):
            app = problem_response(noted(refusal))
        await app(scope, receive, send)

    def _refusal(self, scope: Scope, needs: Right | None) -> TrellisError | None:
        if not self._keys.required:
            return self._foreign(dict(scope["headers"]))
        # A socket may bring its key in `start`, as browsers cannot give it a header.
        if scope["type"] == "websocket" or _is_page(scope):
            return None
        if rights := self._keys.of_caller(scope):
            return None if needs is None or needs in rights else forbidden(rights)
        return Unauthorized("Send a valid API key in the header 'Authorization: Bearer KEY'.")

    def _foreign(self, headers: dict[bytes, bytes]) -> TrellisError | None:
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        if not (_SAFE_HOST.fullmatch(host) or self._hosts & {"*", host, host.partition(":")[0]}):
            return Forbidden(
                f"A server without API keys does not answer to the name {shown(host)}. "
                "Add it to TRELLISD_ALLOWED_HOSTS, or set TRELLISD_API_KEYS."
            )
        if b"origin" not in headers:
            return None
        origin = headers[b"origin"].decode("latin-1").lower()
        if origin in (f"http://{host}", f"https://{host}") or self._origins & {"*", origin}:
            return None
        return Forbidden(
            f"A server without API keys does not answer pages from {shown(origin)}. "
            "Add that origin to TRELLISD_CORS_ORIGINS."
        )


def _is_page(scope: Scope) -> bool:
    path = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (path in _PAGES or path.startswith("/console/"))
