"""An inference worker: a subscriber that builds each version, and a pool that answers from it."""

from prometheus_client import CollectorRegistry

from dseta.model_core.events.messages import Update
from dseta.serving.http import App, run_until_signalled
from dseta.serving.kafka import Cluster
from dseta.serving.metrics import SubscriberMetrics
from dseta.serving.pool import Pool
from dseta.serving.settings import HttpSettings
from dseta.serving.subscriber import Subscriber


class _Builder(Subscriber):
    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self.share = pool.share
        super().__init__(cluster.brokers, cluster.city, kafka=cluster.settings, threads=1)

    def _accept(self, update: Update, published_at: float) -> None:
        with self._switching:  # a journal must not grow while it is being shared
            super()._accept(update, published_at)


def run_worker(cluster: Cluster, settings: HttpSettings, processes: int) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in progress are answered."""
    with Pool(settings, processes) as pool, _Builder(cluster, pool) as builder:
        registry = CollectorRegistry()
        registry.register(SubscriberMetrics(builder))
        run_until_signalled(pool.serve(App({}, registry), builder))
