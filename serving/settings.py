"""What can be set about Kafka connections and HTTP."""

from model_core.settings import Section


class KafkaSettings(Section):
    pass


class HttpSettings(Section):
    host: str = "127.0.0.1"
    port: int = 8000
