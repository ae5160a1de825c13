"""Whether a fit leaves its family to `auto`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trellisd.checks import read_fields
from trellisd.emissions import AUTO, FAMILIES
from trellisd.hmm import HMM


class Automatic(NamedTuple):
    features: Any


def settle_family(emission: Any, sequences: Any, start: HMM | None, priors: Any) -> Any:
    """`Automatic`, or else a fit's `emission`. A start, an option or a prior implies a family."""
    asked = dict(emission) if isinstance(emission, Mapping) else {"type": emission}
    asked = {name: value for name, value in asked.items() if value is not None}
    if not isinstance(family := asked.pop("type", AUTO), str) or family != AUTO:
        return emission
    if start or sequences is None:
        return asked or None
    own = asked.keys() - {"features"}
    if not own and not (isinstance(priors, Mapping) and priors.get("emission") is not None):
        return Automatic(asked.get("features"))
    takers = [
        name
        for name, family in FAMILIES.items()
        if own <= {option.name for option in family.fit_options()}
    ]
    if not takers or (own and own <= {"zeros", "outliers"}):
        read_fields(asked, "An auto emission", (), ("features",))
    return asked | {"type": "gaussian" if "gaussian" in takers else takers[0]}
