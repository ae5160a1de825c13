"""The API documents are current, their examples work, and replies fit their schemas."""

import json
from dataclasses import fields
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest

from tests.service.talk import socket, stream
from trellisd.service.config import Config
from trellisd.service.documents import DOCUMENTS, render
from trellisd.service.documents.examples import CONVERSATION, MODEL_EXCHANGE, WEATHER
from trellisd.service.documents.fleets import BODIES, PATH_EXAMPLES
from trellisd.trellis import Settings
from trellisd.wire import settings

ROOT = Path(__file__).parents[2]
OPENAPI, ASYNCAPI = (json.loads(render(name)) for name in ("openapi.json", "asyncapi.json"))


def check(document, schema, value):
    jsonschema_rs.validate({**schema, "components": document["components"]}, value)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_committed_document_is_current(http, name):
    committed = (ROOT / "openapi" / name).read_text()
    assert committed == render(name), "Run: python -m trellisd.service.documents openapi"
    assert http.get(f"/{name}").text == committed


@pytest.mark.parametrize(
    ("path", "method"),
    [(path, method) for path, calls in OPENAPI["paths"].items() for method in calls],
)
def test_each_http_example_works(http, path, method, request):
    http.put("/v1/models/weather", json=WEATHER)
    if "fleets" in path:
        request.addfinalizer(lambda: http.delete("/v1/fleets/weather"))
        http.put("/v1/fleets/weather", json=BODIES["put_fleet"]["application/json"])
        http.post("/v1/fleets/weather/readings", json=BODIES["send_readings"]["application/json"])
    operation = OPENAPI["paths"][path][method]
    bodies = [] if "requestBody" in operation else [None]
    for content in operation.get("requestBody", {}).get("content", {}).values():
        for example in content["examples"].values():
            check(OPENAPI, content["schema"], value := example["value"])
            bodies.append(value if isinstance(value, str) else json.dumps(value))
    for body in bodies:
        response = http.request(method, path.format(**PATH_EXAMPLES), content=body)
        assert response.is_success, response.text
        promised = operation["responses"][str(response.status_code)].get("content", {})
        if "application/json" in promised:
            check(OPENAPI, promised["application/json"]["schema"], response.json())


def test_a_problem_fits_its_schema(http):
    problem = http.post("/v1/decode", json={"scores": [[None]]}).json()
    check(OPENAPI, {"$ref": "#/components/schemas/Problem"}, problem)


def test_the_example_conversation_is_what_the_server_says(server):
    with socket(server) as opened:
        for message, expected in CONVERSATION:
            reply = opened.send(json.dumps(message))
            for sent in (message, expected, reply):
                check(ASYNCAPI, ASYNCAPI["components"]["messages"][sent["type"]]["payload"], sent)
            assert reply.pop("limits", {}).items() >= expected.get("limits", {}).items()
            assert bool(reply.pop("checkpoint", None)) >= (message["type"] == "checkpoint")
            assert reply == {name: value for name, value in expected.items() if name != "limits"}


def test_a_streams_model_is_what_the_example_says(server):
    message, expected = MODEL_EXCHANGE
    with stream(server, lag=0, model=expected["model"]) as opened:
        assert opened.send(json.dumps(message)) == expected
    check(ASYNCAPI, {"$ref": "#/components/schemas/ModelMessage"}, expected)


def test_the_documents_have_every_setting_with_its_default():
    defaults = {each.name: each.default for each in fields(Settings) if each.init}
    assert msgspec.structs.asdict(settings.Settings()) == defaults


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs" / "http.md").read_text()
    assert [
        name for name in Config.model_fields if f"`TRELLISD_{name.upper()}`" not in manual
    ] == []
