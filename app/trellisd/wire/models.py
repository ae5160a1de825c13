"""A model's JSON form. This type only describes it: `hmm` checks."""

from typing import Annotated, Any

from trellisd.wire.schema import Id, Matrix, Request, Vector, about, described

# Stand-ins. The API documents fill them in from the registry of families, which loads Numba.
EMISSION, FIT_EMISSION = "an emission", "a fit's emission"


class Model(Request, kw_only=True):
    """A hidden Markov model. Without `emission` it is a plain Markov chain."""

    states: list[Id] | None = None
    initial: Annotated[Vector | None, about("By default, the stationary distribution.")] = None
    transitions: Annotated[Matrix, about("`transitions[from][to]`; each row sums to 1.")]
    emission: Annotated[Any, described(EMISSION)] = None
    features: list[str] | None = None
