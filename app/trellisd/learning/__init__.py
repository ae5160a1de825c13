"""Learning a model from data: counting, EM and Gibbs sampling."""

from trellisd.learning.fitting import fit
from trellisd.learning.progress import Progress
from trellisd.learning.result import Fit

__all__ = ["Fit", "Progress", "fit"]
