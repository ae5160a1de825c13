"""A model's `baseline`: how well it fitted its own training data."""

from typing import Any, NamedTuple

from trellisd.checks import is_list, read_fields
from trellisd.emissions import Emission
from trellisd.emissions.parameters import PROBABILITY, read_array
from trellisd.errors import InvalidRequest

QUANTILES = (0.875, 0.999)


class Baseline(NamedTuple):
    # For each state, those `QUANTILES` of -log p(reading | state) over the complete readings that
    # it explained best. None if there were none.
    surprise: tuple[tuple[float, ...] | None, ...]
    missing: tuple[float, ...]  # for each feature, the share of readings without it


def read_baseline(document: Any, emission: Emission | None) -> Baseline | None:
    if document is None or emission is None:
        return None
    try:
        read_fields(document, "baseline", Baseline._fields, ())
        surprise, sizes = document["surprise"], {"features": emission.width, "quantiles": 2}
        if not is_list(surprise) or len(surprise) != emission.state_count:
            raise InvalidRequest("baseline.surprise must have an item for each state.")
        pairs = [
            None
            if pair is None
            else tuple(read_array(pair, f"baseline.surprise[{k}]", "quantiles", sizes).tolist())
            for k, pair in enumerate(surprise)
        ]
        what = "baseline.missing"
        missing = PROBABILITY(read_array(document["missing"], what, "features", sizes), what)
    except InvalidRequest as error:
        raise InvalidRequest(f"{error.detail} If you edited a fitted model, drop it.") from None
    return Baseline(tuple(pairs), tuple(missing.tolist()))
