"""No request gets a 500, a reply outside the OpenAPI document, or no reply."""

import json
from pathlib import Path

import pytest
import schemathesis
from hypothesis import given
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.fuzz.inputs import MODELS, TRELLISES, lagged, options, search, spoilt_a_little
from tests.service.talk import strict_json

DOCUMENT = schemathesis.openapi.from_path(Path(__file__).parents[2] / "openapi" / "openapi.json")
CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


schemathesis.serializer.alias("application/x-ndjson", "text/plain")


@DOCUMENT.parametrize()
@search(5)
def test_requests_made_from_the_document(target, case):
    case.call_and_validate(base_url=target.url, checks=CHECKS, timeout=60)


@st.composite
def with_steps(draw, extra):
    trellis, form, steps = draw(st.sampled_from(TRELLISES))
    return trellis | {form: steps} | draw(extra)


@st.composite
def batches(draw):
    trellis, form, steps = draw(st.sampled_from(TRELLISES))
    return trellis | draw(options) | {"sequences": [{form: steps}, {form: steps[:2]}]}


@st.composite
def fits(draw):
    model, readings = draw(st.sampled_from(MODELS))
    family = {"emission": {"type": model["emission"]["type"]}}
    labels = {"labels": [["p", "q", None, "q"] * 4, ["p"] * 8]}
    start = [family | {"states": 2}, family | {"states": {"min": 1, "max": 2}}, family | labels]
    em = {"restarts": 2, "max_iterations": 5, "smoothing": 0.01, "tolerance": 0.001}
    bayes = {"method": "bayes", "chains": 2, "draws": 10, "priors": {"transitions": 1}}
    return (
        {"sequences": [readings * 2, readings], "seed": 1}
        | draw(st.sampled_from([*start, {"start": model}]))
        | draw(st.sampled_from([em, bayes]))
    )


models = st.sampled_from([model for model, _ in MODELS])
searches = st.builds(dict.__or__, options, lagged | st.just({}) | st.just({"n_best": 3}))
grid = {"lags": [0, 2], "weights": [0, 1], "labels": ["a"] * 8}
BODIES = {
    "decode": with_steps(searches),
    "decode/batch": batches(),
    "tune": with_steps(st.just(grid)),
    "posterior": with_steps(st.sampled_from([{}, {"forecast": 2}, {"transition_weight": 2}])),
    "sample": st.fixed_dictionaries({"model": models, "length": st.just(20), "seed": st.just(1)}),
    "stationary": st.fixed_dictionaries({"model": models}),
    "fit": fits(),
}


@pytest.mark.parametrize("call", BODIES)
@search(30)
@given(data=st.data())
def test_requests_that_are_nearly_right(target, call, data):
    body = json.dumps(data.draw(BODIES[call].flatmap(spoilt_a_little)))
    response = target.http.post(f"/v1/{call}", content=body)
    assert response.status_code in (200, 404, 413, 422), body
    strict_json(response.text)
    # This also finds a NaN or an infinity that went out as null.
    DOCUMENT[f"/v1/{call}"]["POST"].validate_response(response)
