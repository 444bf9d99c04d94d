"""A child of a `Pool`: answers queries from the versions that it is handed, and builds nothing itself."""

import asyncio
import gc
import logging
import os
import socket
import sys
import threading
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from queue import SimpleQueue

import uvloop
from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from dseta.serving.api import eta_handlers
from dseta.serving.http import App, Response, Route, error_response
from dseta.serving.predictor import Predictor, Served
from dseta.serving.relay import Relay
from dseta.serving.server import serve
from dseta.serving.settings import HttpSettings
from dseta.serving.sharing import Importer

REPORT_EVERY_S = 0.5
BUSY_PER_S = 500  # queries for which the parent gives way; it cannot take its priority back, so not for a trickle
_QUERIES = "dseta_http_request_seconds_count", {"path": "/v1/eta"}


class _Handed(Predictor):
    def served(self) -> Served:
        return self._served or super().served()

    def follow(self, pipe: Connection) -> None:
        importer = Importer()
        try:
            while True:
                served = importer.receive(pipe)
                served.rehearse()
                if not self.ready:
                    gc.freeze()  # or each full collection walks all that was imported, while requests wait
                pipe.send("ready")
                pipe.recv()
                self._served = served
                pipe.send("switched")
        except ConnectionError, EOFError:
            pass  # the parent is gone, as the relay finds too
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)  # rather than serve an old version for ever


async def _answer(bound: socket.socket, predictor: Predictor, relay: Relay) -> None:
    registry, stopping, records = CollectorRegistry(), asyncio.Event(), SimpleQueue[logging.LogRecord]()
    logging.getLogger().addHandler(QueueHandler(records))  # the parent knows how to write them

    async def forward(route: Route, body: bytes) -> Response:
        return await relay.call("respond", route, body) or error_response(503, "the server is stopping")

    async def start(settings: HttpSettings, routes: list[Route], event_paths: list[str]) -> None:
        handlers = eta_handlers(predictor, registry) | {route: partial(forward, route) for route in routes}
        work.append(tasks.create_task(serve(App(handlers, registry, event_paths), settings, bound)))

    async def metrics() -> list[Metric]:
        return list(registry.collect())

    async def stop() -> None:
        stopping.set()

    async def pass_on_records() -> None:
        while not records.empty():
            await relay.call("log", records.get())

    async def report() -> None:
        while True:
            await pass_on_records()
            await asyncio.sleep(REPORT_EVERY_S)

    async def ask_for_way() -> None:
        before = count = 0.0
        while count - before < BUSY_PER_S:
            await asyncio.sleep(1)
            before, count = count, registry.get_sample_value(*_QUERIES) or 0
        await relay.call("give way")

    relaying = asyncio.create_task(relay.run({"serve": start, "metrics": metrics, "stop": stop}))
    relaying.add_done_callback(lambda _: stopping.set())
    async with asyncio.TaskGroup() as tasks:
        work = [tasks.create_task(report()), tasks.create_task(ask_for_way())]
        await stopping.wait()
        for task in work:
            task.cancel()
    await pass_on_records()


async def _main(bound: int, versions: int, calls: int) -> None:
    sys.setswitchinterval(0.0005)  # a thread with a search or a new version would keep the GIL for 5 ms at a time
    predictor = _Handed()
    threading.Thread(target=predictor.follow, args=[Connection(versions)], daemon=True).start()
    await _answer(socket.socket(fileno=bound), predictor, await Relay.over(socket.socket(fileno=calls)))


if __name__ == "__main__":
    uvloop.run(_main(*map(int, sys.argv[1:])))
