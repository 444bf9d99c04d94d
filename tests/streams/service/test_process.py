"""The learner on real Kafka, around an engine that the tests script."""

import json
import time
from contextlib import closing, contextmanager
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from dseta.model_core.errors import DsetaError
from dseta.serving.kafka import Cluster
from dseta.serving.settings import HttpSettings, KafkaSettings
from dseta.streams.files.readers import read_network
from dseta.streams.messages.decoding import Decoder
from dseta.streams.service.lease import Lease
from dseta.streams.service.process import learn_from_kafka
from dseta.streams.settings import StreamSettings
from tests.support.kafka import PASSWORD, USER, free_port
from tests.support.registry import TRIP_SCHEMA, framed, registry_server
from tests.support.serving import call, eventually, is_listening
from tests.support.streams import ScriptedEngine, ScriptedJob, in_background, read_topic, send

START, HOUR = 1_700_000_100, 3600


def trip(minute):
    return {"trip_id": f"t{minute}", "depart": START + 60 * minute - 100, "duration_s": 100, "links": [1, 2]}


def trips(*minutes):
    return [trip(minute) for minute in range(*minutes)]


def slots(*minutes):
    return [{"slot_start": START + 60 * at, "link_id": [1, 2], "speed_kmh": [30, 40]} for at in range(*minutes, 5)]


def ids(*minutes):
    return [f"t{minute}" for minute in range(*minutes)]


@pytest.fixture
def cluster(brokers, city):
    cluster = Cluster(brokers, city)
    cluster.ensure_topics("trips", "traffic", "rejected", "alerts", "models")
    return cluster


@pytest.fixture
def engine():
    return ScriptedEngine()


@pytest.fixture
def learning(engine, tmp_path):
    links = pl.DataFrame({"link_id": [1, 2], "from_node": [1, 2], "to_node": [2, 1], "length_m": 100})
    links.write_csv(tmp_path / "links.csv")
    decoder = Decoder(read_network(tmp_path / "links.csv"), ZoneInfo("UTC"))

    @contextmanager
    def learning(cluster):
        http, stream = HttpSettings(port=free_port()), StreamSettings(idle_s=0.5)
        lease = Lease(cluster, tmp_path)
        with closing(lease), in_background(learn_from_kafka(engine, decoder, cluster, lease, stream, http)) as task:
            yield http.port, task

    return learning


def notices(cluster, name, count):
    eventually(lambda: len(read_topic(cluster, name)) >= count)
    return [json.loads(value) for value in read_topic(cluster, name)]


def add_partitions(cluster, name, total):
    admin = cluster.admin()
    admin.create_partitions([NewPartitions(cluster.topic(name), total)])[cluster.topic(name)].result()
    eventually(lambda: len(admin.list_topics().topics[cluster.topic(name)].partitions) == total)


def test_bad_messages_are_rejected_with_offset_and_reason_and_the_rest_are_learned(cluster, engine, learning):
    behind_header = b"\0\0\0\0\7" + json.dumps(trip(1)).encode()
    future, week_ahead = trip(3) | {"depart": "2099-01-01T00:00Z"}, trip(7 * 1440)
    send(cluster, "trips", [trip(0), None, b"\xff\xfe", b'"text"', behind_header, trip(2), future, week_ahead, trip(3)])
    with learning(cluster):
        rejects = notices(cluster, "rejected", 5)
        eventually(lambda: engine.now)
    assert engine.trip_ids == ids(4)
    assert engine.now < START + HOUR
    assert [reject["place"] for reject in rejects] == [{"partition": 0, "offset": at} for at in (1, 2, 3, 6, 7)]
    assert {reject["source"] for reject in rejects} == {cluster.topic("trips")}
    for reject, cause in zip(rejects, ["empty", "not", "JSON object", "in the future", "far from"], strict=True):
        assert cause in reject["reason"]


def test_a_backlog_is_read_in_time_order_and_waits_for_training(cluster, engine, learning, monkeypatch):
    monkeypatch.setattr("dseta.streams.kafka.topic_reader.BATCH_MESSAGES", 50)
    add_partitions(cluster, "trips", 2)
    send(cluster, "trips", [trip(minute) for minute in range(2400) if minute % 10])
    send(cluster, "trips", trips(0, 2400, 10), partition=1)
    send(cluster, "traffic", slots(0, 2400))
    engine.jobs.append(job := ScriptedJob(START + 5 * HOUR))
    with learning(cluster) as (port, _):
        assert job.started.wait(60)
        time.sleep(1)
        assert engine.now == job.time
        assert engine.furthest < START + 24 * HOUR
        assert START + 39 * HOUR < engine.newest <= START + 40 * HOUR
        assert call(port, "/healthz")[0] == 200
        job.done.set()
        eventually(lambda: engine.now > START + 39.9 * HOUR and len(engine.trip_ids) >= 2400)
        assert f'dseta_lag_messages{{partition="1",topic="{cluster.city}.trips"}} 0' in call(port, "/metrics")[1]
    assert engine.finished == [("trained", job.time)]
    assert sorted(engine.trip_ids) == sorted(ids(2400))
    assert (engine.readings, engine.late) == (960, 0)


def test_a_live_stream_goes_on_during_training_and_a_hung_job_is_given_up(cluster, engine, learning, monkeypatch):
    monkeypatch.setattr("dseta.streams.service.learner.HUNG_S", 0)
    engine.jobs.append(job := ScriptedJob(START + 60, deaf=True))
    send(cluster, "trips", trips(3))
    with learning(cluster):
        assert job.started.wait(60)
        send(cluster, "trips", trips(3, 8))
        eventually(lambda: engine.now > START + 6 * 60)
        assert not engine.finished
        job.overdue_s = 1
        eventually(lambda: engine.finished)
    job.done.set()
    assert engine.finished[0][0] is None


def test_it_resumes_from_the_store_notices_new_partitions_and_commits_for_dashboards(cluster, engine, learning):
    send(cluster, "trips", trips(10))
    with learning(cluster):
        eventually(lambda: len(engine.trip_ids) == 10)
    send(cluster, "trips", trips(10, 20))
    with learning(cluster), closing(cluster.consumer(f"{cluster.city}.learner")) as dashboard:
        eventually(lambda: len(engine.trip_ids) >= 20)
        add_partitions(cluster, "trips", 2)
        send(cluster, "trips", trips(20, 25), partition=1)
        partitions = [TopicPartition(cluster.topic("trips"), number) for number in (0, 1)]
        eventually(lambda: [at.offset for at in dashboard.committed(partitions)] == [20, 5])
    assert engine.trip_ids == ids(25)


def test_the_markers_of_transactions_do_not_hold_the_clock(cluster, engine, learning):
    producer = cluster.producer(transactional_id=cluster.city)
    producer.init_transactions(60)
    for first, end in ((0, producer.commit_transaction), (5, producer.abort_transaction)):
        producer.begin_transaction()
        for value in trips(first, first + 5):
            producer.produce(cluster.topic("trips"), json.dumps(value))
        producer.flush()
        end()
    with learning(cluster):
        eventually(lambda: (engine.now or 0) > START + 4 * 60 - 29)
    assert engine.trip_ids == ids(5)


@pytest.mark.parametrize(("stored", "cause"), [(2, "offsets 2 to 5 were deleted"), (99, "no longer reaches offset 99")])
def test_offsets_that_are_gone_raise_an_alert(cluster, engine, learning, stored, cause):
    send(cluster, "trips", trips(10))
    admin = cluster.admin()
    for done in admin.delete_records([TopicPartition(cluster.topic("trips"), 0, 6)]).values():
        done.result()
    engine.position = {"offsets": {f"{cluster.topic('trips')}/0": stored}}
    with learning(cluster):
        (alert,) = notices(cluster, "alerts", 1)
        eventually(lambda: engine.trip_ids == ids(6, 10))
    assert alert["kind"] == "offsets-lost"
    assert cause in alert["message"]


def test_a_failed_write_ends_the_learner_with_nothing_skipped(cluster, engine, learning):
    def fail(*_):
        del engine.ingest
        raise OSError("no space left on device")

    engine.ingest = fail
    send(cluster, "trips", trips(10))
    send(cluster, "traffic", slots(0, 20))
    with learning(cluster) as (_, task):
        eventually(task.done)
    assert "no space left" in str(task.exception())
    assert engine.position == {}


def test_over_tls_and_sasl_it_reports_a_broker_restart_and_goes_on(broker, city, engine, learning, monkeypatch):
    monkeypatch.setattr("dseta.streams.service.kafka_source.UNREACHABLE_S", 2)
    login = {"sasl_mechanism": "SCRAM-SHA-256", "sasl_username": USER, "sasl_password": PASSWORD}
    settings = KafkaSettings(security_protocol="SASL_SSL", ssl_ca_location=broker.ca_file, **login)
    cluster = Cluster(broker.sasl_address, city, settings)
    cluster.ensure_topics("trips", "traffic", "rejected")
    send(cluster, "trips", trips(10))
    with learning(cluster) as (port, _):
        eventually(lambda: len(engine.trip_ids) == 10)
        broker.stop(kill=False)
        try:
            eventually(lambda: "Kafka has not answered" in str(call(port, "/healthz")))
        finally:
            broker.start()
        send(cluster, "trips", [*trips(10, 20), b"bad"])
        notices(cluster, "rejected", 1)
        eventually(lambda: call(port, "/healthz")[0] == 200)
    assert engine.trip_ids == ids(20)


def test_while_the_schema_registry_is_away_it_says_so_and_skips_nothing(cluster, engine, learning):
    send(cluster, "trips", [framed(1, TRIP_SCHEMA, each | {"depart": 1000 * each["depart"]}) for each in trips(10)])
    with registry_server() as registry:
        registry.outage = 503, {}
        with learning(Cluster(cluster.brokers, cluster.city, KafkaSettings(schema_registry=registry.settings))) as run:
            eventually(lambda: is_listening(run[0]) and "Schema Registry" in str(call(run[0], "/healthz")))
            registry.outage = None
            eventually(lambda: engine.trip_ids == ids(10) and call(run[0], "/healthz")[0] == 200)


def test_a_second_learner_is_turned_away_and_a_restarted_one_is_not(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("dseta.streams.service.lease.WAIT_S", 2)
    with closing(Lease(cluster, tmp_path / "first")) as first:
        first.acquire()
    with closing(Lease(cluster, tmp_path / "first")) as restarted:
        restarted.acquire()
        with in_background(restarted.keep()) as keeping, closing(Lease(cluster, tmp_path / "second")) as second:
            with pytest.raises(DsetaError, match="another learner is running"):
                second.acquire()
            assert not keeping.done()
