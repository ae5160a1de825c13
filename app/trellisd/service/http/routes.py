"""The HTTP calls: what each one does, and where it may run."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from trellisd.service.console import calls as console
from trellisd.service.http import decoding, modelling
from trellisd.service.http.call import AdmittedCall, CallContext
from trellisd.wire.codec import Hold, hold_any, read_request


class Place(Enum):
    """Where a call runs if its body and its work are small. Else it runs in a job process."""

    LOOP = "on the event loop"
    DATABASE = "on a thread that may wait for the database"
    JOB = "in a job process all the same"


def _document(name: str, body: bytes, hold: Hold = hold_any) -> dict[str, Any]:
    return read_request(body, hold)


def _raw(name: str, body: bytes, hold: Hold = hold_any) -> dict[str, Any]:
    hold(len(body))
    return {"name": name, "body": body}


class Call(NamedTuple):
    method: str
    path: str
    admit: Callable[[dict[str, Any], CallContext], AdmittedCall]
    place: Place = Place.LOOP
    read: Callable[..., dict[str, Any]] = _document
    reports: bool = False  # its progress


_MODEL = "/v1/models/{name}"
CALLS = {
    "decode": Call("POST", "/v1/decode", decoding.decode),
    "decode_batch": Call("POST", "/v1/decode/batch", decoding.decode_batch),
    "tune": Call("POST", "/v1/tune", decoding.tune, Place.JOB, reports=True),
    "posterior": Call("POST", "/v1/posterior", decoding.posterior),
    "sample": Call("POST", "/v1/sample", modelling.sample),
    "stationary": Call("POST", "/v1/stationary", modelling.stationary),
    "fit": Call("POST", "/v1/fit", modelling.fit, Place.JOB, reports=True),
    "evaluate": Call("POST", "/v1/evaluate", modelling.evaluate, Place.JOB, reports=True),
    "table": Call("POST", "/v1/table", modelling.table, Place.JOB, _raw),
    "list_models": Call("GET", "/v1/models", modelling.list_models, Place.DATABASE, _raw),
    "put_model": Call("PUT", _MODEL, modelling.put_model, Place.DATABASE, _raw),
    "get_model": Call("GET", _MODEL, modelling.get_model, Place.DATABASE, _raw),
    "delete_model": Call("DELETE", _MODEL, modelling.delete_model, Place.DATABASE, _raw),
}
API_CALLS = list(CALLS)  # the rest are the console's own
CALLS |= {
    f"console_{name}": Call("POST", f"/console/{name}", admit, Place.JOB, console.with_file, True)
    for name, admit in console.ON_FILES.items()
} | {
    "console_describe": Call("POST", "/console/describe", console.describe, Place.JOB),
    "console_model": Call("POST", "/console/model", console.model_file),
    "console_explain": Call("POST", "/console/explain", console.explain),
}
