"""An inference worker: a subscriber behind the HTTP API."""

import gc
import sys

from prometheus_client import CollectorRegistry

from dseta.model_core.releases.throttle import THROTTLED
from dseta.serving.api import eta_handlers
from dseta.serving.http import App, run_until_signalled, serve
from dseta.serving.kafka import Cluster
from dseta.serving.metrics import SubscriberMetrics
from dseta.serving.pool import run_pool
from dseta.serving.settings import HttpSettings
from dseta.serving.subscriber import Subscriber


def run_worker(cluster: Cluster, settings: HttpSettings, processes: int | None = None) -> None:
    """Returns after SIGTERM or SIGINT. With `processes`, that many answer queries, and this one builds their models."""
    gc.freeze()  # or each full collection walks all that torch imported, while requests wait
    sys.setswitchinterval(0.0005)  # the thread that builds a model would keep the GIL for 5 ms at a time
    if processes:
        run_pool(cluster, settings, processes)
        return
    with Subscriber(cluster.brokers, cluster.city, kafka=cluster.settings, threads=1) as subscriber:
        subscriber.throttle, registry = THROTTLED, CollectorRegistry()
        registry.register(SubscriberMetrics(subscriber))
        run_until_signalled(serve(App(eta_handlers(subscriber, registry), registry), settings))
