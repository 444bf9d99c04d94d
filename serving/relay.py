"""What the processes of a pool do. The parent follows the topic and builds each version; its children answer."""

import asyncio
import gc
import logging
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from pathlib import Path

from prometheus_client import ProcessCollector

from dseta.model_core.arrays.memory import release_memory
from dseta.model_core.events.messages import Update
from dseta.model_core.releases.throttle import THROTTLED
from dseta.serving.api import eta_handlers
from dseta.serving.http import App, serve
from dseta.serving.kafka import Cluster
from dseta.serving.metrics import SubscriberMetrics
from dseta.serving.pool import STOP_SIGNALS
from dseta.serving.predictor import Predictor, Served
from dseta.serving.settings import HttpSettings
from dseta.serving.shared_metrics import SharedMetrics
from dseta.serving.sharing import Exporter, Importer
from dseta.serving.subscriber import Subscriber

log = logging.getLogger(__name__)

METRICS_EVERY_S = 1.0
BUILDER_NICENESS = 10  # requests come first, but even under full load a new version gets a tenth of a core


def build_until(
    stopping: threading.Event, cluster: Cluster, children: Mapping[ForkProcess, Connection], shared: SharedMetrics
) -> None:
    gc.freeze()
    with _Builder(cluster, list(children.values())) as builder:
        shared.registry.register(SubscriberMetrics(builder))
        ProcessCollector(registry=shared.registry)
        swaps = 0
        while not stopping.is_set() and not wait([child.sentinel for child in children], 0.1):
            shared.write()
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
    for thread in [0, *(int(task.name) for task in Path("/proc/self/task").glob("*"))]:
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, thread, niceness)


class _Builder(Subscriber):
    throttle = THROTTLED

    def __init__(self, cluster: Cluster, pipes: Sequence[Connection]) -> None:
        self._pipes, self._exporter = pipes, Exporter()
        super().__init__(cluster.brokers, cluster.city, kafka=cluster.settings)

    def _accept(self, update: Update, published_at: float) -> None:
        with self._switching:  # a journal must not grow while it is being sent
            super()._accept(update, published_at)

    def _install(self, served: Served) -> None:
        """No child switches until all can, so none is ready, or on a new version, long before another."""
        with suppress(ConnectionError, EOFError):  # then all are stopping
            shared = self._exporter.send(served, self._pipes)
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
        importer = Importer()
        try:
            while True:
                served = importer.receive(pipe)
                served.rehearse()
                pipe.send("ready")
                pipe.recv()
                self._install(served)
                pipe.send("switched")
        except ConnectionError, EOFError:
            log.warning("the parent process is gone")
        finally:
            os.kill(os.getpid(), signal.SIGTERM)


async def answer(pipe: Connection, settings: HttpSettings, address: str, shared: SharedMetrics) -> None:
    gc.freeze()
    stopping, predictor = asyncio.Event(), _Relayed()
    for stop_signal in STOP_SIGNALS:  # one may come from the terminal, and another from the parent
        asyncio.get_running_loop().add_signal_handler(stop_signal, stopping.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    handlers = eta_handlers(predictor, shared.registry, shared)
    async with asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(serve(App(handlers, shared.registry), settings, address))
        threading.Thread(target=predictor.follow, args=[pipe], daemon=True).start()
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), METRICS_EVERY_S)
            shared.write()
        serving.cancel()
