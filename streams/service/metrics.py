"""The learner's Prometheus metrics, read from its plain counters when they are scraped."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dseta.model_core.events.messages import Stage
from dseta.streams.engine.stats import Stats
from dseta.streams.service.learner import Learner
from dseta.streams.service.progress import Lag
from dseta.streams.watermark import NEVER

COUNTS = {
    "trips": "Trips stored.",
    "readings": "Readings taken in.",
    "duplicate_trips": "Trips dropped because they had come before.",
    "duplicate_readings": "Readings dropped because their link and slot had been seen.",
    "late_trips": "Trips that came after the watermark had passed their arrival.",
    "unknown_route_links": "Links in trips that the network lacks.",
    "unknown_link_readings": "Readings of links that the network lacks.",
}


class LearnerMetrics(Collector):
    def __init__(self, learner: Learner, fault: Callable[[], str | None], lag: Lag | None) -> None:
        self._learner, self._fault, self._lag = learner, fault, lag

    def collect(self) -> Iterator[Metric]:
        learner = self._learner
        yield GaugeMetricFamily("dseta_healthy", "1 while /healthz gives 200.", self._fault() is None)
        if learner.watermark.now > NEVER:
            yield GaugeMetricFamily("dseta_clock_seconds", "The watermark.", learner.watermark.now)
        if (closed := learner.engine.now) is not None:
            yield GaugeMetricFamily("dseta_closed_seconds", "The event time that the engine has reached.", closed)
        yield GaugeMetricFamily("dseta_held_records", "Records held aside as a jump in time.", learner.watermark.held())
        training_s = learner.training.elapsed_s if learner.training else 0
        yield GaugeMetricFamily("dseta_training_seconds", "How long the present training has run.", training_s)
        lag = GaugeMetricFamily("dseta_agent_lag_records", "Records not yet done.", labels=["stream", "agent"])
        for stream, backlog in learner.engine.backlogs.items():
            for agent, offset in dict(backlog.offsets).items():
                lag.add_metric([stream, agent], backlog.end - offset)
        yield lag
        if self._lag:
            unread = GaugeMetricFamily("dseta_lag_messages", "Messages not yet stored.", labels=["topic", "partition"])
            for name, messages in self._lag().items():
                unread.add_metric(name.rsplit("/", 1), messages)
            yield unread
        yield from _engine_metrics(learner.engine.stats)


def _engine_metrics(stats: Stats) -> Iterator[Metric]:
    """Each counter is copied first, since the engine's thread may be adding to it."""
    for name, meaning in COUNTS.items():
        yield CounterMetricFamily(f"dseta_{name}", meaning, stats.counts[name])
    rejects = CounterMetricFamily("dseta_rejects", "Records rejected.", labels=["field"])
    # A series that first appears at 1 shows no increase, so the known ones start at 0.
    for field, count in ({"": 0} | dict(stats.rejects)).items():
        rejects.add_metric([field], count)
    alerts = CounterMetricFamily("dseta_alerts", "Alerts raised.", labels=["kind"])
    for kind, count in dict(stats.alerts).items():
        alerts.add_metric([kind], count)
    rounds = CounterMetricFamily("dseta_training_rounds", "Rounds of training.", labels=["stage", "result"])
    none_yet = dict.fromkeys(product(get_args(Stage), (True, False)), 0)
    for (stage, accepted), count in (none_yet | dict(stats.rounds)).items():
        rounds.add_metric([stage, "accepted" if accepted else "refused"], count)
    error = GaugeMetricFamily("dseta_live_error", "Means over the latest trips.", labels=["measure"])
    for measure, mean in stats.error.means().items():
        error.add_metric([measure], mean)
    asked = GaugeMetricFamily("dseta_question_error", "The same, for each question.", labels=["question", "measure"])
    for question, live in dict(stats.by_question).items():
        for measure, mean in live.means().items():
            asked.add_metric([question, measure], mean)
    yield from (rejects, alerts, rounds, error, asked)
