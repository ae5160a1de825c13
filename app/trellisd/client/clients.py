"""The blocking and the asyncio client. They differ only in how they wait."""

import inspect
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable
from functools import update_wrapper
from math import inf
from typing import Any, Concatenate, Self

import httpx

from trellisd.client import calls
from trellisd.client.calls import Call
from trellisd.client.connection import Connection
from trellisd.client.encoding import fields
from trellisd.client.endpoint import Endpoint
from trellisd.client.exchange import Exchange
from trellisd.client.ledger import Ledger, Mend
from trellisd.client.streams import AsyncStream, Stream
from trellisd.wire.steps import Form

DEFAULT_URL = "http://127.0.0.1:8000"
_TIMEOUT = 660.0  # longer than a server lets a job run, so that its refusal arrives


def _blocking[Result, **Arguments](
    build: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate[Client, Arguments], Result]:
    def method(self: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        exchange = Exchange(build(*args, **kwargs), self._endpoint)
        with exchange.explained(), self._http.stream(**exchange.request()) as response:
            if exchange.has_events(response):
                for chunk in response.iter_bytes():
                    exchange.take_events(chunk)
            else:
                exchange.take_body(response.status_code, response.read())
        return exchange.result()

    return _named(method, build)


def _awaited[Result, **Arguments](
    build: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]]:
    async def method(
        self: AsyncClient, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        exchange = Exchange(build(*args, **kwargs), self._endpoint)
        with exchange.explained():
            async with self._http.stream(**exchange.request()) as response:
                if exchange.has_events(response):
                    async for chunk in response.aiter_bytes():
                        exchange.take_events(chunk)
                else:
                    exchange.take_body(response.status_code, await response.aread())
        return exchange.result()

    return _named(method, build)


def _named[Result](method: Result, build: Callable[..., Any]) -> Result:
    """Let `help` show the call's own name, arguments and description."""
    signature = inspect.signature(build)
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    shown = inspect.Signature([this, *signature.parameters.values()])
    vars(method)["__signature__"] = shown
    update_wrapper(method, build, ("__name__", "__doc__"))  # type: ignore[arg-type]
    return method


class _Base[Http: (httpx.Client, httpx.AsyncClient), AnyStream: (Stream, AsyncStream)]:
    _http_class: type[Http]
    _stream_class: type[AnyStream]

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, timeout: float | None = _TIMEOUT
    ) -> None:
        """`timeout` is the longest silence, in seconds, that an HTTP call waits out."""
        self._endpoint = endpoint = Endpoint(url, api_key)
        proxy_tls = endpoint.tls if endpoint.has_secure_proxy else None
        self._http: Http = self._http_class(
            headers=endpoint.headers,
            timeout=httpx.Timeout(timeout, connect=10),
            verify=endpoint.tls,
            proxy=httpx.Proxy(endpoint.proxy, ssl_context=proxy_tls) if endpoint.proxy else None,
            trust_env=False,
        )

    def stream(
        self,
        source: Iterable[Any] | AsyncIterable[Any],
        form: Form | None = None,
        *,
        lag: int,
        times: Any = None,
        max_wait: float | None = None,
        buffer: int = 10_000,
        connect_seconds: float = 5,
        retry_seconds: float = inf,
        mend: Mend | None = None,
        **settings: Any,
    ) -> AnyStream:
        """Decode the steps of `source` as they come. Iterate over the result for the commits.

        `source` may be slow or endless. When it ends, the remaining steps are committed.
        `times` yields a time for each step, or names the field of each step that holds it.
        A step that has waited `max_wait` seconds for its commit is flushed.
        Besides the `lag` undecided steps, at most `buffer` are held for sending again.
        The first connection is tried for `connect_seconds`, and a lost one for `retry_seconds`.
        `mend` is given the error for a refused step, and returns a step to take its place.
        """
        ledger = Ledger(fields(lag=lag, **settings), form, buffer, mend, max_wait)
        connection = Connection(
            self._endpoint, ledger, source, times, connect_seconds, retry_seconds
        )
        return self._stream_class(connection)


class Client(_Base[httpx.Client, Stream]):
    """Calls a trellisd server. Threads may share one. Refusals raise a `TrellisError`."""

    _http_class = httpx.Client
    _stream_class = Stream

    decode = _blocking(calls.decode)
    decode_batch = _blocking(calls.decode_batch)
    tune = _blocking(calls.tune)
    posterior = _blocking(calls.posterior)
    sample = _blocking(calls.sample)
    stationary = _blocking(calls.stationary)
    fit = _blocking(calls.fit)
    evaluate = _blocking(calls.evaluate)
    put_model = _blocking(calls.put_model)
    get_model = _blocking(calls.get_model)
    delete_model = _blocking(calls.delete_model)
    list_models = _blocking(calls.list_models)
    check_health = _blocking(calls.check_health)
    check_ready = _blocking(calls.check_ready)
    metrics = _blocking(calls.metrics)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base[httpx.AsyncClient, AsyncStream]):
    """`Client` for asyncio."""

    _http_class = httpx.AsyncClient
    _stream_class = AsyncStream

    decode = _awaited(calls.decode)
    decode_batch = _awaited(calls.decode_batch)
    tune = _awaited(calls.tune)
    posterior = _awaited(calls.posterior)
    sample = _awaited(calls.sample)
    stationary = _awaited(calls.stationary)
    fit = _awaited(calls.fit)
    evaluate = _awaited(calls.evaluate)
    put_model = _awaited(calls.put_model)
    get_model = _awaited(calls.get_model)
    delete_model = _awaited(calls.delete_model)
    list_models = _awaited(calls.list_models)
    check_health = _awaited(calls.check_health)
    check_ready = _awaited(calls.check_ready)
    metrics = _awaited(calls.metrics)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
