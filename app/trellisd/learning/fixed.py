"""`fixed`: the fields of `start` that a fit holds."""

from typing import Any

import numpy as np

from trellisd.checks import is_list
from trellisd.emissions import Emission
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM


def read_fixed(fixed: Any, start: HMM | None) -> dict[str, Any]:
    """The values to hold, by the names of a fit's fields: "transitions", "parts[0].means".

    A name that is given holds all below it, as "emission" does.
    """
    if fixed is None:
        return {}
    if not is_list(fixed) or not all(isinstance(name, str) for name in fixed):
        raise InvalidRequest(f'fixed is {shown(fixed)}. Use a list, such as ["emission.means"].')
    if not len(fixed):
        return {}
    if start is None:
        raise InvalidRequest("fixed holds fields of start. Give start, or leave fixed out.")
    chain = {name: getattr(start, name, None) for name in start.to_dict()}
    fields = {name: value for name, value in chain.items() if isinstance(value, np.ndarray)}
    fields |= _emission_fields(start.emission) if start.emission else {}
    held: dict[str, Any] = {}
    for name in fixed:
        below = [each for each in fields if f"{each}.".startswith((f"{name}.", f"{name}["))]
        if not below:
            raise InvalidRequest(f"fixed names {shown(name)}, but start has {', '.join(fields)}.")
        held |= {each.removeprefix("emission."): fields[each] for each in below}
    return held


def _emission_fields(emission: Emission) -> dict[str, Any]:
    prefixes = emission.factor_options({}, emission)
    return {
        f"emission.{prefix}{name}": value
        for prefix, factor in zip(prefixes, emission.factors, strict=True)
        for name, value in factor.fields().items()
        if isinstance(value, np.ndarray | dict)
    }
