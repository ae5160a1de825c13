"""Models, and a fit's emission options. These types only describe: `hmm` and `learning` check."""

from typing import Annotated, Any, Literal

from trellisd.wire.schema import Id, Matrix, Positive, Request, Vector, about, described

Family = Literal["categorical", "gaussian", "gaussian_mixture", "poisson", "autoregressive"]
Covariance = Literal["full", "tied", "diagonal", "spherical"]

_Rows = Annotated[Any, described(Matrix | Vector)]
_Fitted = Annotated[
    Covariance | None, about("The form that was fitted, which a fit from this model keeps.")
]


class Emission(Request, kw_only=True):
    features: Annotated[list[str] | None, about("Names for readings sent as objects.")] = None


class CategoricalEmission(Emission, tag="categorical"):
    probabilities: Matrix
    symbols: list[Id] | None = None


class GaussianEmission(Emission, tag="gaussian"):
    """Give `variances` (states x features) or `covariances` (states x features x features)."""

    means: _Rows
    variances: Annotated[Any, described(Matrix | Vector | None)] = None
    covariances: list[Matrix] | None = None
    covariance: _Fitted = None


class MixtureEmission(Emission, tag="gaussian_mixture"):
    """The Gaussian fields, for each component of each state."""

    weights: Matrix
    means: Annotated[Any, described(list[Matrix] | Matrix)]
    variances: Annotated[Any, described(list[Matrix] | Matrix | None)] = None
    covariances: list[list[Matrix]] | None = None
    covariance: _Fitted = None


class PoissonEmission(Emission, tag="poisson"):
    rates: _Rows


class AutoregressiveEmission(Emission, tag="autoregressive"):
    """`coefficients` is states x order x features x features."""

    coefficients: list[list[Matrix]]
    intercepts: _Rows
    covariances: list[Matrix]
    covariance: _Fitted = None


class Model(Request, kw_only=True):
    """A hidden Markov model. Without `emission` it is a plain Markov chain."""

    states: list[Id] | None = None
    initial: Annotated[Vector | None, about("By default, the stationary distribution.")] = None
    transitions: Annotated[Matrix, about("`transitions[from][to]`; each row sums to 1.")]
    emission: (
        CategoricalEmission
        | GaussianEmission
        | MixtureEmission
        | PoissonEmission
        | AutoregressiveEmission
        | None
    ) = None
    features: list[str] | None = None


class EmissionOptions(Request):
    type: Family
    covariance: Covariance | None = None
    symbols: list[Id] | None = None
    features: list[str] | None = None
    order: Positive | None = None
    components: Positive | None = None


FitEmission = Family | EmissionOptions
