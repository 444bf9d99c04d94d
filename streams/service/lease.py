"""One learner for a city: the one that a consumer group has given the only partition of the serving topic."""

import asyncio
import hashlib
import logging
import socket
import time
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from dseta.model_core.errors import DsetaError
from dseta.serving.kafka import BrokerError, Cluster

log = logging.getLogger(__name__)

SESSION_S = 10
WAIT_S = 15  # for the session of a learner that has died to run out
JOIN_S = 60


class Lease:
    """First come, first served. A learner that starts again on the same host and store gets it back at once."""

    def __init__(self, cluster: Cluster, store: Path) -> None:
        self._city, self._group = cluster.city, cluster.group("lease")
        self._held = False
        self._refused_at: float | None = None
        self._consumer = cluster.consumer(
            self._group,
            group_instance_id=hashlib.sha256(f"{socket.gethostname()}:{store.resolve()}".encode()).hexdigest()[:32],
            partition_assignment_strategy="cooperative-sticky",  # a newcomer takes nothing away
            session_timeout_ms=1000 * SESSION_S,
            heartbeat_interval_ms=1000,
            max_poll_interval_ms=86_400_000,  # reading history files can take long
            auto_offset_reset="latest",
        )
        self._consumer.subscribe([cluster.topic("models")], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def acquire(self) -> None:
        deadline = time.monotonic() + JOIN_S
        while not self._held:
            self._poll(0.05)
            if time.monotonic() > deadline:
                raise BrokerError(f"Kafka does not let us join the group {self._group}")

    async def keep(self) -> None:
        """Raises once another learner has taken over, as it can while this one is cut off from the brokers."""
        while True:
            self._poll(0)
            await asyncio.sleep(0.5)

    def close(self) -> None:
        self._consumer.close()

    def _poll(self, timeout_s: float) -> None:
        message = self._consumer.poll(timeout_s)
        if message is not None and (error := message.error()):
            if error.fatal():
                raise DsetaError(f"another learner has taken over {self._city}: {error.str()}")
            log.warning("in the group %s: %s", self._group, error.str())
        if self._refused_at and time.monotonic() - self._refused_at > WAIT_S:
            raise DsetaError(f"another learner is running for {self._city}; stop it first, or give another --city")

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(partitions)
        consumer.pause(partitions)
        if partitions:
            self._held, self._refused_at = True, None
        elif not self._held and not self._refused_at:
            log.warning("another learner holds %s; waiting up to %d s for it to go", self._city, WAIT_S)
            self._refused_at = time.monotonic()

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._held = self._held and not partitions
