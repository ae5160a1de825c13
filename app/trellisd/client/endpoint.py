"""Where the server is, and how to prove who is calling."""

import ssl
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import httpx

from trellisd.errors import InvalidRequest, shown

_SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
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
        # Calls and streams take the same proxy and trust the same certificates.
        self.proxy = _find_proxy(scheme, parts)
        self.has_secure_proxy = (self.proxy or "").startswith("https:")
        self.tls = (
            httpx.create_ssl_context()
            if self.is_secure or self.has_secure_proxy
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # plain HTTP is spared loading them
        )

        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequest("An API key holds only printable ASCII characters.")
        self.headers = {"authorization": f"Bearer {key}"} if key else {}


def _find_proxy(scheme: str, server: httpx.URL) -> str | None:
    """The proxy that the environment names, spelt so that httpx and websockets read it alike."""
    proxies = getproxies()
    name = scheme if proxies.get(scheme) else "all"
    if not proxies.get(name) or any(map(proxy_bypass, [server.host, server.netloc.decode()])):
        return None
    try:
        proxy = httpx.URL(proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}")
    except httpx.InvalidURL:
        proxy = httpx.URL()
    port = proxy.port or _PROXY_PORTS.get(proxy.scheme, 0)
    is_cut_short = b"@" in proxy.raw_path or "@" in proxy.fragment  # by a character in a password
    if proxy.scheme not in _PROXY_PORTS or not proxy.host or port > 65535 or is_cut_short:
        raise InvalidRequest(  # not quoted: it may hold a password
            f"{name.upper()}_PROXY is not an http, https or socks5 URL such as "
            "'http://user:password@proxy:3128'. Percent-encode any / ? # in a password, or list "
            f"{server.host} in NO_PROXY."
        )
    login = f"{quote(proxy.username, '')}:{quote(proxy.password, '')}@" if proxy.userinfo else ""
    kind = "socks5h" if proxy.scheme == "socks5" else proxy.scheme  # the proxy looks names up
    return f"{kind}://{login}{proxy.copy_with(port=None).netloc.decode()}:{port}"
