"""The server's settings, read from `TRELLISD_*` variables."""

from ipaddress import ip_address
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from trellisd.errors import InvalidRequest
from trellisd.service.admission.limits import MIB, Limits


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Config(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="TRELLISD_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: PositiveInt = 1
    database_url: str | None = Field(None, repr=False)
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"

    api_keys: CommaSeparated = Field([], repr=False)
    ingest_keys: CommaSeparated = Field([], repr=False)
    read_keys: CommaSeparated = Field([], repr=False)
    allow_anonymous: bool = False
    allowed_hosts: CommaSeparated = []
    cors_origins: CommaSeparated = []

    max_jobs: PositiveInt = 4
    max_queued_jobs: int = Field(64, ge=0)
    max_buffered_bytes: PositiveInt = 512 * MIB
    max_models: PositiveInt = 10_000
    max_model_versions: PositiveInt = 100_000
    max_model_bytes: PositiveInt = 1024 * MIB
    max_fleets: PositiveInt = 100
    max_devices: PositiveInt = 2_000_000
    max_fleet_bytes: PositiveInt = 4096 * MIB
    max_queued_bytes: PositiveInt = 64 * MIB
    max_watchers: PositiveInt = 2000
    database_seconds: PositiveFloat = 3
    job_seconds: PositiveFloat = 600
    transfer_seconds: PositiveFloat = 300
    shutdown_seconds: PositiveInt = 10


def read_config(**overrides: Any) -> Config:
    """The settings, or an error that says why the server must not start with them."""
    try:
        config = Config(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        where = f"--{name}" if overrides.get(name) is not None else f"TRELLISD_{name.upper()}"
        raise InvalidRequest(f"{where}: {error['msg']}.") from None
    has_keys = config.api_keys or config.ingest_keys or config.read_keys
    if not (has_keys or config.allow_anonymous or _is_loopback(config.host)):
        raise InvalidRequest(
            f"Other machines could reach {config.host!r}, and no API key is set. Set "
            "TRELLISD_API_KEYS to a long random secret, or TRELLISD_ALLOW_ANONYMOUS=true to "
            "serve anyone who can connect."
        )
    return config


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
