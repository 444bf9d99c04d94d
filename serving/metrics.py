"""A worker's Prometheus metrics. Requests only add to plain numbers; the rest is done when they are scraped."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from dseta.serving.predictor import Predictor
    from dseta.serving.subscriber import Subscriber

BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class RequestMetrics(Collector):
    """Not locked: observe and collect in one event loop."""

    def __init__(self) -> None:
        self._requests: dict[tuple[str, int], int] = defaultdict(int)
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS_S) + 1))
        self._total_s: dict[str, float] = defaultdict(float)

    def observe(self, path: str, status: int, duration_s: float) -> None:
        self._requests[path, status] += 1
        self._buckets[path][bisect_left(BUCKETS_S, duration_s)] += 1
        self._total_s[path] += duration_s

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("dseta_http_requests", "Requests answered.", labels=["path", "status"])
        for (path, status), count in self._requests.items():
            requests.add_metric([path, str(status)], count)
        yield requests
        durations = HistogramMetricFamily("dseta_http_request_seconds", "Time to answer a request.", labels=["path"])
        for path, counts in self._buckets.items():
            buckets = zip([*map(str, BUCKETS_S), "+Inf"], accumulate(counts), strict=True)
            durations.add_metric([path], list(buckets), self._total_s[path])
        yield durations


class ModelMetrics(Collector):
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def collect(self) -> Iterator[Metric]:
        predictor = self._predictor
        yield GaugeMetricFamily("dseta_ready", "1 once a model is being served.", predictor.ready)
        if not predictor.ready:
            return
        served = predictor.served()
        about = {"version": served.snapshot.version, "kind": served.snapshot.release.model.kind}
        yield InfoMetricFamily("dseta_model", "The version being served.", about)
        yield GaugeMetricFamily("dseta_model_age_seconds", "Since the last trip learned from.", predictor.model_age_s)
        yield GaugeMetricFamily(
            "dseta_update_age_seconds", "Since the last update.", served.now() - served.snapshot.clock
        )
        if (age_s := predictor.traffic_age_s) is not None:
            yield GaugeMetricFamily("dseta_traffic_age_seconds", "Since the newest traffic slot.", age_s)


class SubscriberMetrics(Collector):
    def __init__(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber

    def collect(self) -> Iterator[Metric]:
        subscriber = self._subscriber
        yield CounterMetricFamily("dseta_swaps", "Switches to another version.", subscriber.swaps)
        yield CounterMetricFamily("dseta_skipped_updates", "Damaged or unusable updates.", subscriber.skipped_updates)


@dataclass(eq=False)
class Merged(Collector):
    """The metrics of a pool. Counters and histograms are summed; of a gauge, the last process gives its own."""

    processes: Sequence[Sequence[Metric]]

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        for process, families in enumerate(self.processes):
            for family in families:
                if family.name.startswith("process_"):
                    family.samples = [each._replace(labels={"process": str(process)}) for each in family.samples]
                elif family.type not in ("counter", "histogram"):
                    merged.pop(family.name, None)
                merged[family.name] = _added(merged[family.name], family) if family.name in merged else family
        yield from merged.values()


def _added(total: Metric, more: Metric) -> Metric:
    samples = {(sample.name, *sample.labels.items()): sample for sample in total.samples}
    for sample in more.samples:
        key = sample.name, *sample.labels.items()
        samples[key] = sample._replace(value=sample.value + samples[key].value) if key in samples else sample
    total.samples = list(samples.values())
    return total
