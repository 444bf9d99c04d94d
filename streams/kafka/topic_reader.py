"""Reading one topic in batches, from offsets that the caller keeps. Every method blocks."""

import logging
import time
from collections.abc import Collection, Mapping

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from dseta.model_core.events.layout import Kind
from dseta.serving.kafka import Cluster, report_read_error
from dseta.streams.messages.avro import Registry, RegistryError
from dseta.streams.messages.batches import MessageBatch, partition_name

log = logging.getLogger(__name__)

BATCH_MESSAGES = 50_000
BATCH_KBYTES = 16_384
REGISTRY_RETRY_S = 2


def batch_of(kind: Kind, topic: str, messages: list[Message], registry: Registry) -> MessageBatch:
    """With Avro as JSON. Raises RegistryError."""
    partitions = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    return MessageBatch(kind, topic, registry.as_json(list(map(Message.value, messages))), partitions, offsets)


class TopicReader:
    """It assigns itself every partition and joins no group, so no pause can cost it a session."""

    def __init__(self, cluster: Cluster, kind: Kind) -> None:
        self.kind, self.topic = kind, cluster.topic(kind)
        self.lost: list[int] = []  # partitions that no longer have the offset that was to be read next
        self.fault: str | None = None  # why what has been fetched cannot be read yet
        self._registry = Registry(cluster.settings.schema_registry)
        self._fetched: list[Message] = []
        self._retry_at = 0.0
        self._paused: set[int] = set()
        self._numbers: dict[str, int] = {}
        self._consumer = cluster.consumer(
            cluster.group("learner"),
            auto_offset_reset="error",
            queued_max_messages_kbytes=BATCH_KBYTES,
            fetch_queue_backoff_ms=10,  # the default of 1 s would stall a backlog each time the queue fills
            fetch_wait_max_ms=100,  # a partition that is resumed waits for the fetch in flight
        )

    def start(self, number: int, offset: int) -> None:
        """Read a partition from `offset`, whether or not it was being read."""
        name = partition_name(self.topic, number)
        if name in self._numbers:
            self._consumer.incremental_unassign([TopicPartition(self.topic, number)])
        self._consumer.incremental_assign([TopicPartition(self.topic, number, offset)])
        self._numbers[name] = number

    def read(self, ahead: Collection[str]) -> MessageBatch | None:
        """What has been fetched, except from the partitions that are `ahead`. It waits for its Avro schemas."""
        self._fetched = self._fetched or self._fetch(ahead)
        if not self._fetched or time.monotonic() < self._retry_at:
            return None
        try:
            batch = batch_of(self.kind, self.topic, self._fetched, self._registry)
        except RegistryError as error:
            log.warning("%s; trying again", error)
            self.fault, self._retry_at = str(error), time.monotonic() + REGISTRY_RETRY_S
            return None
        self._fetched, self.fault = [], None
        return batch

    def _fetch(self, ahead: Collection[str]) -> list[Message]:
        to_pause = {number for name, number in self._numbers.items() if name in ahead}
        if len(to_pause) == len(self._numbers):
            return []  # a pause would throw away what has been fetched
        self._consumer.pause(self._partitions(to_pause - self._paused))
        self._consumer.resume(self._partitions(self._paused - to_pause))
        self._paused = to_pause
        messages = self._consumer.consume(BATCH_MESSAGES, 0)
        if any(map(Message.error, messages)):
            messages = [message for message in messages if not self._is_error(message)]
        return messages

    def positions(self) -> dict[str, int]:
        """Where each partition stands, past the markers of transactions too; negative before its first message.

        Empty while a batch waits, so that the watermark does not take the topic for read.
        """
        found = [] if self._fetched else self._consumer.position(self._partitions(self._numbers.values()))
        return {partition_name(self.topic, partition.partition): partition.offset for partition in found}

    def commit(self, offsets: Mapping[str, int]) -> None:
        """For lag dashboards: nothing is ever read from the group's offsets."""
        stored = [(number, offsets[name]) for name, number in self._numbers.items() if name in offsets]
        if stored:
            self._consumer.commit(offsets=[TopicPartition(self.topic, *at) for at in stored], asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _partitions(self, numbers: Collection[int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, number) for number in numbers]

    def _is_error(self, message: Message) -> bool:
        if (error := message.error()) is None:
            return False
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self.lost.append(message.partition() or 0)
        else:
            report_read_error(error, self.topic)
        return True
