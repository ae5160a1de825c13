"""Hidden Markov models: they turn readings into the scores and costs that the decoders take."""

from trellisd.hmm.autoregressive import Autoregressive
from trellisd.hmm.categorical import Categorical
from trellisd.hmm.emission import Emission
from trellisd.hmm.gaussian import Gaussian
from trellisd.hmm.inference import Forecast, Posterior, posterior
from trellisd.hmm.mixture import GaussianMixture
from trellisd.hmm.model import HMM
from trellisd.hmm.poisson import Poisson
from trellisd.hmm.sampling import Sample

__all__ = [
    "HMM",
    "Autoregressive",
    "Categorical",
    "Emission",
    "Forecast",
    "Gaussian",
    "GaussianMixture",
    "Poisson",
    "Posterior",
    "Sample",
    "posterior",
]
