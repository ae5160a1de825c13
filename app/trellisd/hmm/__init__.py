"""Hidden Markov models: they turn readings into the scores and costs that the decoders take.

The class of each emission family is here too, as `trellisd.hmm.Gaussian` and so on.
"""

from typing import Any

from trellisd.emissions import FAMILIES, Emission
from trellisd.hmm.inference import Forecast, Posterior, posterior
from trellisd.hmm.model import HMM
from trellisd.hmm.sampling import Sample

_CLASSES = {family.__name__: family for family in FAMILIES.values()}
__all__ = ["HMM", "Emission", "Forecast", "Posterior", "Sample", "posterior"]
__all__ += _CLASSES


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]
