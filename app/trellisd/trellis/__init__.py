"""The decoders: scores and a transition in, a path out."""

from trellisd.trellis.api import (
    decode,
    decode_batch,
    decode_many,
    decode_path,
    decode_path_fixed_lag,
)
from trellisd.trellis.candidates import Candidate
from trellisd.trellis.checkpoint import Checkpoint, checkpoint_model_version
from trellisd.trellis.cost import Estimate
from trellisd.trellis.estimate import estimate
from trellisd.trellis.fixed_lag import FixedLagDecoder
from trellisd.trellis.forward_backward import Smoothing, estimate_smoothing, forward_backward
from trellisd.trellis.layout import table_bytes
from trellisd.trellis.path import Path
from trellisd.trellis.settings import Settings
from trellisd.trellis.steps import Form
from trellisd.trellis.transitions import DistanceCost, GivenCost, GraphCost, MatrixCost, SwitchCost
from trellisd.wire.messages import Commits
from trellisd.wire.replies import Record

__all__ = [
    "Candidate",
    "Checkpoint",
    "Commits",
    "DistanceCost",
    "Estimate",
    "FixedLagDecoder",
    "Form",
    "GivenCost",
    "GraphCost",
    "MatrixCost",
    "Path",
    "Record",
    "Settings",
    "Smoothing",
    "SwitchCost",
    "checkpoint_model_version",
    "decode",
    "decode_batch",
    "decode_many",
    "decode_path",
    "decode_path_fixed_lag",
    "estimate",
    "estimate_smoothing",
    "forward_backward",
    "table_bytes",
]
