"""Answers queries in child processes, which share no GIL with the process that builds versions or learns.

That parent hands them each version in shared memory. They own the port, and relay to it the routes that are its own.
"""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Self

from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest

from dseta.model_core.arrays.memory import release_memory
from dseta.model_core.errors import DsetaError
from dseta.serving.http import FAILED, App, Response, Route
from dseta.serving.metrics import Merged
from dseta.serving.predictor import Predictor, Served
from dseta.serving.relay import Functions, Relay
from dseta.serving.server import bind
from dseta.serving.settings import HttpSettings
from dseta.serving.sharing import Exporter

log = logging.getLogger(__name__)

TEND_EVERY_S = 0.5
NICENESS = 10  # the parent keeps a tenth of a busy core, so that versions still come


class _Child:
    def __init__(self, bound: socket.socket) -> None:
        (self.versions, versions), (self.calls, calls) = Pipe(), socket.socketpair()
        with bound, versions, calls:
            files = [bound.fileno(), versions.fileno(), calls.fileno()]
            command = [sys.executable, "-P", "-m", "dseta.serving.pool_child", *map(str, files)]
            one_core = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            environment = os.environ | one_core | {"PYTHONPATH": os.pathsep.join(sys.path)}
            # It inherits the mask, and so stops when the parent says, even if a terminal signals both.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            try:
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=files, env=environment)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Pool:
    def __init__(self, settings: HttpSettings, count: int = 1, takes_events: bool = False) -> None:
        self._settings, self._exporter = settings, Exporter()
        self._children = [_Child(bound) for bound in bind(settings, takes_events, count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.process.kill()
            child.process.wait()
            child.calls.close()

    def share(self, served: Served) -> Served:
        """For `Predictor.share`. No child switches until all can, so none is on a version long before another."""
        pipes = [child.versions for child in self._children]
        with suppress(ConnectionError, EOFError):  # then all are stopping
            served = self._exporter.send(served, pipes)
            for pipe in pipes:
                pipe.recv()
            for pipe in pipes:
                pipe.send("switch")
            for pipe in pipes:
                pipe.recv()
        return served

    async def serve(self, app: App, predictor: Predictor) -> None:
        """Serves `app` beside the routes for queries, until it is cancelled or a child ends, and then drains."""
        relays = [await Relay.over(child.calls) for child in self._children]
        ProcessCollector(registry=app.registry)

        async def metrics(_: bytes) -> Response:
            theirs = await asyncio.gather(*(relay.call("metrics") for relay in relays))
            merged = Merged([list(app.registry.collect()), *(families or [] for families in theirs)])
            return 200, CONTENT_TYPE_LATEST, generate_latest(merged)

        handlers = {**app.handlers, ("GET", "/metrics"): metrics}

        async def respond(route: Route, body: bytes) -> Response:
            try:
                return await handlers[route](body)
            except Exception:
                log.exception("%s %s failed", *route)
                return FAILED

        functions: Functions = {"respond": respond, "log": _log, "give way": _give_way}
        running = {asyncio.create_task(relay.run(functions)): at for at, relay in enumerate(relays)}
        for relay in relays:
            relay.call("serve", self._settings, list(handlers), list(app.event_paths))
        try:
            version = None
            while not (ended := (await asyncio.wait(running, timeout=TEND_EVERY_S))[0]):
                # Reading the version sees to the next slot's table.
                if predictor.ready and version != (version := predictor.version):
                    await asyncio.to_thread(release_memory)  # what the model took before it was shared
        finally:
            for relay in relays:
                relay.call("stop")
            await asyncio.gather(*running)
        process = self._children[running[ended.pop()]].process
        raise DsetaError(f"the serving process {process.pid} ended with status {process.wait()}")


async def _log(record: logging.LogRecord) -> None:
    logging.getLogger(record.name).handle(record)


async def _give_way() -> None:
    """On Linux each thread has a priority of its own."""
    niceness = max(os.nice(0), NICENESS)
    for thread in [0, *(int(task.name) for task in Path("/proc/self/task").glob("*"))]:
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, thread, niceness)
