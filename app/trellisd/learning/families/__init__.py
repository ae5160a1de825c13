"""What a fit must know of each emission family: its data, priors, starts and parameters."""

from collections.abc import Mapping
from typing import Any

from trellisd.checks import read_fields, read_ids
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.learning.families.autoregressive import AutoregressiveFamily
from trellisd.learning.families.categorical import CategoricalFamily
from trellisd.learning.families.family import Family
from trellisd.learning.families.gaussian import GaussianFamily
from trellisd.learning.families.mixture import MixtureFamily
from trellisd.learning.families.poisson import PoissonFamily
from trellisd.learning.options import read_choice

_FAMILIES = {
    "categorical": CategoricalFamily,
    "gaussian": GaussianFamily,
    "gaussian_mixture": MixtureFamily,
    "poisson": PoissonFamily,
    "autoregressive": AutoregressiveFamily,
}


def read_family(emission: Any, sequences: Any, lengths: list[int], start: HMM | None) -> Family:
    """Read `sequences` as the family that `emission` or `start` names."""
    given = start.emission if start else None
    if sequences is None:
        if emission is not None or given:
            raise InvalidRequest("An emission is learnt from readings. Give sequences.")
        return Family(lengths)
    if start and not given:
        raise InvalidRequest("start has no emission, so it cannot explain sequences. Give it one.")
    if emission is None and not given:
        raise InvalidRequest(f"Give emission, the kind of reading: {', '.join(_FAMILIES)}.")
    options = dict(emission) if isinstance(emission, Mapping) else {"type": emission}
    options = {name: value for name, value in options.items() if value is not None}
    name = options.get("type", given.type if given else None)
    family = _FAMILIES[read_choice(name, "The emission type", tuple(_FAMILIES))]
    read_fields(options, f"A {name} emission", (), ("type", "features", *family.options))
    for field in options.keys() & {"features", "symbols"}:
        options[field] = read_ids(options[field], f"emission.{field}")
    if given:
        fixed = {"type": given.type, "features": given.features}
        for field, value in (
            fixed | (family.fixed_by(given) if name == given.type else {})
        ).items():
            if value is not None and repr(options.setdefault(field, value)) != repr(value):
                raise InvalidRequest(f"emission.{field} differs from start's. Leave it out.")
    return family(lengths, sequences, options, given)
