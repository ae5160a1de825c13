"""The OpenAPI and AsyncAPI documents, generated from the wire types."""

import json
from functools import cache

from trellisd.service.documents.asyncapi import asyncapi
from trellisd.service.documents.openapi import openapi

DOCUMENTS = {"openapi.json": openapi, "asyncapi.json": asyncapi}


@cache
def render(name: str) -> str:
    return json.dumps(DOCUMENTS[name](), indent=2) + "\n"
