"""The blocking and the asyncio client. They differ only in how they wait."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from functools import update_wrapper
from math import inf
from typing import Any, Concatenate, Self

import httpx

from trellisd.client import calls, fleet_calls, paging, sending
from trellisd.client.calls import Call
from trellisd.client.connection import Connection
from trellisd.client.encoding import fields
from trellisd.client.endpoint import Endpoint
from trellisd.client.exchange import Exchange
from trellisd.client.ledger import Ledger, Mend
from trellisd.client.plans import Listing, Plan, Run
from trellisd.client.streams import AsyncStream, Stream
from trellisd.wire.steps import Form

DEFAULT_URL = "http://127.0.0.1:8000"
_TIMEOUT = 660.0  # longer than a server lets a job run, so that its refusal arrives


def _blocking[Result, **Arguments](
    build: Callable[Arguments, Call[Result] | Plan[Result]],
) -> Callable[Concatenate[Client, Arguments], Result]:
    def method(self: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        run = Run(build(*args, **kwargs))
        for _ in self._carry_out(run):
            pass
        return run.result

    return _named(method, build)


def _awaited[Result, **Arguments](
    build: Callable[Arguments, Call[Result] | Plan[Result]],
) -> Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]]:
    async def method(
        self: AsyncClient, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        run = Run(build(*args, **kwargs))
        async for _ in self._carry_out(run):
            pass
        return run.result

    return _named(method, build)


def _iterated[Item, **Arguments](
    build: Callable[Arguments, Listing[Item]],
) -> Callable[Concatenate[Client, Arguments], Iterator[Item]]:
    def method(self: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Iterator[Any]:
        return self._carry_out(Run(build(*args, **kwargs)))

    return _named(method, build)


def _async_iterated[Item, **Arguments](
    build: Callable[Arguments, Listing[Item]],
) -> Callable[Concatenate[AsyncClient, Arguments], AsyncIterator[Item]]:
    def method(
        self: AsyncClient, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> AsyncIterator[Any]:
        return self._carry_out(Run(build(*args, **kwargs)))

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
        self._timeout = inf if timeout is None else timeout
        proxy_tls = endpoint.tls if endpoint.has_secure_proxy else None
        self._http: Http = self._http_class(
            headers=endpoint.headers,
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

    put_fleet = _blocking(fleet_calls.put_fleet)
    get_fleet = _blocking(fleet_calls.get_fleet)
    list_fleets = _blocking(fleet_calls.list_fleets)
    delete_fleet = _blocking(fleet_calls.delete_fleet)
    flush_fleet = _blocking(fleet_calls.flush_fleet)
    get_device = _blocking(fleet_calls.get_device)
    forget_device = _blocking(fleet_calls.forget_device)
    list_devices = _blocking(fleet_calls.list_devices)
    list_events = _blocking(fleet_calls.list_events)
    lease_cursor = _blocking(fleet_calls.lease_cursor)
    get_access = _blocking(fleet_calls.get_access)
    send_rows = _blocking(sending.send_rows)
    devices = _iterated(paging.devices)
    events = _iterated(paging.events)

    def _carry_out(self, run: Run[Any]) -> Iterator[Any]:
        for step in run:
            if isinstance(step, Call):
                with run.catching():
                    run.answer = self._call(step)
            elif isinstance(step, list):
                yield from step
            else:
                time.sleep(step)

    def _call[Result](self, call: Call[Result]) -> Result:
        exchange = Exchange(call, self._endpoint)
        with exchange.explained(), self._http.stream(**exchange.request(self._timeout)) as response:
            if exchange.has_events(response):
                for chunk in response.iter_bytes():
                    exchange.take_events(chunk)
            else:
                exchange.take_body(response.status_code, response.read())
        return exchange.result()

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

    put_fleet = _awaited(fleet_calls.put_fleet)
    get_fleet = _awaited(fleet_calls.get_fleet)
    list_fleets = _awaited(fleet_calls.list_fleets)
    delete_fleet = _awaited(fleet_calls.delete_fleet)
    flush_fleet = _awaited(fleet_calls.flush_fleet)
    get_device = _awaited(fleet_calls.get_device)
    forget_device = _awaited(fleet_calls.forget_device)
    list_devices = _awaited(fleet_calls.list_devices)
    list_events = _awaited(fleet_calls.list_events)
    lease_cursor = _awaited(fleet_calls.lease_cursor)
    get_access = _awaited(fleet_calls.get_access)
    send_rows = _awaited(sending.send_rows)
    devices = _async_iterated(paging.devices)
    events = _async_iterated(paging.events)

    async def _carry_out(self, run: Run[Any]) -> AsyncIterator[Any]:
        for step in run:
            if isinstance(step, Call):
                with run.catching():
                    run.answer = await self._call(step)
            elif isinstance(step, list):
                for item in step:
                    yield item
            else:
                await asyncio.sleep(step)

    async def _call[Result](self, call: Call[Result]) -> Result:
        exchange = Exchange(call, self._endpoint)
        with exchange.explained():
            async with self._http.stream(**exchange.request(self._timeout)) as response:
                if exchange.has_events(response):
                    async for chunk in response.aiter_bytes():
                        exchange.take_events(chunk)
                else:
                    exchange.take_body(response.status_code, await response.aread())
        return exchange.result()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
