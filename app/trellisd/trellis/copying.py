"""A copy of a decoder to go back to, so that several calls can be undone as one."""

import copy
from collections import deque
from typing import Any

import numpy as np

from trellisd.compiled.struct import Struct
from trellisd.trellis.fixed_lag import FixedLagDecoder


def copy_decoder(decoder: FixedLagDecoder) -> FixedLagDecoder:
    """It takes `decoder.nbytes`: the settings, and all that they hold, are shared."""
    settings = decoder.settings
    emission = settings.model and settings.model.emission
    shared = [
        settings,
        settings.moves,
        settings.state_set,
        settings.model,
        emission,
        *settings.layouts.values(),
    ]
    shared += [array for each in settings.layouts.values() for array in vars(each.moves).values()]
    duplicate: FixedLagDecoder = _copy(decoder, {id(each): each for each in shared})
    return duplicate


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """Like `copy.deepcopy`, which is slow over a long list."""
    if id(value) not in copies:
        if isinstance(value, list | deque | np.ndarray):  # no item of a list is changed in place
            duplicate: Any = value.copy()
        elif isinstance(value, dict):
            duplicate = {name: _copy(item, copies) for name, item in value.items()}
        elif isinstance(value, Struct):
            fields = value.fields().items()
            duplicate = type(value)(**{name: _copy(field, copies) for name, field in fields})
        elif hasattr(value, "__dict__"):
            duplicate = copy.copy(value)
            vars(duplicate).update(_copy(vars(value), copies))
        else:
            return value
        copies[id(value)] = duplicate
    return copies[id(value)]
