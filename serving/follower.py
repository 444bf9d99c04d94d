"""Reads the serving topic from its newest checkpoint, and passes on the updates that are whole and that fit."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from dseta.model_core.errors import FormatError, InputError
from dseta.model_core.events.messages import Update
from dseta.serving.kafka import TIMEOUT_S, BrokerError, Cluster, broker_errors, partition_count
from dseta.serving.topic import FIRST_CHUNK_KEY, MANIFEST_KEY, Manifest, newest_manifest, open_reader

log = logging.getLogger(__name__)


class Follower:
    """`accept` takes each update with the wall time at which it was published, and may refuse it with a FormatError.

    `skip` is told why an update was passed over. `start` is an offset to read from in place of the newest checkpoint.
    """

    def __init__(
        self,
        reader: Consumer,
        topic: str,
        accept: Callable[[Update, float], None],
        skip: Callable[[str], None],
        start: int | None = None,
    ) -> None:
        self._reader, self._topic, self._accept, self._skip = reader, topic, accept, skip
        self._chunks: list[bytes] = []
        self.applied: Manifest | None = None
        self._goal: int | None = None
        self._heard_at = time.monotonic()
        self._unusable = False  # the whole topic has been read, and no update was accepted
        if start is None:
            newest = newest_manifest(reader, topic)
            start = newest.base_offset if newest else OFFSET_BEGINNING
        self._start_at(start)

    def _start_at(self, offset: int) -> None:
        self._start = offset
        self._reader.assign([TopicPartition(self._topic, 0, offset)])

    def catch_up(self, silence_s: float) -> None:
        """Reads to the end of the topic. Raises BrokerError if no message comes for `silence_s`."""
        while not self.poll(0.1) and not self._unusable:
            if time.monotonic() - self._heard_at > silence_s:
                raise BrokerError(f"cannot read the topic {self._topic}: timed out")

    def poll(self, timeout_s: float) -> bool:
        """Reads one message at most, and says whether it ended a run of updates: that is the time to switch."""
        message = self._reader.poll(timeout_s)
        if message is None:
            return False
        if error := message.error():  # librdkafka retries by itself
            log.warning("reading %s: %s", self._topic, error.str())
            return False
        self._take(message)
        self._heard_at = time.monotonic()
        # A run ends where the topic ended when the run began, so a learner that is ahead cannot put off every switch.
        _, end = self._reader.get_watermark_offsets(TopicPartition(self._topic, 0), cached=True)
        self._goal = min(self._goal or end, end)
        if (message.offset() or 0) + 1 < self._goal:
            return False
        self._goal = None
        self._unusable = self.applied is None and self._start == OFFSET_BEGINNING
        if self.applied is None and not self._unusable:
            self._start_at(OFFSET_BEGINNING)  # the newest checkpoint is damaged, and the topic has the one before
        return self.applied is not None

    def _take(self, message: Message) -> None:
        if message.key() == FIRST_CHUNK_KEY:
            self._chunks.clear()  # whatever came before it was cut off
        if message.key() != MANIFEST_KEY:
            self._chunks.append(message.value() or b"")
            return
        try:
            manifest = Manifest.decode(message.value())
            if self._is_new(manifest):
                update = manifest.assemble(self._chunks)
                self._chunks.clear()  # before the model is built beside them
                self._accept(update, message.timestamp()[1] / 1000)
                self.applied = manifest
        except FormatError as error:
            self._skip(f"{self._topic} at offset {message.offset()}: {error}")
        self._chunks.clear()

    def _is_new(self, manifest: Manifest) -> bool:
        applied = self.applied
        if manifest.kind == "base":
            return applied is None or manifest.checksum != applied.base_checksum
        if applied is None or manifest.base_checksum != applied.base_checksum:
            raise FormatError(
                f"{manifest.kind} update {manifest.sequence} builds on a checkpoint that could not be loaded"
            )
        return manifest.sequence > applied.sequence


def read_once(cluster: Cluster, accept: Callable[[Update, float], None], start: int | None = None) -> None:
    """For a command: follows the topic to its present end, and raises unless an update was accepted."""
    cluster.check()
    topic = cluster.topic("models")
    with closing(open_reader(cluster)) as reader, broker_errors(f"cannot read the topic {topic}"):
        if not partition_count(reader, topic):
            raise InputError(f"there is no topic {topic}: check --city, and that `dseta run` has been started")
        if newest_manifest(reader, topic):
            follower = Follower(reader, topic, accept, log.warning, start)
            follower.catch_up(4 * TIMEOUT_S)
            if follower.applied:
                return
    raise InputError(f"{topic} holds no model yet: start `dseta run` first")
