from dataclasses import replace

import numpy as np
import osmium
import polars as pl
import pytest
from osmium.osm.mutable import Node, Way
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import DAY_S
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.releases.release import Estimator
from dseta.model_core.roads.map_changes import MapChange
from dseta.model_core.traffic.entries import feed_entries
from dseta.model_core.traffic.journal import ENTRY
from dseta.model_core.traffic.trust import Shock
from dseta.model_core.validation import network_of
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.speeds import link_speeds, write_speeds
from tests.support.osrm import before_and_after
from tests.support.roads import BLOCK_M, START, degrees, grid_streets, link_table
from tests.support.untrained import answers, untrained

TABLE = link_table(grid_streets(2))


def export(*flags):
    return CliRunner().invoke(app, ["export", "speeds", *map(str, flags)], catch_exceptions=False).output


def with_entries(snapshot, entries):
    return replace(snapshot, traffic=snapshot.traffic.extended(entries, START))


def jammed(snapshot):
    """On its first link."""
    reading = pl.DataFrame({"link": 1, "slot": int(START // SLOT_S) - 1, "time": START - 60, "speed_kmh": 3.0})
    reading = reading.with_columns(pl.col("link").cast(pl.Int32), flow=20.0)
    return with_entries(snapshot, feed_entries(snapshot.traffic, reading, snapshot.release.profile))


def shocked(snapshot, factor):
    shock = [(part, START // 60 - 1, START // SLOT_S, np.log(factor) * (part == Shock.LEVEL), 1) for part in Shock]
    return with_entries(snapshot, {"shocks": np.array(shock, ENTRY)})


@pytest.mark.parametrize("factor", [1, 2])
def test_the_times_are_those_of_the_link_time_sum_as_driven(factor):
    snapshot = untrained(network_of(TABLE))
    planned, model = snapshot.release.estimators[0]
    driven = replace(planned, delay_s=planned.delay_s + 7, ends_s=0 * planned.ends_s)
    release = replace(snapshot.release, estimators=(Estimator(planned, model), Estimator(driven, model)))
    snapshot = shocked(jammed(replace(snapshot, release=release)), factor)
    speeds = link_speeds(snapshot, START)
    etas = answers(snapshot, *({"links": [link], "as_driven": True} for link in speeds["link_id"]))
    assert speeds["travel_time_s"].to_list() == pytest.approx([eta["eta_s"] for eta in etas], rel=1e-3)
    assert (speeds["speed_kmh"] / 3.6 * speeds["travel_time_s"]).to_list() == pytest.approx([BLOCK_M] * len(TABLE))


def test_a_later_time_has_the_weekly_profile_alone():
    usual = untrained(network_of(TABLE))
    live = shocked(jammed(usual), 2)
    assert link_speeds(live, START)["speed_kmh"][0] < link_speeds(usual, START)["speed_kmh"][0] / 3
    assert link_speeds(live, START + DAY_S).equals(link_speeds(usual, START + DAY_S))


def test_links_that_a_newer_map_closed_are_left_out():
    network = MapChange.of(network_of(TABLE), network_of(TABLE[2:])).network
    assert link_speeds(untrained(network), START)["link_id"].equals(TABLE["link_id"][2:])


def test_osrm_gets_each_pair_of_nodes_once_and_no_road_is_closed(tmp_path):
    nodes = [[1, 2, 3], [3, 2], [2, 3], None, [4, -5, 6], [7, 8]]
    table = TABLE[:6].with_columns(osm_nodes=pl.Series(nodes), speed_limit_kmh=pl.Series([30, 30, 60, 30, 30, 30]))
    snapshot = untrained(network_of(table))
    snapshot.release.profile.delay_s[-1] = 1e6
    write_speeds(link_speeds(snapshot, START), "osrm", tmp_path / "speeds.csv")
    rows = np.loadtxt(tmp_path / "speeds.csv", delimiter=",")
    assert rows == pytest.approx(np.array([[1, 2, 19.1], [2, 3, 38.3], [3, 2, 19.1], [7, 8, 0.01]]), rel=0.01)


def test_csv_has_a_row_a_link_and_formulas_stay_text(tmp_path):
    network = network_of(TABLE[:2].with_columns(link_id=pl.Series(["=1+1", "-7"])))
    write_speeds(link_speeds(untrained(network), START), "csv", tmp_path / "speeds.csv")
    written = pl.read_csv(tmp_path / "speeds.csv")
    assert written.columns == ["link_id", "speed_kmh", "travel_time_s"]
    assert written["link_id"].to_list() == ["'=1+1", "-7"]


def test_the_file_is_replaced_and_not_rewritten(tmp_path):
    (out := tmp_path / "speeds.csv").write_text("old")
    with out.open() as reader:
        write_speeds(link_speeds(untrained(network_of(TABLE)), START), "csv", out)
        assert reader.read() == "old"
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--model-file model --format osrm --out speeds", "has no osm_nodes"),
        ("--model-file model --format csv --out speeds --at noon", "--at "),
        ("--model-file model --format csv --out model", "would overwrite"),
        ("--model-file model --format csv --out speeds --brokers unused", "one source"),
        ("--format csv --out speeds", "one source"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(flags, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").write_bytes(untrained(network_of(TABLE)).checkpoint_payload())
    with pytest.raises(InputError, match=error):
        export(*flags.split())
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_the_serving_topic_gives_the_live_speeds_at_the_learners_time(brokers, city, tmp_path):
    usual, out = untrained(network_of(TABLE)), tmp_path / "speeds.csv"
    flags = "--brokers", brokers, "--city", city, "--format", "csv", "--out", out
    with pytest.raises(InputError, match="there is no topic"):
        export(*flags)
    cluster = Cluster(brokers, city)
    cluster.ensure_topics("models")
    with pytest.raises(InputError, match="holds no model yet"):
        export(*flags)
    payloads = {"base": usual.checkpoint_payload(), "slot": usual.slot_payload(jammed(usual).traffic.entries(START))}
    Publisher(cluster).publish(
        [Update(kind, at, usual.version, START, payloads[kind]) for at, kind in enumerate(payloads)]
    )
    assert "8 speeds for 2023-11-14" in export(*flags)
    jam, *others = pl.read_csv(out)["speed_kmh"]
    assert jam < 0.7 * min(others)


def test_a_real_osrm_comes_closer_to_the_truth(tmp_path):
    extract, ids = tmp_path / "town.osm", np.arange(1, 37).reshape(6, 6)
    with osmium.SimpleWriter(extract) as town:
        for place, node in np.ndenumerate(ids):
            town.add_node(Node(id=int(node), location=tuple(degrees(BLOCK_M * np.array(place)))))
        for way, nodes in enumerate([*ids, *ids.T], start=1):
            town.add_way(Way(id=way, nodes=nodes.tolist(), tags={"highway": "tertiary"}))
    before, after = before_and_after(extract, tmp_path, trips=1000, days=1, queries=200)
    assert len(before) > 100
    assert abs(np.diff(after)).mean() < 0.5 * abs(np.diff(before)).mean()
    assert after[:, 1].mean() < before[:, 1].mean()  # its routes are quicker too
