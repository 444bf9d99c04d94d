"""One city's topics on a Kafka cluster, and the clients that reach them."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from dseta.model_core.errors import DsetaError
from dseta.serving.settings import KafkaSettings, TopicName

log = logging.getLogger(__name__)


TIMEOUT_S = 15.0
_DAY_MS = 86_400_000
_KEPT_WHOLE = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
# What is not given here is the cluster's default.
_NEW_TOPICS: dict[TopicName, dict[str, Any]] = {
    "trips": {"config": {"retention.ms": str(35 * _DAY_MS)}},  # a lost store can be rebuilt from a replay window
    "gps": {"num_partitions": 8},  # as many matchers can share the work
    "models": {"num_partitions": 1, "config": {**_KEPT_WHOLE, "segment.bytes": str(2**27)}},  # disk is freed by segment
}
# A new topic, or one whose broker has just restarted, is without a leader for a moment.
_ELECTING = (KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.LEADER_NOT_AVAILABLE, KafkaError.OFFSET_NOT_AVAILABLE)
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._AUTHENTICATION)
_CAUSES = {
    KafkaError._AUTHENTICATION: "refused the login; check kafka.sasl_username, sasl_password and sasl_mechanism",
    KafkaError._SSL: "failed the TLS handshake; check kafka.security_protocol and ssl_ca_location",
    KafkaError._ALL_BROKERS_DOWN: "cannot be reached; check the address and kafka.security_protocol",
}


class BrokerError(DsetaError):
    """Kafka cannot be reached, or refuses what was asked of it."""


@contextmanager
def broker_errors(what: str) -> Iterator[None]:
    """Raises the client's exceptions as BrokerError, with `what` before the cause."""
    try:
        yield
    except KafkaException as error:
        raise BrokerError(f"{what}: {error.args[0].str()}") from None


@dataclass(frozen=True)
class Cluster:
    """In `extra`, the clients take librdkafka's settings, with `_` or `.` in their names."""

    brokers: str
    city: str
    settings: KafkaSettings = field(default_factory=KafkaSettings)

    def topic(self, name: TopicName) -> str:
        return self.settings.topics.get(name, f"{self.city}.{name}")

    def group(self, name: Literal["learner", "lease", "matcher", "recorder", "workers"]) -> str:
        """The id of a consumer group."""
        return f"{self.city}.{name}"

    def producer(self, **extra: Any) -> Producer:
        """Keeps order and writes no duplicates across retries."""
        return self._client(Producer, {"enable_idempotence": True, **extra})

    def consumer(self, group: str, **extra: Any) -> Consumer:
        """Commits only when told to, and starts from the beginning where its group has no offset."""
        defaults = {"group_id": group, "enable_auto_commit": False, "auto_offset_reset": "earliest"}
        return self._client(Consumer, defaults | extra)

    def admin(self, **extra: Any) -> AdminClient:
        """Keep a reference while its futures are pending: they fail once it is collected."""
        return self._client(AdminClient, extra)

    def _client[Client](self, kind: Callable[[dict[str, Any]], Client], extra: dict[str, Any]) -> Client:
        config = {"bootstrap_servers": self.brokers, "client_id": "dseta", "logger": log, **extra}
        with broker_errors("the Kafka settings do not work"):
            return kind(self.settings.for_librdkafka() | {_native(key): value for key, value in config.items()})

    def check(self) -> None:
        """Raises unless a broker lets us in. Left alone, librdkafka would retry for ever and look healthy."""
        errors: list[KafkaError] = []
        admin = self.admin(error_cb=errors.append, log_level=0)
        deadline = time.monotonic() + TIMEOUT_S
        answer = admin.describe_cluster(request_timeout=TIMEOUT_S)
        while not answer.done() and time.monotonic() < deadline and not any(e.code() in _CAUSES for e in errors):
            admin.poll(0.01)
        if answer.done() and not answer.exception():
            return
        codes = {error.code() for error in errors}
        cause = next((cause for code, cause in _CAUSES.items() if code in codes), "does not answer")
        raise BrokerError(f"Kafka at {self.brokers} {cause}" + (f" ({errors[0].str()})" if errors else ""))

    def ensure_topics(self, *names: TopicName) -> None:
        """Checks the connection and creates the topics that are missing. One that exists is never altered."""
        self.check()
        admin = self.admin()
        for name in names:
            topic = self.topic(name)
            with broker_errors(f"cannot set up the topic {topic}"):
                if (partitions := partition_count(admin, topic)) == 0:
                    self._create(admin, name)
                elif name == "models":
                    _check_models_topic(admin, topic, partitions)

    def _create(self, admin: AdminClient, name: TopicName) -> None:
        topic = self.topic(name)
        created = admin.create_topics([NewTopic(topic, **_NEW_TOPICS.get(name, {}))], request_timeout=TIMEOUT_S)
        try:
            created[topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:  # another process was quicker
                raise
        deadline = time.monotonic() + TIMEOUT_S
        while partition_count(admin, topic) == 0 and time.monotonic() < deadline:  # brokers hear of it a little later
            time.sleep(0.05)


def _check_models_topic(admin: AdminClient, topic: str, partitions: int) -> None:
    if partitions > 1:
        raise BrokerError(f"the topic {topic} has {partitions} partitions; to keep updates in order it needs one")
    resource = ConfigResource(ResourceType.TOPIC, topic)
    config = admin.describe_configs([resource], request_timeout=TIMEOUT_S)[resource].result()
    if wrong := [f"{name}={value}" for name, value in _KEPT_WHOLE.items() if config[name].value != value]:
        raise BrokerError(f"Kafka could delete the model that new workers need: give {topic} {', '.join(wrong)}")


def partition_count(client: AdminClient | Consumer, topic: str) -> int:
    # Asked about one topic by name, a broker may create it, with the wrong settings.
    found = client.list_topics(timeout=TIMEOUT_S).topics.get(topic)
    return len(found.partitions) if found else 0


def offset_range(reader: Consumer, topic: str, number: int = 0) -> tuple[int, int]:
    """The offsets of a partition's first message and after its last."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return reader.get_watermark_offsets(TopicPartition(topic, number), timeout=TIMEOUT_S)
        except KafkaException as error:
            if error.args[0].code() not in _ELECTING or time.monotonic() > deadline:
                raise BrokerError(f"cannot read the topic {topic}: {error.args[0].str()}") from None
            time.sleep(0.1)


def read_range(reader: Consumer, at: TopicPartition, end: int, most: int = 1) -> Iterator[list[Message]]:
    """A partition from the offset of `at` to before `end`, in batches of up to `most` messages.

    Where the last offset may be a transaction's marker, the reader needs `enable_partition_eof`.
    """
    reader.assign([at])
    offset, deadline = at.offset, time.monotonic() + TIMEOUT_S
    while offset < end:
        if time.monotonic() > deadline:
            raise BrokerError(f"cannot read the topic {at.topic} at offset {offset}: timed out")
        messages = []
        for message in reader.consume(min(most, end - offset), 0.2):
            if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                report_read_error(error, at.topic)
            elif error or (offset := (message.offset() or 0) + 1) > end:
                offset = end
                break
            else:
                messages.append(message)
        if messages:
            yield messages
            deadline = time.monotonic() + TIMEOUT_S


def report_read_error(error: KafkaError, topic: str) -> None:
    """Raises BrokerError, unless librdkafka tries again by itself."""
    if error.fatal() or error.code() in _DENIED:
        raise BrokerError(f"cannot read the topic {topic}: {error.str()}")
    log.warning("reading %s: %s", topic, error.str())


def _native(key: str) -> str:
    return key if key.endswith(("_cb", "_level")) or key.startswith("on_") else key.replace("_", ".")
