"""The best path of states through a noisy sequence.

Names load on first use, so that the client and `trellisd --help` do not wait for Numba.
"""

lazy from trellisd.errors import InvalidRequest, NoPath, TrellisError
lazy from trellisd.fleets import Fleet
lazy from trellisd.hmm import HMM, posterior
lazy from trellisd.learning import fit
lazy from trellisd.tables.api import decode_table, evaluate, fit_table
lazy from trellisd.trellis import (
    Candidate,
    Commits,
    DistanceCost,
    FixedLagDecoder,
    GivenCost,
    GraphCost,
    MatrixCost,
    Path,
    Record,
    SwitchCost,
    decode_batch,
    decode_path,
    decode_path_fixed_lag,
)
lazy from trellisd.tuning import tune

__all__ = [
    "HMM",
    "Candidate",
    "Commits",
    "DistanceCost",
    "FixedLagDecoder",
    "Fleet",
    "GivenCost",
    "GraphCost",
    "InvalidRequest",
    "MatrixCost",
    "NoPath",
    "Path",
    "Record",
    "SwitchCost",
    "TrellisError",
    "decode_batch",
    "decode_path",
    "decode_path_fixed_lag",
    "decode_table",
    "evaluate",
    "fit",
    "fit_table",
    "posterior",
    "tune",
]
