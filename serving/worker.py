"""An inference worker: a subscriber behind the HTTP API."""

import gc

from prometheus_client import CollectorRegistry

from dseta.model_core.releases.throttle import THROTTLED
from dseta.serving.api import eta_handlers
from dseta.serving.http import App, run_until_signalled, serve
from dseta.serving.kafka import Cluster
from dseta.serving.metrics import SubscriberMetrics
from dseta.serving.settings import HttpSettings
from dseta.serving.subscriber import Subscriber


def run_worker(cluster: Cluster, settings: HttpSettings) -> None:
    """Returns after SIGTERM or SIGINT."""
    gc.freeze()  # or each full collection walks all that numba imported, while requests wait
    with Subscriber(cluster.brokers, cluster.city, kafka=cluster.settings, threads=1) as subscriber:
        subscriber.throttle, registry = THROTTLED, CollectorRegistry()
        registry.register(SubscriberMetrics(subscriber))
        run_until_signalled(serve(App(eta_handlers(subscriber, registry), registry), settings))
