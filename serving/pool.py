"""A worker of several processes. Importing Polars or Arrow starts threads, so only what follows the forks does that."""

import gc
import os
import signal
import threading
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from multiprocessing.context import ForkProcess

import uvloop
from prometheus_client import CollectorRegistry

from dseta.model_core.errors import DsetaError
from dseta.serving.http import checked_address
from dseta.serving.kafka import Cluster
from dseta.serving.settings import HttpSettings
from dseta.serving.shared_metrics import SharedMetrics, nameless_file

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


def run_pool(cluster: Cluster, settings: HttpSettings, count: int) -> None:
    """Returns after SIGTERM or SIGINT, once the children have drained. Raises if one of them ends before that."""
    address, files = checked_address(settings, takes_events=False), [nameless_file() for _ in range(count + 1)]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for library in ("numba", "scipy.linalg"):  # which the processes then share
        import_module(library)
    gc.freeze()
    children: dict[ForkProcess, Connection] = {}
    stopping = threading.Event()

    def run_child(number: int, pipe: Connection, parents_end: Connection) -> None:
        for end in (*children.values(), parents_end):
            end.close()  # or the parent's death would not close them
        from dseta.serving.relay import answer

        uvloop.run(answer(pipe, settings, address, SharedMetrics(files, number, CollectorRegistry())))

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until each process can handle them
    try:
        for number in range(1, count + 1):
            pipe, childs_end = Pipe()
            with childs_end:
                (child := ForkProcess(target=run_child, args=(number, childs_end, pipe))).start()
            children[child] = pipe
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, lambda *_: stopping.set())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        from dseta.serving.relay import build_until

        build_until(stopping, cluster, children, SharedMetrics(files, 0, CollectorRegistry()))
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
    if failed := [child for child in children if child.exitcode]:
        raise DsetaError(f"the serving process {failed[0].pid} ended with status {failed[0].exitcode}")
    if not stopping.is_set():
        raise DsetaError("one of the serving processes was stopped")
