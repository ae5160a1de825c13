"""The best path of states through a noisy sequence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trellisd.errors import InvalidRequest as InvalidRequest
    from trellisd.errors import NoPath as NoPath
    from trellisd.errors import TrellisError as TrellisError
    from trellisd.hmm import HMM as HMM
    from trellisd.hmm import posterior as posterior
    from trellisd.learning import fit as fit
    from trellisd.tables.api import decode_table as decode_table
    from trellisd.tables.api import evaluate as evaluate
    from trellisd.tables.api import fit_table as fit_table
    from trellisd.trellis import Candidate as Candidate
    from trellisd.trellis import Commits as Commits
    from trellisd.trellis import DistanceCost as DistanceCost
    from trellisd.trellis import FixedLagDecoder as FixedLagDecoder
    from trellisd.trellis import GivenCost as GivenCost
    from trellisd.trellis import GraphCost as GraphCost
    from trellisd.trellis import MatrixCost as MatrixCost
    from trellisd.trellis import Path as Path
    from trellisd.trellis import Record as Record
    from trellisd.trellis import SwitchCost as SwitchCost
    from trellisd.trellis import decode_batch as decode_batch
    from trellisd.trellis import decode_path as decode_path
    from trellisd.trellis import decode_path_fixed_lag as decode_path_fixed_lag
    from trellisd.tuning import tune as tune

# Names load on first use, so that the client and `trellisd --help` do not wait for Numba.
_EXPORTS = {
    "errors": ["InvalidRequest", "NoPath", "TrellisError"],
    "hmm": ["HMM", "posterior"],
    "learning": ["fit"],
    "tables.api": ["decode_table", "evaluate", "fit_table"],
    "trellis": [
        "Candidate",
        "Commits",
        "DistanceCost",
        "FixedLagDecoder",
        "GivenCost",
        "GraphCost",
        "MatrixCost",
        "Path",
        "Record",
        "SwitchCost",
        "decode_batch",
        "decode_path",
        "decode_path_fixed_lag",
    ],
    "tuning": ["tune"],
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
