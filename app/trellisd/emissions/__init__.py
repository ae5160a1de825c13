"""The laws of a reading given its state: one file for each family, and their registry.

A family is an `Emission`, which scores and draws readings, and a `Learner`, which fits it.
"""

from pkgutil import resolve_name

from trellisd.emissions.emission import FAMILIES, Emission, read_emission

for _name in (
    "categorical:Categorical",
    "gaussian:Gaussian",
    "mixture:GaussianMixture",
    "poisson:Poisson",
    "autoregressive:Autoregressive",
    "student_t:StudentT",
    "gamma:Gamma",
    "lognormal:Lognormal",
    "von_mises:VonMises",
    "negative_binomial:NegativeBinomial",
    "bernoulli:Bernoulli",
    "independent:Independent",
):
    _family = resolve_name(f"{__name__}.{_name}")
    FAMILIES[_family.type] = _family

AUTO = "auto"  # in a fit, in place of a family

__all__ = ["AUTO", "FAMILIES", "Emission", "read_emission"]
