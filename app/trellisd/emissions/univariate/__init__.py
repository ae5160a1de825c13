"""A base for families that give each feature its own law, with a few parameters of K x D each.

Such a family supplies its density, a sampler and a rough guess. EM and Gibbs sampling then need
nothing more: both take Newton steps on that density.
"""

from trellisd.emissions.univariate.family import Coordinate, Univariate, UnivariateLearner

__all__ = ["Coordinate", "Univariate", "UnivariateLearner"]
