"""Asking the brokers where the topics start and end, and which event time they end at. Every method blocks."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from dseta.model_core.events.layout import Kind
from dseta.serving.kafka import Cluster
from dseta.streams.messages.avro import Registry, RegistryError
from dseta.streams.messages.batches import partition_name
from dseta.streams.messages.decoding import Decoder
from dseta.streams.watermark import NEVER, WITNESSES

TIMEOUT_S = 5


@dataclass(frozen=True)
class Extent:
    """The offsets of a partition's first message and after its last."""

    kind: Kind
    number: int
    start: int
    end: int


class Surveyor:
    """A consumer's own idea of the ends goes stale while a partition is paused or its broker is away."""

    def __init__(self, cluster: Cluster, decoder: Decoder) -> None:
        self._cluster, self._decoder = cluster, decoder
        self._registry = Registry(cluster.settings.schema_registry)
        self._admin = cluster.admin(reconnect_backoff_max_ms=1000)
        self._kinds: dict[str, Kind] = {cluster.topic("trips"): "trips", cluster.topic("traffic"): "traffic"}

    def extents(self) -> dict[str, Extent]:
        """By partition. Raises KafkaException."""
        topics = self._admin.describe_topics(TopicCollection(list(self._kinds)), request_timeout=TIMEOUT_S)
        partitions = [(topic, found.id) for topic, answer in topics.items() for found in answer.result().partitions]
        starts = self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
        ends = self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]
        return {partition_name(*at): Extent(self._kinds[at[0]], at[1], starts[at], ends[at]) for at in partitions}

    def _offsets(self, partitions: Iterable[tuple[str, int]], spec: OffsetSpec) -> Mapping[tuple[str, int], int]:
        answers = self._admin.list_offsets(
            {TopicPartition(*at): spec for at in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,  # as the consumer reads
            request_timeout=TIMEOUT_S,
        )
        return {(at.topic, at.partition): answer.result().offset for at, answer in answers.items()}

    def newest(self, extents: Iterable[Extent]) -> float:
        """The latest event time at the ends of these partitions, by the middle of each one's last few messages."""
        newest = NEVER
        with closing(self._cluster.consumer(self._cluster.group("learner"), fetch_wait_max_ms=10)) as consumer:
            for extent in extents:
                first = max(extent.start, extent.end - 2 * WITNESSES)
                consumer.assign([TopicPartition(self._cluster.topic(extent.kind), extent.number, first)])
                values = [message.value() for message in consumer.consume(extent.end - first, 1) if not message.error()]
                try:
                    values = self._registry.as_json(values)
                except RegistryError:  # the reader reports it
                    continue
                rows = self._decoder.decode(extent.kind, values).rows
                if len(times := np.unique(rows["time"].filter(rows["time"] <= time.time()).to_numpy())):
                    newest = max(newest, float(times[(len(times) - 1) // 2]))
        return newest
