"""`dseta record` and `dseta replay` on real Kafka."""

import json

import pytest
from confluent_kafka.admin import NewTopic
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.errors import InputError
from dseta.model_core.releases.release import UNTRAINED
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.streams.recordings.archive import SLICE_BYTES
from dseta.streams.recordings.recorder import BATCH_MESSAGES
from dseta.streams.recordings.recording import Recording
from tests.support.processes import started
from tests.support.recordings import a_trip, at, tiny_recording
from tests.support.serving import call
from tests.support.streams import read_topic, send
from tests.support.updates import sample_updates, tiny_city


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def cluster(brokers, city):
    cluster = Cluster(brokers, city)
    admin, kept = cluster.admin(), {"retention.ms": "-1"}  # some messages are stamped with 2024
    topics = [NewTopic(cluster.topic("trips"), 2, config=kept), NewTopic(cluster.topic("traffic"), 1, config=kept)]
    for created in admin.create_topics(topics).values():
        created.result()
    Publisher(cluster).publish([update for update in sample_updates()[0] if update.clock <= at(2)])
    return cluster


@pytest.fixture
def record(cluster, tmp_path):
    def record(start, until, *flags):
        where = "--brokers", cluster.brokers, "--city", cluster.city, "--out", tmp_path / "a.dseta"
        run("record", "--from", at(start), "--until", at(until), *where, *flags)
        return Recording.load(tmp_path / "a.dseta")

    return record


def encoded(*values):
    return [json.dumps(value).encode() if type(value) is dict else value for value in values]


def test_a_live_feed_is_recorded_with_its_order_its_receipt_times_and_its_bad_messages(cluster, record):
    hours = [1.25, 1.625, 1.75, 1.875, 2, 2.25, 3.5]
    values = encoded(a_trip(1.25), a_trip(1.5), None, b"\xff", a_trip(-50), a_trip(2.125), a_trip(3.5))
    producer = cluster.producer()
    for number, (hour, value) in enumerate(zip(hours, values, strict=True)):
        producer.produce(cluster.topic("trips"), value, partition=int(number == 1), timestamp=int(1000 * at(hour)))
    producer.flush()
    recording = record(1.5, 3)
    trips = recording.messages["trips"]
    assert trips["value"].to_list() == values[1:-1]
    assert trips["time"].to_list() == [at(hour) for hour in hours[1:-1]]
    assert trips.select("partition", "offset").rows() == [(1, 0), (0, 1), (0, 2), (0, 3), (0, 4)]
    assert recording.served.checkpoint_payload() == tiny_recording(1.5).served.checkpoint_payload()


@pytest.mark.parametrize(("slice_bytes", "polled"), [(SLICE_BYTES, BATCH_MESSAGES), (1, BATCH_MESSAGES), (1, 1)])
def test_old_events_that_were_sent_again_are_recorded_by_their_own_times(
    cluster, record, brokers, tmp_path, monkeypatch, slice_bytes, polled
):
    monkeypatch.setattr("dseta.streams.recordings.archive.SLICE_BYTES", slice_bytes)
    monkeypatch.setattr("dseta.streams.recordings.recorder.BATCH_MESSAGES", polled)
    stray = a_trip(7 * 24)
    values = encoded(b"early", stray, a_trip(0.5), a_trip(1.5), stray, None, a_trip(1.25), a_trip(2), *[a_trip(4)] * 3)
    send(cluster, "trips", values)
    trips = record(1, 3).messages["trips"]
    assert trips["value"].to_list() == values[3:8]
    assert trips["time"].to_list() == [at(1.5)] * 4 + [at(2)]

    run("replay", "--recording", tmp_path / "a.dseta", "--brokers", brokers, "--city", f"{cluster.city}-again")
    assert read_topic(Cluster(brokers, f"{cluster.city}-again"), "trips") == values[3:8]


def test_two_strays_at_the_end_of_a_poll_do_not_end_the_recording(cluster, record, monkeypatch):
    monkeypatch.setattr("dseta.streams.recordings.recorder.BATCH_MESSAGES", 50)
    values = encoded(*(a_trip(7 * 24 if number % 50 > 47 else 1 + number / 100) for number in range(1, 130)))
    send(cluster, "trips", [a_trip(1), *values])
    assert record(1, 3).messages["trips"]["value"].to_list() == values


def test_two_strays_before_a_run_of_bad_messages_do_not_end_the_recording(cluster, record, monkeypatch):
    monkeypatch.setattr("dseta.streams.recordings.recorder.BATCH_MESSAGES", 10)
    trips = [a_trip(1 + number / 200) for number in range(1, 160)]
    values = encoded(*trips[:80], a_trip(7 * 24), a_trip(7 * 24), *[b"bad"] * 60, *trips[80:])
    send(cluster, "trips", [a_trip(1), *values])
    assert record(1, 3).messages["trips"]["value"].to_list() == values


def test_a_start_before_the_oldest_base_is_refused_unless_no_model_is_wanted(cluster, record):
    send(cluster, "trips", [a_trip(-3), a_trip(-2), a_trip(-1)])
    with pytest.raises(InputError, match=r"no model from before 2024-10-02T00:00.*--untrained"):
        record(-4, 0)
    recording = record(-4, 0, "--untrained")
    assert (recording.served.version, len(recording.messages["trips"])) == (UNTRAINED, 3)
    with pytest.raises(InputError, match="no message falls in that span"):
        record(1, 2)


def test_files_are_recorded_with_what_their_earlier_rows_teach(tmp_path):
    tiny_city()[0].write(tmp_path)
    files = "--network", tmp_path / "links.csv", "--trips", tmp_path / "trips.parquet", "--timezone", "Europe/Berlin"
    run("record", *files, "--from", "2024-09-30T09:00", "--until", "2024-09-30T10:00", "--out", tmp_path / "a.dseta")
    recording, known = Recording.load(tmp_path / "a.dseta"), tiny_city()[2].trips["time"]
    assert recording.served.release.profile.trips[0] == (known <= at(9 - 48)).sum()
    assert len(recording.messages["trips"]) == known.is_between(at(9 - 48), at(10 - 48), "right").sum() > 0


def test_a_new_learner_starts_from_a_recording(tmp_path):
    (recording := tiny_recording(15, 18)).save(tmp_path / "a.dseta")
    with started("run", recording=tmp_path / "a.dseta", store=tmp_path / "store") as learner:
        learner.wait_until_ready()
        assert call(learner.port, "/v1/eta", {"links": [1, 2]})[1]["model_version"] == recording.served.version
