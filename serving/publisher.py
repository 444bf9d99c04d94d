"""Writes the learner's updates to the serving topic."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from dseta.model_core.errors import DsetaError
from dseta.model_core.events.messages import Update
from dseta.serving.kafka import TIMEOUT_S, BrokerError, Cluster
from dseta.serving.topic import FORMAT, MANIFEST_KEY, Manifest, checksum, newest_manifest, open_reader, split

log = logging.getLogger(__name__)

CHUNKS_IN_FLIGHT = 16
DELIVERY_TIMEOUT_MS = 30_000


class Publisher:
    """For one thread at a time. It creates the topic if that is missing."""

    def __init__(self, cluster: Cluster) -> None:
        cluster.ensure_topics("models")
        self._cluster, self._topic = cluster, cluster.topic("models")
        self._producer: Producer | None = None
        self._last: Manifest | None = None
        self._own_checkpoints: deque[str] = deque(maxlen=16)  # the checksums of the last that it sent, or tried to
        self._next_offset: int | None = None  # if nobody else writes

    def latest(self) -> Manifest | None:
        """The newest manifest on the topic, with its `sequence`, `version` and `clock`."""
        with closing(open_reader(self._cluster)) as reader:
            return newest_manifest(reader, self._topic)

    def publish(self, updates: Sequence[Update]) -> None:
        """Returns once the broker has them all. After a `BrokerError`, call it again with the same updates."""
        if self._producer is None:
            self._last, self._next_offset = self._latest_unless_overtaken(), None
            self._producer = self._cluster.producer(linger_ms=0, message_timeout_ms=DELIVERY_TIMEOUT_MS)
        try:
            for update in updates:
                self._publish(self._producer, update)
        except KafkaException as error:
            # What timed out may still have been written, so the next call starts by looking at the topic.
            self._producer.purge()
            self._producer = None
            raise BrokerError(f"cannot publish to {self._topic}: {error.args[0].str()}") from None

    def _latest_unless_overtaken(self) -> Manifest | None:
        """Every learner starts with a checkpoint. So one that was cut off or frozen finds its successor here."""
        latest = self.latest()
        if self._last and not latest:
            raise DsetaError(f"{self._topic} has been emptied; start the learner again to fill it")
        if self._last and latest and latest.base_checksum not in (self._last.base_checksum, *self._own_checkpoints):
            raise DsetaError(f"another learner has taken over {self._cluster.city}: it has published to {self._topic}")
        return latest

    def _publish(self, producer: Producer, update: Update) -> None:
        last, digest = self._last, checksum(update)
        if update.kind == "base" and digest not in self._own_checkpoints:
            self._own_checkpoints.append(digest)
        if last and (digest == last.base_checksum if update.kind == "base" else update.sequence <= last.sequence):
            log.info("%s update %d is already on %s", update.kind, update.sequence, self._topic)
            return
        if update.kind == "base":
            checkpoint = digest, self._send(producer, split(update.payload))
        elif last:
            self._send(producer, split(update.payload))
            checkpoint = last.base_checksum, last.base_offset
        else:
            raise DsetaError(
                f"{self._topic} holds no checkpoint for {update.kind} update {update.sequence} to build on"
            )
        manifest = Manifest(FORMAT, update.kind, update.sequence, update.version, update.clock, digest, *checkpoint)
        self._send(producer, [(MANIFEST_KEY, manifest.encode())])
        self._last = manifest
        if last and update.kind == "base":
            self._delete_before(last.base_offset)

    def _send(self, producer: Producer, messages: Iterable[tuple[bytes, bytes]]) -> int:
        """Waits until the broker has the messages, and returns the offset of the first."""
        offsets: list[int] = []
        errors: list[KafkaError] = []

        def note(error: KafkaError | None, message: Message) -> None:
            if error:
                errors.append(error)
            offsets.append(message.offset() or 0)

        for key, value in messages:
            producer.produce(self._topic, value, key, partition=0, on_delivery=note)
            while len(producer) >= CHUNKS_IN_FLIGHT and not errors:
                producer.poll(0.1)
            if errors:
                break
        else:
            producer.flush()
        if errors:
            raise KafkaException(errors[0])
        if self._next_offset not in (None, offsets[0]):
            self._latest_unless_overtaken()  # chunks mean nothing to a worker until their manifest follows
        self._next_offset = offsets[-1] + 1
        return offsets[0]

    def _delete_before(self, offset: int) -> None:
        admin = self._cluster.admin()
        try:
            (done,) = admin.delete_records([TopicPartition(self._topic, 0, offset)], request_timeout=TIMEOUT_S).values()
            done.result()
        except KafkaException as error:  # the update itself is out, and the next checkpoint tries again
            log.warning("cannot delete old models from %s, so it grows: %s", self._topic, error.args[0].str())
