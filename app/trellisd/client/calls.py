"""The HTTP calls, with no I/O: what each sends and how its reply is read.

`Client` and `AsyncClient` both take their methods from here. `data` is a list with an entry per
step, an array or a frame. Without `form`, lists of candidates are `steps`, what goes with a `model`
is `observations`, and anything else is `scores`. `times` has one for each step.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from trellisd.checks import is_list, times_of_each
from trellisd.client.encoding import (
    document,
    fields,
    listed_times,
    sequence,
    steps_field,
    write_json,
)
from trellisd.errors import InvalidRequest, shown
from trellisd.wire import replies
from trellisd.wire.evaluation import Evaluation
from trellisd.wire.steps import Form

OnProgress = Callable[[dict[str, Any]], object]


@dataclass(frozen=True)
class Call[Result]:
    method: str
    path: str
    read: Callable[[bytes], Result]
    body: bytes | None = None
    progress: OnProgress | None = None
    timeout: float = inf  # the longest silence to wait out, if the client's own is longer
    wait: float = 0  # further seconds for which the server is asked to put off its answer


def _reader[Result](reply: type[Result]) -> Callable[[bytes], Result]:
    return msgspec.json.Decoder(reply, dec_hook=lambda _, rows: np.array(rows, float)).decode


def _post[Result](
    name: str, reply: type[Result], body: dict[str, Any], progress: OnProgress | None = None
) -> Call[Result]:
    return Call("POST", f"/v1/{name}", _reader(reply), write_json(body), progress)


def _with_steps(data: Any, form: Form | None, /, **settings: Any) -> dict[str, Any]:
    times, settings = settings.pop("times", None), fields(**settings)
    return settings | steps_field(data, form, settings, times)


def path_of(kind: str, name: str) -> str:
    """The path of a named model, fleet or cursor."""
    if not name.strip(".") or "/" in name:  # a URL would resolve these to another path
        raise InvalidRequest(f"{shown(name)} cannot name a {kind}. Use letters and digits.")
    return f"/{kind}s/{quote(name, safe='@', errors='replace')}"


def _model_path(name: str) -> str:
    return "/v1" + path_of("model", name)


def decode(data: Any, form: Form | None = None, **settings: Any) -> Call[replies.Path]:
    """The best path. With `lag`, what a stream would commit."""
    return _post("decode", replies.Path, _with_steps(data, form, **settings))


def decode_batch(
    sequences: Iterable[Any], form: Form | None = None, *, times: Any = None, **settings: Any
) -> Call[list[replies.Path]]:
    """The best path of each sequence, under the same settings. `times` has a list for each."""
    body, sequences = fields(**settings), list(sequences)
    timed = zip(sequences, times_of_each(times, len(sequences)), strict=True)
    body["sequences"] = [steps_field(data, form, body, own) for data, own in timed]
    read = _reader(replies.Paths)
    return Call("POST", "/v1/decode/batch", lambda reply: read(reply).results, write_json(body))


def tune(
    data: Any,
    form: Form | None = None,
    *,
    lags: Sequence[int] | None = None,
    weights: Sequence[float] | None = None,
    labels: Any = None,
    progress: OnProgress | None = None,
    **settings: Any,
) -> Call[replies.Tuning]:
    """How each lag and weight does against the full path, and against `labels` if given."""
    body = _with_steps(data, form, lags=lags, weights=weights, labels=labels, **settings)
    return _post("tune", replies.Tuning, body, progress)


def posterior(
    data: Any,
    form: Form | None = None,
    *,
    forecast: int = 0,
    forecast_times: Any = None,
    paths: int | None = None,
    seed: int | None = None,
    **settings: Any,
) -> Call[replies.Posterior]:
    """The probability of each state at each step, and for `forecast` steps or `forecast_times`.

    `paths` whole paths are drawn given all the steps, and the same `seed` gives the same ones.
    """
    settings["forecast_times"] = listed_times(forecast_times)
    body = _with_steps(data, form, forecast=forecast, paths=paths, seed=seed, **settings)
    return _post("posterior", replies.Posterior, body)


def sample(
    model: Any,
    length: int | None = None,
    seed: int | None = None,
    *,
    times: Any = None,
    covariates: Any = None,
) -> Call[replies.Sample]:
    """States and readings drawn from a model. `times` and `covariates` have an item a step."""
    steps = {"times": listed_times(times), "covariates": sequence(covariates)}
    return _post("sample", replies.Sample, fields(model=model, length=length, seed=seed, **steps))


def stationary(model: Any) -> Call[replies.Stationary]:
    """The chain's stationary distributions, one for each closed class."""
    return _post("stationary", replies.Stationary, fields(model=model))


def fit(
    sequences: Iterable[Any] | None = None, *, progress: OnProgress | None = None, **options: Any
) -> Call[replies.Fit]:
    """A model learnt from sequences of readings. An exception from `progress` cancels the fit."""
    return _post("fit", replies.Fit, _with_sequences(sequences, options), progress)


def evaluate(
    sequences: Iterable[Any], *, labels: Any, progress: OnProgress | None = None, **options: Any
) -> Call[Evaluation]:
    """How well a `model` finds the `labels`, or else a fit with these options on held-out steps."""
    body = _with_sequences(sequences, options | {"labels": labels})
    return _post("evaluate", Evaluation, body, progress)


def _with_sequences(sequences: Iterable[Any] | None, options: dict[str, Any]) -> dict[str, Any]:
    listed = None if sequences is None else [sequence(data) for data in sequences]
    if is_list(options.get("times")):
        options["times"] = [listed_times(each) for each in options["times"]]
    return fields(sequences=listed, **options)


def put_model(name: str, model: Any) -> Call[replies.StoredModel]:
    """Store a model, or point the name at a new version."""
    body = write_json(document(model))
    return Call("PUT", _model_path(name), _reader(replies.StoredModel), body)


def get_model(reference: str) -> Call[replies.StoredModel]:
    """The model stored as `name` or `name@version`."""
    return Call("GET", _model_path(reference), _reader(replies.StoredModel))


def delete_model(name: str) -> Call[None]:
    """Delete a name and all its versions."""
    return Call("DELETE", _model_path(name), lambda _: None)


def list_models() -> Call[list[replies.ModelVersion]]:
    """Each stored name with its current version."""
    read = _reader(replies.ModelList)
    return Call("GET", "/v1/models", lambda reply: read(reply).models)


def check_health() -> Call[None]:
    """Raises `Unreachable` unless the server is up."""
    return Call("GET", "/healthz", lambda _: None)


def check_ready() -> Call[None]:
    """Raises `Busy` while the server loads its kernels."""
    return Call("GET", "/readyz", lambda _: None)


def metrics() -> Call[str]:
    """The server's metrics, in the Prometheus text format."""
    return Call("GET", "/metrics", bytes.decode)
