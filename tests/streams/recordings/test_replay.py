import json
import math
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from rich.progress import Progress
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.arrays.bundle import pack, unpack
from dseta.model_core.errors import FormatError
from dseta.model_core.events.layout import STANDARD, LayoutSettings
from dseta.serving.kafka import Cluster
from dseta.simulator import Scenario, simulate
from dseta.streams.files.feeds import traffic_messages, trip_messages
from dseta.streams.files.readers import read_events, read_network
from dseta.streams.messages.decoding import Decoder
from dseta.streams.recordings.archive import FORMAT, Archive, Header
from dseta.streams.recordings.replay import replay
from tests.support.kafka import free_port
from tests.support.processes import imported_by
from tests.support.recordings import tiny_recording
from tests.support.streams import read_topic

SCENARIO = Scenario(links=100, days=1, trips_per_day=200, route_links=5)
ZONE = ZoneInfo(SCENARIO.zone)


@pytest.fixture(scope="module")
def town():
    return simulate(SCENARIO, seed=1)


@pytest.fixture
def network(town, tmp_path):
    town.write(tmp_path)
    return read_network(tmp_path / "links.csv")


def feeds(trips, traffic, layout=STANDARD):
    return {"trips": trip_messages(trips, ZONE, layout), "traffic": traffic_messages(traffic, ZONE, layout, 0)}


def values_of(feed):
    return [value for _, values in feed for value in values]


def write(frame, path):
    if path.suffix == ".csv":
        frame.with_columns(pl.col(pl.List).list.eval(pl.element().cast(pl.String)).list.join(" ")).write_csv(path)
    else:
        (frame.write_parquet if path.suffix == ".parquet" else frame.write_ndjson)(path)
    return path


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".jsonl"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kathmandu"])
def test_messages_decode_to_exactly_what_the_files_read_as(town, network, tmp_path, suffix, zone):
    def dated(column):
        times = ((pl.col(column) + 0.123456) * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
        return times.dt.convert_time_zone(zone) if zone else times.dt.replace_time_zone(None)

    row = pl.row_index()
    trips = town.trips.with_columns(
        dated("depart"),
        duration_s=pl.when(row == 3).then(1e10).otherwise(pl.col("duration_s") + 1 / 3).cast(pl.Float32),
        rain_mm=pl.when(row == 5).then(math.inf).otherwise("rain_mm"),
    )
    traffic = town.traffic.with_columns(dated("slot_start"), speed_kmh=pl.when(row != 7).then(pl.col("speed_kmh") / 3))
    paths = write(trips, tmp_path / f"a{suffix}"), write(traffic, tmp_path / f"b{suffix}")
    expected, decoder, fed = read_events(network, ZONE, *paths), Decoder(network, ZONE), feeds(*paths)
    trips, readings = decoder.trips(values_of(fed["trips"])), decoder.traffic(values_of(fed["traffic"]))
    assert_frame_equal(trips.rows.sort("time", maintain_order=True), expected.trips, check_exact=True)
    assert_frame_equal(readings.rows, expected.readings, check_exact=True)
    assert [fault.field for fault in trips.faults + readings.faults] == [reject.field for reject in expected.rejects]
    assert len(expected.rejects) >= 2


def test_messages_are_in_the_layout_that_the_learner_is_set_to_read(town, network, tmp_path):
    layout = LayoutSettings(trips={"arrive": "dropOff.ts"}, traffic={"link_id": "Segment"})
    trips = town.trips.with_columns(dropOff=pl.struct(ts=pl.col("depart") + pl.col("duration_s"))).drop("duration_s")
    paths = write(trips, tmp_path / "a.jsonl"), write(town.traffic.rename({"link_id": "Segment"}), tmp_path / "b.csv")
    fed, decoder = feeds(*paths, layout), Decoder(network, ZONE, layout=layout)
    assert len(decoder.trips(values_of(fed["trips"])).rows) == len(town.trips)
    assert len(decoder.traffic(values_of(fed["traffic"])).rows) == len(town.traffic)


def test_a_slot_too_large_for_one_message_is_split(tmp_path):
    links = [f"a-rather-long-name-for-link-{number}" for number in range(45_000)]
    path = write(pl.DataFrame({"link_id": links, "slot_start": 1.7e9, "speed_kmh": 30.0}), tmp_path / "a.parquet")
    values = values_of(traffic_messages(path, ZONE, STANDARD, 0))
    assert max(map(len, values)) < 1_000_000 < sum(map(len, values))
    assert [link for value in values for link in json.loads(value)["link_id"]] == links


def test_shuffled_files_go_out_in_time_order_with_their_bad_lines(town, network, tmp_path, brokers, city):
    trips = write(town.trips.sample(fraction=1, shuffle=True, seed=1), tmp_path / "a.jsonl")
    trips.write_text("{cut off\n" + trips.read_text())
    traffic = write(town.traffic.sample(fraction=1, shuffle=True, seed=1), tmp_path / "b.parquet")
    cluster, noon = Cluster(brokers, city), SCENARIO.time_of(0, 12)
    sent = replay(cluster, feeds(trips, traffic), Progress(disable=True), until=noon)
    expected, decoder = read_events(network, ZONE, trips, traffic), Decoder(network, ZONE)
    values = read_topic(cluster, "trips")
    assert b"{cut off" in values
    assert decoder.trips(values).rows["time"].equals(expected.trips.filter(pl.col("time") <= noon)["time"])
    readings = decoder.traffic(read_topic(cluster, "traffic")).rows
    assert readings["time"].equals(expected.readings.filter(pl.col("time") <= noon)["time"])
    assert sent == {"trips": len(values), "traffic": readings["slot"].n_unique()}


def test_a_paced_replay_keeps_the_gaps_but_does_not_wait_for_a_stray(brokers, city, monkeypatch):
    waits = []
    monkeypatch.setattr(
        "dseta.streams.recordings.replay.time", type("Time", (), {"monotonic": lambda: 0, "sleep": waits.append})
    )
    times = 1.7e9 + np.array([0, 60, 180, 240, 300, 2e9])
    replay(Cluster(brokers, city), {"trips": iter([(times, [b"{}"] * 6)])}, Progress(disable=True), speed=60)
    assert waits == [1, 3, 3, 4, 5]


def test_a_recording_is_replayed_without_torch(brokers, city, tmp_path):
    tiny_recording().save(path := tmp_path / "a.dseta")
    modules = imported_by("replay", recording=path, brokers=brokers, city=city)
    assert ("polars" in modules, "torch" in modules) == (True, False)
    assert len(read_topic(Cluster(brokers, city), "trips")) == len(tiny_recording().messages["trips"])


@pytest.mark.parametrize("part", ["layout", "zone", "network", "release", "hourly", "whole"])
def test_a_sound_zip_with_a_damaged_part_is_refused_before_kafka_is_asked(tmp_path, part):
    recording, layout = tiny_recording(15, 18), {"speed_unit": "knots"} if part == "layout" else {}
    header, groups = unpack(recording.served.checkpoint_payload())
    whole = {name: data[:-1] if name == part else data for name, data in groups["whole"].items()}
    model = pack(header | ({"zone": 2} if part == "zone" else {}), {} if part == "whole" else {"whole": whole})
    Archive(Header(FORMAT, recording.end, 0, layout), model, recording.messages).save(path := tmp_path / "a.dseta")
    words = ["replay", f"--recording={path}", f"--brokers=127.0.0.1:{free_port()}"]
    with pytest.raises(FormatError, match=r"a\.dseta.*damaged"):
        CliRunner().invoke(app, words, catch_exceptions=False)
