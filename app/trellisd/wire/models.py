"""A model's JSON form, and the names in it. This type only describes it: `hmm` checks."""

from typing import Annotated, Any

from trellisd.wire.schema import Id, Matrix, Request, Vector, Weight, about, described

# Stand-ins. The API documents fill them in from the registry of families, which loads Numba.
EMISSION, FIT_EMISSION = "an emission", "a fit's emission"


class Baseline(Request):
    """How well a model fitted its training data. A fleet judges by it what is unusual."""

    surprise: Annotated[
        list[Vector | None],
        about("For each state, the 87.5% and 99.9% quantiles of -log p(reading | state), or null."),
    ]
    missing: Annotated[Vector, about("For each feature, the share of readings without it.")]


class Model(Request, kw_only=True):
    """A hidden Markov model. Without `emission` it is a plain Markov chain."""

    states: list[Id] | None = None
    initial: Annotated[Vector | None, about("By default, the stationary distribution.")] = None
    transitions: Annotated[
        Matrix | None, about("`transitions[from][to]`; each row sums to 1. Or give the next.")
    ] = None
    transition_rates: Annotated[
        Matrix | None, about("Jumps per unit of time, `[from][to]`. The diagonal is ignored.")
    ] = None
    min_gap: Annotated[Weight, about("With rates: the least that a gap counts as.")] = 0
    per_second: Annotated[bool | None, about("With rates: whether their unit is the second.")] = (
        None
    )
    covariates: Annotated[
        list[str] | None, about("Values that readings carry, by name, and that change the moves.")
    ] = None
    effects: Annotated[
        list[Matrix] | None,
        about("`[from][to][covariate]`: a move is multiplied by exp(effects . covariates)."),
    ] = None
    emission: Annotated[Any, described(EMISSION)] = None
    features: list[str] | None = None
    baseline: Baseline | None = None


def features_of(model: dict[str, Any]) -> tuple[list[str], list[dict[str, Any]]]:
    """The features in the model's order, and the part that reads each, or one part for all."""
    emission = model["emission"] if isinstance(model.get("emission"), dict) else {}
    listed = emission["parts"] if isinstance(emission.get("parts"), list) else []
    parts = [part for part in listed if isinstance(part, dict)]
    readers = {name: part for part in parts for name in names_in(part.get("features"))}
    names = names_in(emission.get("features") or model.get("features")) or list(readers)
    return names, [readers.get(name, emission) for name in names] or [emission]


def names_in(listed: Any) -> list[str]:
    """Of a document that is not validated yet: the decoder or the server will do that."""
    items = listed if isinstance(listed, list | tuple) else []
    return [str(item.get("id") if isinstance(item, dict) else item) for item in items]
