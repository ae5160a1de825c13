"""The console at `/` and the API reference at `/docs`. Both load only from this server."""

import json
from collections.abc import Callable
from pathlib import Path

import fastapi_offline
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response

from trellisd.compiled import count_warm
from trellisd.emissions import FAMILIES

_STATIC = Path(__file__).with_name("static")
_SWAGGER = Path(fastapi_offline.__file__).with_name("static")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
# With these the browser refuses to read any string as HTML. Swagger UI has to, for Markdown.
_TEXT_ONLY = ("require-trusted-types-for 'script'", "trusted-types 'none'")


def add_console(app: Starlette, is_ready: Callable[[], bool]) -> None:
    assets = {path.name: path for path in _STATIC.iterdir() if path.suffix != ".html"}
    assets |= {path.name: path for path in _SWAGGER.glob("swagger-ui*")}

    async def console(_: Request) -> Response:
        return _send(_STATIC / "index.html", *_TEXT_ONLY)

    async def reference(_: Request) -> Response:
        return _send(_STATIC / "reference.html")

    async def asset(request: Request) -> Response:
        if path := assets.get(request.path_params["name"]):
            return _send(path)
        raise HTTPException(404)

    async def status(_: Request) -> Response:
        """How far a start has come. The page also learns from it that the server lives."""
        done, total = count_warm()
        progress = {"ready": is_ready(), "done": done, "total": total}
        return JSONResponse(progress, headers={"cache-control": "no-store"})

    app.add_route("/", console)
    app.add_route("/console/status", status)
    app.add_route("/docs", reference)
    # Relative, as the page's own links are, so that it works under a proxy's prefix.
    app.add_route("/docs/", lambda _: RedirectResponse("../docs"))
    app.add_route(
        "/console/registry.js",
        lambda _: Response(_registry(), headers=_headers(), media_type="text/javascript"),
    )
    app.add_route("/console/{name}", asset)


def _registry() -> str:
    """A module with the summary of each family that reads columns itself."""
    families = {name: family.summary for name, family in FAMILIES.items() if family.parameters}
    return f"export const FAMILIES = {json.dumps(families)};\n"


def _send(path: Path, *stricter: str) -> Response:
    return FileResponse(path, headers=_headers(*stricter))


def _headers(*stricter: str) -> dict[str, str]:
    return {
        "cache-control": "no-cache",  # or an upgrade could mix old modules with new
        "content-security-policy": "; ".join(_POLICY + stricter),
        "x-content-type-options": "nosniff",
    }
