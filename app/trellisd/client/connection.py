"""Keeping a stream connected: the socket, and the back-off between attempts."""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable, Iterable
from time import monotonic
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from trellisd.client.backoff import Backoff
from trellisd.client.endpoint import Endpoint
from trellisd.client.ledger import Ledger
from trellisd.client.problems import ServerFault, Unreachable, read_problem, unreachable
from trellisd.client.sources import Source, open_source
from trellisd.errors import Busy, NotFound, TooLarge, TrellisError
from trellisd.wire.messages import Commits

_SILENT_SECONDS = 40.0


class Connection:
    """Carries one stream over as many sockets as it takes. Use it from one event loop."""

    def __init__(
        self,
        endpoint: Endpoint,
        ledger: Ledger,
        steps: Iterable[Any] | AsyncIterable[Any],
        times: Any,
        connect_seconds: float,
        retry_seconds: float,
    ) -> None:
        self.ledger = ledger
        self.reconnections = 0
        self._endpoint = endpoint
        self._steps, self._times = steps, times
        self._backoff = Backoff(connect_seconds)
        self._retry_seconds = retry_seconds
        self._changed = asyncio.Event()
        self._has_started = False

    async def run(self, deliver: Callable[[Commits], None]) -> None:
        """Returns when the last step is committed. Call `taken` for each delivery once used."""
        source = open_source(self._steps, self._times, self._changed.set, self.ledger.flushes)
        try:
            while self.ledger.total_score is None:
                try:
                    await self._attempt(source, deliver)
                except _Lost as lost:
                    level = logging.WARNING if self._has_started else logging.INFO
                    await asyncio.sleep(self._backoff.delay_after(lost.error, level))
        finally:
            source.close()

    def taken(self, commits: Commits) -> None:
        self.ledger.taken(commits)
        self._changed.set()

    async def _attempt(self, source: Source, deliver: Callable[[Commits], None]) -> None:
        socket = await self._open()
        sending = asyncio.create_task(self._send(socket, self.ledger.start(), source))
        receiving = asyncio.create_task(self._receive(socket, deliver))
        try:
            await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
            if sending.done() and (error := sending.result()):
                raise error
            await receiving  # replies that came before the socket closed still count
        finally:
            sending.cancel()
            receiving.cancel()
            try:
                await asyncio.gather(sending, receiving, return_exceptions=True)
                await socket.close()
            finally:  # even if the stream is closed meanwhile
                socket.transport.abort()

    async def _open(self) -> ClientConnection:
        endpoint = self._endpoint
        proxy_tls: dict[str, Any] = {"proxy_ssl": endpoint.tls} if endpoint.has_secure_proxy else {}
        try:
            return await connect(
                endpoint.stream_url,
                additional_headers=endpoint.headers,
                ssl=endpoint.tls if endpoint.is_secure else None,
                proxy=endpoint.proxy,
                create_connection=_Socket,
                ping_interval=_SILENT_SECONDS / 2,
                ping_timeout=None,
                compression=None,
                max_size=None,
                max_queue=None,  # there is one reply for each message, and few are in flight
                close_timeout=1,
                **proxy_tls,
            )
        except InvalidStatus as refusal:
            reply = refusal.response
            error = read_problem(endpoint.stream_url, reply.status_code, reply.body)
            raise _Lost(error) if isinstance(error, Busy | Unreachable) else error from None
        except (OSError, WebSocketException) as cause:
            raise _Lost(unreachable(endpoint.stream_url, cause, endpoint.proxy)) from None

    async def _send(
        self, socket: ClientConnection, message: bytes | None, source: Source
    ) -> BaseException | None:
        """Returns the source's error: raised here, a `SystemExit` would stop the whole loop."""
        ledger, wait = self.ledger, None
        while True:
            if message is None:
                alarm = wait and asyncio.get_running_loop().call_later(wait, self._changed.set)
                await self._changed.wait()
                if alarm:
                    alarm.cancel()
            else:
                try:
                    await socket.send(message, text=True)
                except ConnectionClosed:
                    return None
            self._changed.clear()
            ended = source.ended  # read first: a thread may add its last step at any moment
            ledger.add(*source.take(ledger.allowed))
            wait = ledger.plan_flush(monotonic())
            if ended and source.error and ledger.is_settled:
                return source.error
            message = ledger.next_message(ended and not source.error)

    async def _receive(self, socket: ClientConnection, deliver: Callable[[Commits], None]) -> None:
        ledger = self.ledger
        furthest = ledger.furthest
        while ledger.total_score is None:
            was_ready = ledger.is_ready
            try:
                reply = await socket.recv(decode=False)
            except ConnectionClosed as closed:
                raise self._why(closed) from None
            try:
                commits = ledger.receive(reply)
            except (Busy, ServerFault) as error:
                raise _Lost(error) from None
            except NotFound as error:
                raise _Lost(error) if ledger.use_own_model() else error from None
            if commits:
                deliver(commits)
            if not was_ready:
                self.reconnections += self._has_started
                self._has_started = True
                self._backoff.patience = self._retry_seconds
            # Only headway ends an outage, so a server that accepts and then fails is not hammered.
            if ledger.furthest > furthest:
                self._backoff.faults = 0
            if ledger.furthest > furthest or ledger.is_settled:
                self._backoff.end_outage()
            self._changed.set()

    def _why(self, closed: ConnectionClosed) -> Exception:
        if closed.rcvd and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
            return TooLarge(
                "A message was too large for the server or a proxy. "
                "Store a large model and give its name, or raise TRELLISD_MAX_MESSAGE_BYTES."
            )
        return _Lost(Unreachable(f"The stream to {self._endpoint.stream_url} was cut: {closed}."))


class _Socket(ClientConnection):
    """Hangs up on a silent server. Any byte is a sign of life: a pong may be behind much else."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._heard = monotonic()
        self._check()

    def data_received(self, data: bytes) -> None:
        self._heard = monotonic()
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _check(self) -> None:
        if (left := self._heard + _SILENT_SECONDS - monotonic()) > 0:
            self._timer = self.loop.call_later(left, self._check)
        else:
            self.transport.abort()


class _Lost(Exception):
    """A failure that trying again may mend. It keeps these apart from a source's own errors."""

    def __init__(self, error: TrellisError) -> None:
        self.error = error
