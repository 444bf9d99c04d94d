"""Writing to and reading from a city's topics."""

import json
from contextlib import closing

from confluent_kafka import TopicPartition


def send(cluster, name, values, partition=0):
    """Dicts go as JSON."""
    producer = cluster.producer()
    for value in values:
        producer.produce(cluster.topic(name), json.dumps(value) if type(value) is dict else value, partition=partition)
    assert producer.flush(60) == 0


def read_topic(cluster, name):
    """The values in the first partition."""
    with closing(cluster.consumer("test", fetch_wait_max_ms=10)) as consumer:
        start, end = consumer.get_watermark_offsets(TopicPartition(cluster.topic(name), 0), timeout=30)
        consumer.assign([TopicPartition(cluster.topic(name), 0, start)])
        return [message.value() for message in consumer.consume(end - start, 30)] if end > start else []
