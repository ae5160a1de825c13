"""Keeping several workers running on one listening socket, and adding up their metrics."""

import asyncio
import logging
import signal
import socket
import subprocess
from contextlib import closing, suppress

from trellisd.service import metrics
from trellisd.service.children import STOP_SIGNALS, frame, receive, spawn
from trellisd.service.config import Config
from trellisd.service.logs import FAILURE, log
from trellisd.service.server import worker_process
from trellisd.service.server.heartbeat import Report

_SILENCE_SECONDS = 60  # after which a worker counts as hung


class Supervisor:
    def __init__(self, config: Config, listener: socket.socket) -> None:
        self._config = config
        self._listener = listener
        self._workers: dict[subprocess.Popen[bytes], Report] = {}
        self._of_the_dead: metrics.Samples = {}
        self._stopping = asyncio.Event()
        self._status = 0

    async def run(self) -> int:
        """Until a stop signal, or until a worker cannot start. Gives the status to exit with."""
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        async with asyncio.TaskGroup() as group:
            places = [group.create_task(self._keep_one()) for _ in range(self._config.workers)]
            await self._stopping.wait()
            self._listener.close()
            for process in self._workers:
                process.terminate()
            patience = self._config.shutdown_seconds + worker_process.EXIT_SECONDS
            await asyncio.wait(places, timeout=patience)
            for process in self._workers:
                process.kill()
        return self._status

    async def _keep_one(self) -> None:
        while not self._stopping.is_set():
            listener = self._listener.fileno()
            process, channel = spawn(worker_process.__name__, (self._config, listener), (listener,))
            self._workers[process] = Report(ready=False, samples={})
            await self._answer_reports(process, channel)
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, worker_process.EXIT_SECONDS)
            process.kill()
            status, last = process.wait(), self._workers.pop(process)
            self._of_the_dead = metrics.total([self._of_the_dead, metrics.lasting(last.samples)])
            if self._stopping.is_set():
                return
            if last.ready or status in (0, -signal.SIGKILL):
                log("worker replaced", logging.WARNING, worker=process.pid, status=status)
            else:  # by its own fault, so another would fare no better
                log("worker cannot start", logging.CRITICAL, worker=process.pid, status=status)
                self._status = FAILURE
                self._stopping.set()

    async def _answer_reports(
        self, process: subprocess.Popen[bytes], channel: socket.socket
    ) -> None:
        """Until the worker ends or falls silent."""
        reader, writer = await asyncio.open_connection(sock=channel)
        with closing(writer), suppress(EOFError, ConnectionError, TimeoutError):
            while True:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    self._workers[process] = await receive(reader)
                living = (report.samples for report in self._workers.values())
                writer.write(frame(metrics.total([self._of_the_dead, *living])))
