import json

import polars as pl
import pytest
from confluent_kafka.cimpl import NewTopic
from typer.testing import CliRunner

from dseta.cli import app
from dseta.serving.kafka import Cluster
from tests.support.roads import grid_streets, link_table
from tests.support.streams import send
from tests.support.street import NOON
from tests.support.untrained import between

LAYOUT = """
timezone = "Europe/Lisbon"
[layout]
duration_unit = "min"
speed_unit = "mph"
trips = {trip_id = "rideId", depart = "pickup.ts", arrive = "dropoff.ts", links = "path"}
traffic = {link_id = "segment", slot_start = "at", speed_kmh = "probe.speed"}
"""
RIDE = {"rideId": 1, "pickup": {"ts": NOON}, "dropoff": {"ts": NOON + 72}, "path": [100, 101, 102, 103]}
RIDES = [RIDE, *(RIDE | {"dropoff": {"ts": NOON - back}} for back in (1, 2)), RIDE | {"path": [1]}]
SPEEDS = [{"segment": link, "at": "2024-05-17 12:07", "probe": {"speed": 20}} for link in (100, 7)]
SUMMARY = [
    "1 trips and 2 readings accepted; 3 rejected",
    "trips: 2024-05-17 12:00 to 2024-05-17 12:00 WEST; median 72 s at 40 km/h; 0.0% of links not in the network",
    "readings: 2024-05-17 12:05 to 2024-05-17 12:05 WEST; median 32 km/h; 50.0% of links not in the network",
]


@pytest.fixture
def check(tmp_path):
    links = {"link_id": range(100, 110), "from_node": range(10), "to_node": range(1, 11), "length_m": 200.0}
    pl.DataFrame(links).write_csv(tmp_path / "links.csv")

    def run(*flags, settings=""):
        (tmp_path / "dseta.toml").write_text(LAYOUT + settings)
        files = [f"--network={tmp_path}/links.csv", f"--config={tmp_path}/dseta.toml"]
        return CliRunner().invoke(app, ["check", *files, *flags])

    return run


def write(records, path):
    frame = pl.DataFrame(records)
    if path.suffix == ".csv":  # with columns such as pickup.ts
        frame = frame.unnest(pl.selectors.struct(), separator=".")
        frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(" ")).write_csv(path)
    else:
        (frame.write_parquet if path.suffix == ".parquet" else frame.write_ndjson)(path)
    return path


@pytest.mark.parametrize(("kind", "place"), [("csv", "line 3"), ("jsonl", "line 2"), ("parquet", "row 2")])
def test_files_in_a_teams_own_layout_are_summed_up_with_their_rejects_by_reason(check, tmp_path, kind, place):
    trips, traffic = write(RIDES, tmp_path / f"rides.{kind}"), write(SPEEDS, tmp_path / f"speeds.{kind}")
    result = check(f"--trips={trips}", f"--traffic={traffic}")
    lines = [line.strip() for line in result.output.splitlines() if line]
    assert (result.exit_code, lines[:3]) == (1, SUMMARY)
    assert lines[3] == f"2  {trips}: arrive must be from 1 to 86400 seconds after depart"
    assert lines[4].startswith(f"first at {place}: ")
    assert lines[5] == f"1  {trips}: links is mostly links that the network lacks"
    assert check(f"--trips={trips}", "--sample=1").exit_code == 0


def test_a_teams_own_topics_give_the_same_and_are_left_as_they_were(check, brokers, city):
    cluster = Cluster(brokers, f"{city}-own")
    admin = cluster.admin()
    admin.create_topics([NewTopic(cluster.topic("trips"), 3)])[cluster.topic("trips")].result()
    cluster.ensure_topics("traffic")
    send(cluster, "trips", [b"too old to be sampled", *RIDES[:2]], partition=0)
    send(cluster, "trips", RIDES[2:], partition=2)
    send(cluster, "traffic", SPEEDS)
    names = "".join(f"{kind} = {json.dumps(cluster.topic(kind))}\n" for kind in ("trips", "traffic"))
    result = check(f"--brokers={brokers}", f"--city={city}", "--sample=4", settings=f"[kafka.topics]\n{names}")
    assert (result.exit_code, result.output.splitlines()[:3]) == (1, SUMMARY)
    assert "first at partition 2, offset 1: " in result.output

    missing = check(f"--brokers={brokers}", f"--city={city}")
    assert f"there is no topic {city}.trips" in str(missing.exception)
    assert not [topic for topic in admin.list_topics(timeout=30).topics if topic.startswith(f"{city}.")]


def test_a_feed_for_another_map_fails_the_check(check, tmp_path):
    assert check(f"--traffic={write(SPEEDS[1:], tmp_path / 'speeds.jsonl')}").exit_code == 1


def test_trips_of_two_points_are_given_a_speed_and_swapped_ones_a_reason(tmp_path):
    link_table(grid_streets(6)).write_csv(tmp_path / "links.csv")
    trip = {"trip_id": "t", "depart": NOON, "duration_s": 72} | between((100, 0), (900, 0))
    write([trip, trip | {"origin": trip["origin"][::-1]}], tmp_path / "trips.parquet")
    flags = [f"--network={tmp_path}/links.csv", f"--trips={tmp_path}/trips.parquet", "--timezone=UTC"]
    output = CliRunner().invoke(app, ["check", *flags]).output
    assert "median 72 s at 40 km/h; 1 have only two points" in output
    assert "origin lies over 960 m from any road of the network; lon and lat look swapped" in output
