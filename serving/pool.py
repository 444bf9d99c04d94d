"""A worker of several processes. The parent follows the topic and builds each version; its children answer queries."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from pathlib import Path

import torch
import uvloop
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from dseta.model_core.arrays.memory import release_memory
from dseta.model_core.errors import DsetaError
from dseta.model_core.events.messages import Update
from dseta.model_core.releases.throttle import THROTTLED
from dseta.serving.api import eta_handlers
from dseta.serving.http import App, Response, checked_address, serve
from dseta.serving.kafka import Cluster
from dseta.serving.metrics import SubscriberMetrics
from dseta.serving.predictor import Predictor, Served
from dseta.serving.settings import HttpSettings
from dseta.serving.shared_metrics import SharedMetrics, blank_pages
from dseta.serving.sharing import Exporter, Importer
from dseta.serving.subscriber import Subscriber

log = logging.getLogger(__name__)

POST_S = 1.0  # how often a process posts its metrics
BUILDER_NICENESS = 10  # requests come first, but even under full load a new version gets a tenth of a core
STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


def run_pool(cluster: Cluster, settings: HttpSettings, count: int) -> None:
    """Returns after SIGTERM or SIGINT, once the children have drained. Raises if one of them ends before that."""
    address, pages = checked_address(settings, takes_events=False), blank_pages(count + 1)
    torch.set_num_threads(1)
    children: list[_Child] = []
    stopping = threading.Event()
    try:
        # Forked now, they share all that has been imported, and no thread of Kafka's or Polars' has yet been started.
        for number in range(1, count + 1):
            children.append(_Child(settings, address, SharedMetrics(pages, number, CollectorRegistry()), children))
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, lambda *_: stopping.set())
        _build_until(stopping, cluster, children, SharedMetrics(pages, 0, CollectorRegistry()))
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
    if failed := [child for child in children if child.exitcode]:
        raise DsetaError(f"the serving process {failed[0].pid} ended with status {failed[0].exitcode}")
    if not stopping.is_set():
        raise DsetaError("one of the serving processes was stopped")


def _build_until(
    stopping: threading.Event, cluster: Cluster, children: Sequence[_Child], shared_metrics: SharedMetrics
) -> None:
    with _Builder(cluster, [child.pipe for child in children]) as builder:
        shared_metrics.registry.register(SubscriberMetrics(builder))
        ProcessCollector(registry=shared_metrics.registry)
        swaps = 0
        while not stopping.is_set() and not wait([child.sentinel for child in children], 0.1):
            shared_metrics.post()
            if builder.ready:
                builder.served()  # which sees to the next slot's table
            if swaps != builder.swaps:
                swaps = builder.swaps
                _give_way()  # not before the first version: until then there is nothing to give way to
                release_memory()  # what the model took before it was shared
        for child in children:  # without waiting for a version that is being built
            child.terminate()


def _give_way() -> None:
    """On Linux each thread has a priority of its own."""
    niceness = max(os.nice(0), BUILDER_NICENESS)
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)


class _Builder(Subscriber):
    throttle = THROTTLED

    def __init__(self, cluster: Cluster, pipes: Sequence[Connection]) -> None:
        self._pipes, self._sender = pipes, Exporter()
        super().__init__(cluster.brokers, cluster.city, kafka=cluster.settings)

    def _accept(self, update: Update, published_at: float) -> None:
        with self._switching:  # a journal must not grow while it is being packed
            super()._accept(update, published_at)

    def _install(self, served: Served) -> None:
        """No child switches until all can, so none is ready, or on a new version, long before another."""
        with self._sender.packed(served) as parcel, suppress(ConnectionError, EOFError):  # then all are stopping
            for pipe in self._pipes:
                pipe.send(parcel)
            shared = self._sender.open(parcel, served.snapshot.network)
            for pipe in self._pipes:
                pipe.recv()
            for pipe in self._pipes:
                pipe.send("switch")
            for pipe in self._pipes:
                pipe.recv()
            super()._install(shared)  # last, so that the old arrays are freed on this process's time


class _Relayed(Predictor):
    """Serves what the parent sends, and builds nothing itself."""

    def served(self) -> Served:
        return self._served or super().served()

    def follow(self, pipe: Connection) -> None:
        """Stops the process when the parent is gone, however that came about."""
        receiver = Importer()
        try:
            while True:
                served = receiver.open(pipe.recv())
                served.rehearse()
                pipe.send("ready")
                pipe.recv()
                self._install(served)
                pipe.send("switched")
        except ConnectionError, EOFError:
            log.warning("the parent process is gone")
        finally:
            os.kill(os.getpid(), signal.SIGTERM)


class _Child(ForkProcess):
    def __init__(
        self, settings: HttpSettings, address: str, shared_metrics: SharedMetrics, elders: Sequence[_Child]
    ) -> None:
        super().__init__()
        self._settings, self._address, self._shared_metrics = settings, address, shared_metrics
        self._elders = elders
        self.pipe, self._own_end = Pipe()
        self.start()
        self._own_end.close()

    def run(self) -> None:
        for child in (*self._elders, self):
            child.pipe.close()  # or the parent's death would not close them
        uvloop.run(self._serve())

    async def _serve(self) -> None:
        stopping, predictor, shared_metrics = asyncio.Event(), _Relayed(), self._shared_metrics
        for stop_signal in STOP_SIGNALS:  # one may come from the terminal, and another from the parent
            asyncio.get_running_loop().add_signal_handler(stop_signal, stopping.set)

        async def metrics(_: bytes) -> Response:
            return 200, CONTENT_TYPE_LATEST, generate_latest(shared_metrics)

        handlers = eta_handlers(predictor, shared_metrics.registry) | {("GET", "/metrics"): metrics}
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(serve(App(handlers, shared_metrics.registry), self._settings, self._address))
            threading.Thread(target=predictor.follow, args=[self._own_end], daemon=True).start()
            while not stopping.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), POST_S)
                shared_metrics.post()
            serving.cancel()
