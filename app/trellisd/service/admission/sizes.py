"""What the decoders' estimates leave out: tables, and text that a reply repeats.

A request names a state once, but its reply may do so at every step.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from trellisd.hmm import HMM
from trellisd.trellis import Settings, table_bytes
from trellisd.wire.codec import write_json

_state_bytes: WeakKeyDictionary[Settings, int] = WeakKeyDictionary()


def held_bytes(built: HMM | Settings, width: int = 0) -> int:
    """The memory of a model or of settings, once they have decoded `width` states."""
    if isinstance(built, HMM):
        return built.nbytes
    model = built.model.nbytes if isinstance(built.model, HMM) else 0
    states = len(built.state_set.ids) if built.state_set else 0
    return table_bytes(built, width) + model + states * state_bytes(built) // 2


def state_bytes(settings: Settings) -> int:
    """The most text that a fixed state adds to a reply for one step."""
    if not (states := settings.state_set):
        return 0
    if (size := _state_bytes.get(settings)) is None:
        size = _state_bytes[settings] = 2 * _longest(states.ids) + _longest(states.values or ())
    return size


def longest_candidate_id(steps: Any) -> int:
    candidates = (each for step in steps if type(step) is list for each in step)
    return _longest(each.get("id") for each in candidates if type(each) is dict)


def sample_text_bytes(model: HMM) -> int:
    symbols = model.emission.columns.symbols if model.emission else ()
    return _longest(model.states) + sum(_longest(each or ()) for each in symbols)


def _longest(values: Iterable[object]) -> int:
    return max(map(len, map(write_json, values)), default=0)
