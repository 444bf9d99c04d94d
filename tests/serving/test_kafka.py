from dataclasses import replace

import pytest
from confluent_kafka.admin import NewTopic
from pydantic import ValidationError

from dseta.serving.kafka import BrokerError, Cluster
from dseta.serving.settings import KafkaSettings
from tests.support.kafka import PASSWORD, USER, free_port


def logging_in(broker, mechanism, password=PASSWORD):
    return KafkaSettings(
        security_protocol="SASL_SSL",
        sasl_mechanism=mechanism,
        sasl_username=USER,
        sasl_password=password,
        ssl_ca_location=broker.ca_file,
    )


def create(cluster, name, partitions, config):
    admin = cluster.admin()
    admin.create_topics([NewTopic(cluster.topic(name), partitions, config=config)])[cluster.topic(name)].result()
    while cluster.topic(name) not in admin.list_topics().topics:
        admin.poll(0.05)


@pytest.mark.parametrize("mechanism", [None, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_one_setting_secures_every_client(broker, city, mechanism):
    if mechanism:
        cluster = Cluster(broker.sasl_address, city, logging_in(broker, mechanism))
    else:
        cluster = Cluster(
            broker.tls_address, city, KafkaSettings(security_protocol="SSL", ssl_ca_location=broker.ca_file)
        )
    cluster.ensure_topics("trips")
    producer, consumer = cluster.producer(), cluster.consumer(city)
    producer.produce(cluster.topic("trips"), b"a trip")
    producer.flush()
    consumer.subscribe([cluster.topic("trips")])
    assert consumer.poll(30).value() == b"a trip"
    consumer.close()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_named_but_not_shown(broker, city, mechanism, caplog):
    cluster = Cluster(broker.sasl_address, city, logging_in(broker, mechanism, "not-the-password"))
    with pytest.raises(BrokerError, match="refused the login") as raised:
        cluster.check()
    assert "not-the-password" not in f"{raised.value} {cluster!r} {caplog.text}"


def test_an_untrusted_certificate_is_named(broker, city):
    with pytest.raises(BrokerError, match="TLS handshake"):
        Cluster(broker.tls_address, city, KafkaSettings(security_protocol="SSL")).check()


def test_a_missing_broker_is_named(city):
    with pytest.raises(BrokerError, match=r"cannot be reached.*refused"):
        Cluster(f"127.0.0.1:{free_port()}", city).check()


def test_a_password_that_the_protocol_would_ignore_is_refused_but_not_shown():
    with pytest.raises(ValidationError, match="go together") as raised:
        KafkaSettings(sasl_password="hush")
    assert "hush" not in str(raised.value)


def test_a_teams_own_topic_is_used_as_it_is(brokers, city):
    cluster = Cluster(brokers, city, KafkaSettings(topics={"trips": f"rides-{city}"}))
    create(cluster, "trips", 3, {})
    for _ in range(2):
        cluster.ensure_topics("trips", "models")
    topics = cluster.admin().list_topics().topics
    assert {name: len(topics[name].partitions) for name in topics if city in name} == {
        f"rides-{city}": 3,
        f"{city}.models": 1,
    }


def test_a_models_topic_that_could_lose_or_reorder_updates_is_refused(brokers, city):
    cluster = Cluster(brokers, city)
    create(cluster, "models", 2, {"retention.ms": "-1"})
    with pytest.raises(BrokerError, match="2 partitions"):
        cluster.ensure_topics("models")
    cluster = replace(cluster, city=f"{city}-b")
    create(cluster, "models", 1, {"retention.ms": "86400000"})
    with pytest.raises(BrokerError, match=r"retention\.ms=-1"):
        cluster.ensure_topics("models")
