"""The best path of states through a noisy sequence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trellisd.errors import InvalidRequest as InvalidRequest
    from trellisd.errors import NoPath as NoPath
    from trellisd.errors import TrellisError as TrellisError

# Names load on first use, so that the client and `trellisd --help` do not wait for Numba.
_EXPORTS = {
    "errors": ["InvalidRequest", "NoPath", "TrellisError"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trellisd' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"trellisd.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
