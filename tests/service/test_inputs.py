import math

import pytest

from tests.service.talk import WEATHER
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.service.inputs import read_settings


def switch(cost):
    return {"transition": {"type": "switch", "cost": cost}}


@pytest.mark.parametrize("document", [switch(1), {"model": WEATHER, "lag": 2}])
def test_a_repeated_document_is_built_once(document):
    assert read_settings(dict(document), None) is read_settings(dict(document), None)


@pytest.mark.parametrize(("good", "bad"), [(1, True), (None, math.nan), (math.inf, -math.inf)])
def test_the_cache_tells_look_alikes_apart(good, bad):
    read_settings(switch(good), None)
    with pytest.raises(InvalidRequest):
        read_settings(switch(bad), None)


def test_a_name_is_looked_up_every_time():
    models = [HMM.from_dict(WEATHER), HMM.from_dict(WEATHER | {"initial": [1, 0]})]
    for model in models:
        assert read_settings({"model": "name"}, lambda _, model=model: model).model == model


def test_the_cache_is_bounded():
    first = read_settings(switch(0.25), None)
    for cost in range(5000):
        read_settings(switch(cost), None)
    assert read_settings(switch(0.25), None) is not first
