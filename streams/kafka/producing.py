"""Writing many messages to a city's topics, with bounded memory and no silent loss."""

from confluent_kafka import KafkaError, KafkaException, Message

from dseta.serving.kafka import TIMEOUT_S, BrokerError, Cluster
from dseta.serving.settings import TopicName


class Sender:
    """Both methods raise BrokerError if a message was not delivered."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producer = cluster.producer(
            compression_type="lz4", queue_buffering_max_kbytes=16_384, message_timeout_ms=int(4000 * TIMEOUT_S)
        )
        self._failure: str | None = None

    def send(self, name: TopicName, value: bytes | None) -> None:
        while True:
            try:
                self._producer.produce(self._cluster.topic(name), value, on_delivery=self._note)
                self._producer.poll(0)
                return self._check()
            except BufferError:
                self._producer.poll(0.05)
            except KafkaException as error:
                raise BrokerError(f"cannot write to {self._cluster.topic(name)}: {error.args[0].str()}") from None

    def flush(self) -> None:
        self._producer.flush()
        self._check()

    def _note(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failure = f"cannot write to {message.topic()}: {error.str()}"

    def _check(self) -> None:
        if failure := self._failure:
            self._producer.purge()
            self._producer.flush()
            self._failure = None
            raise BrokerError(failure)
