"""Where the server is, and how to prove who is calling."""

import ssl

import httpx

from trellisd.errors import InvalidRequest, shown

_SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
_STREAM = "/v1/stream"


class Endpoint:
    """`url` may have a path prefix, and may be the stream's own `ws://.../v1/stream`."""

    def __init__(self, url: str, api_key: str | None) -> None:
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL:
            parts = httpx.URL()
        if parts.userinfo or parts.query:  # not quoted: it may hold a secret
            raise InvalidRequest("The URL must have no user name or query. Pass a key as api_key.")
        if parts.scheme not in _SCHEMES or not parts.host or (parts.port or 0) > 65535:
            raise InvalidRequest(f"{shown(url)} is not a URL such as 'http://127.0.0.1:8000'.")
        scheme = _SCHEMES[parts.scheme]
        path = parts.raw_path.decode().rstrip("/").removesuffix(_STREAM)
        self.url = f"{scheme}://{parts.netloc.decode()}{path}"
        self.stream_url = f"ws{self.url.removeprefix('http')}{_STREAM}"
        self.is_secure = scheme == "https"
        # Calls and streams trust the same certificates. Plain HTTP is spared loading them.
        self.tls = (
            httpx.create_ssl_context()
            if self.is_secure
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )

        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequest("An API key holds only printable ASCII characters.")
        self.headers = {"authorization": f"Bearer {key}"} if key else {}
