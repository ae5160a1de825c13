"""Where a broker is, and how to log in to it. The URL may hold a secret, so no error quotes it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from trellisd.errors import InvalidRequest

_PORTS = {"mqtt": 1883, "mqtts": 8883, "kafka": 9092, "kafkas": 9093}
_BAD_URL = (
    "Give the broker as mqtt://HOST:PORT or kafka://HOST:PORT, or with TLS as mqtts:// or "
    "kafkas://. Kafka takes several hosts, with commas between. Put a password in "
    "TRELLISD_BROKER_PASSWORD."
)


@dataclass(frozen=True)
class Broker:
    kind: str  # mqtt or kafka, which also names the extra
    hosts: list[tuple[str, int]]
    tls: bool
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @classmethod
    def read(
        cls, url: str, username: str | None = None, password: str | None = None, **files: Any
    ) -> Self:
        scheme, _, rest = url.partition("://")
        login, _, listed = rest.removesuffix("/").rpartition("@")
        kind = scheme.removesuffix("s")
        try:
            default = _PORTS[scheme]
            parts = [urlsplit(f"//{host}") for host in listed.split(",")]
            hosts = [(part.hostname or "", part.port or default) for part in parts]
        except KeyError, ValueError:
            raise InvalidRequest(_BAD_URL) from None
        odd = any(mark in listed for mark in "/?#") or not all(host for host, _ in hosts)
        if odd or (kind == "mqtt" and len(hosts) > 1):
            raise InvalidRequest(_BAD_URL)
        name, _, secret = map(unquote, login.partition(":"))
        broker = cls(kind, hosts, scheme != kind, username or name, password or secret, **files)
        if broker.password and not broker.username:
            raise InvalidRequest("A password needs a user name. Give --username.")
        if any(files.values()) and not broker.tls:
            raise InvalidRequest(f"Certificates are for TLS. Give the broker as {kind}s://.")
        if broker.key_file and not broker.cert_file:
            raise InvalidRequest("--key-file needs its certificate. Give --cert-file.")
        return broker

    @property
    def address(self) -> str:
        return ",".join(f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in sorted(self.hosts))


def digest(*parts: str) -> str:
    """A short name that is the same after a restart."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]
