import json
import subprocess
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from dseta.model_core.matching.matcher import Matcher
from dseta.serving.kafka import Cluster
from dseta.serving.settings import KafkaSettings
from dseta.streams.gps.service import match_from_kafka
from tests.support.registry import framed, registry_server
from tests.support.roads import drive, fixes_of, grid, grid_streets, link_table, route
from tests.support.streams import in_background, read_topic, send

TRACE = drive((50, 0), (1100, 0), every_s=15)
LINKS = route((0, 0), (1200, 0))


@pytest.fixture
def cluster(brokers, city):
    cluster = Cluster(brokers, city)
    cluster.ensure_topics("gps", "trips", "rejected")
    return cluster


def fixes(trip_id):
    return fixes_of(TRACE, trip_id).to_dicts()


def whole(trip_id):
    return fixes(trip_id)[0] | fixes_of(TRACE).select("time", "lon", "lat").to_dict(as_series=False)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def read(cluster, name, count):
    return wait_for(lambda: len(values := read_topic(cluster, name)) >= count and list(map(json.loads, values)))


def test_every_form_of_trace_becomes_a_trip_and_bad_messages_are_rejected(cluster):
    flagged, halves = fixes("flag"), whole("halves")
    first, second = (
        halves | {name: halves[name][part] for name in ("time", "lon", "lat")} for part in (slice(4), slice(4, None))
    )
    bad = [None, b"\xff", b"[1]", whole("uneven") | {"lat": [1]}, fixes("flag")[0] | {"lat": "north"}, {"end": True}]
    good = [
        b"\0\0\0\0\1" + json.dumps(whole("whole")).encode(),
        *flagged[:-1],
        flagged[-1] | {"end": True},
        json.dumps(fixes("signal")).encode(),
        {"trip_id": "signal", "end": True},
        first | {"end": False},
        second,
        *fixes("silence"),
        fixes("single")[0] | {"end": True},
    ]
    send(cluster, "gps", bad + good)
    with in_background(match_from_kafka(Matcher(grid()), cluster, None, 1)):
        trips, rejects = read(cluster, "trips", 5), read(cluster, "rejected", 7)
    assert sorted(trip["trip_id"] for trip in trips) == ["flag", "halves", "signal", "silence", "whole"]
    assert all((trip["links"], trip["duration_s"], trip["vehicle_type"]) == (LINKS, 105, "van") for trip in trips)
    assert [reject["place"]["offset"] for reject in rejects] == [*range(len(bad)), len(bad + good) - 1]
    assert rejects[-1]["reason"] == "has only one fix"


def test_fixes_may_come_as_avro(cluster):
    fields = {"trip_id": "string", "time": "double", "lon": "double", "lat": "double"}
    schema = {"type": "record", "name": "Fix", "fields": [{"name": name, "type": of} for name, of in fields.items()]}
    send(cluster, "gps", [framed(2, schema, fix) for fix in fixes("avro")])
    with registry_server() as registry:
        registry.entries["/schemas/ids/2"] = {"schema": json.dumps(schema)}
        cluster = Cluster(cluster.brokers, cluster.city, KafkaSettings(schema_registry=registry.settings))
        with in_background(match_from_kafka(Matcher(grid()), cluster, None, 1)):
            assert [trip["links"] for trip in read(cluster, "trips", 1)] == [LINKS]


def test_a_matcher_waits_for_a_partition_that_has_no_leader_yet(cluster, monkeypatch):
    errors = [KafkaException(KafkaError(KafkaError.NOT_LEADER_FOR_PARTITION))]

    class Electing(Consumer):
        def get_watermark_offsets(self, *given, **named):
            if errors:
                raise errors.pop()
            return super().get_watermark_offsets(*given, **named)

    send(cluster, "gps", [whole("whole")])
    monkeypatch.setattr("dseta.serving.kafka.Consumer", Electing)
    with in_background(match_from_kafka(Matcher(grid()), cluster, None, 1)) as task:
        wait_for(lambda: not errors)
        wait_for(lambda: task.done() or read_topic(cluster, "trips"))
        assert not task.done()


def test_matchers_share_the_topic_and_lose_nothing_when_one_is_killed(cluster, tmp_path):
    link_table(grid_streets(7)).write_csv(tmp_path / "links.csv")
    flags = [f"--network={tmp_path / 'links.csv'}", f"--brokers={cluster.brokers}", f"--city={cluster.city}"]
    producer, logs, members = cluster.producer(), [tmp_path / f"{n}.log" for n in range(2)], []

    def produce(ids, part, end):
        for position in part:
            for trip_id in ids:
                fix = fixes_by_id[trip_id][position] | {"end": end and position == part[-1]}
                producer.produce(cluster.topic("gps"), json.dumps(fix), trip_id)
        assert producer.flush(60) == 0

    def all_read():
        partitions = [TopicPartition(cluster.topic("gps"), number) for number in range(8)]
        with closing(cluster.consumer(f"{cluster.city}.matcher")) as consumer:
            return all(
                (at.metadata or "").startswith(f"read {consumer.get_watermark_offsets(at)[1]},")
                for at in consumer.committed(partitions, timeout=30)
            )

    done, halfway, late = ([f"{kind}{n}" for n in range(100)] for kind in ("done", "halfway", "late"))
    fixes_by_id = {trip_id: fixes(trip_id) for trip_id in done + halfway + late}
    try:
        for log in logs:
            with log.open("w") as file:
                members.append(subprocess.Popen([sys.executable, "-m", "dseta", "match", *flags], stderr=file))
        wait_for(lambda: all("matching partitions" in log.read_text() for log in logs))
        # The finished traces straddle the starts of the open ones, so their tails are read a second time.
        produce(done, range(3), end=False)
        produce(halfway, range(4), end=False)
        produce(done, range(3, 8), end=True)
        wait_for(all_read)
        members[0].kill()
        produce(halfway, range(4, 8), end=True)
        produce(late, range(8), end=True)
        wait_for(all_read)
        members[1].terminate()
        assert members[1].wait(60) == 0
    finally:
        for member in members:
            member.kill()
            member.wait()
    trips = read(cluster, "trips", 300)
    assert sorted(trip["trip_id"] for trip in trips) == sorted(fixes_by_id)
    assert all((trip["links"], trip["duration_s"]) == (LINKS, 105) for trip in trips)
    assert read_topic(cluster, "rejected") == []
