from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from dseta.model_core.errors import InputError
from dseta.simulator import BENCH, DEMO, TINY, Incident, Scenario, city_of_size, simulate, simulate_days
from dseta.streams.files.readers import read_events, read_network

CALM = replace(TINY, rain_share=0, season_per_week=0, incidents=())


def legs(city):
    """A row per link of each trip."""
    links = city.trips.select("trip_id", "depart", link_id="links").explode("link_id")
    return links.join(city.network, on="link_id", maintain_order="left")


def slowdown(scenario):
    """Each trip, with its expected time over that of the same trip in the calm city."""
    city, calm = simulate(scenario, 0), simulate(CALM, 0)
    assert city.trips["links"].equals(calm.trips["links"])
    return city.trips.with_columns(city.truth["incident"], ratio=city.truth["expected_s"] / calm.truth["expected_s"])


def test_a_seed_fixes_the_city():
    first, again, other = (simulate(TINY, seed) for seed in (1, 1, 2))
    for table in ("network", "trips", "traffic", "truth"):
        assert getattr(first, table).equals(getattr(again, table))
        assert not getattr(first, table).equals(getattr(other, table))


def test_the_product_reads_the_files_without_a_reject(tmp_path):
    city = simulate(TINY, 0)
    city.write(tmp_path, gps=True)
    network = read_network(tmp_path / "links.csv")
    events = read_events(network, ZoneInfo(city.zone), tmp_path / "trips.parquet", tmp_path / "traffic.parquet")
    assert (events.rejects, len(events.trips), len(events.readings)) == ([], 2400, len(city.traffic))
    assert pl.read_parquet(tmp_path / "gps.parquet")["trip_id"].n_unique() == 2400


@settings(max_examples=25)
@given(st.integers(100, 3000), st.integers(4, 90), st.sampled_from([None, 0]), st.integers(0, 1000))
def test_routes_are_connected_and_link_times_add_up(links, route_links, new_road_day, seed):
    city = simulate(Scenario(links, 1, 50, route_links=route_links, new_road_day=new_road_day, feed_coverage=0), seed)
    steps = legs(city).with_columns(next_node=pl.col("from_node").shift(-1).over("trip_id")).drop_nulls("next_node")
    assert (steps["to_node"] == steps["next_node"]).all()
    assert np.allclose(city.trips["link_times_s"].list.sum(), city.trips["duration_s"], atol=0.06)


def test_durations_scatter_around_the_truth_without_bias():
    city = simulate(replace(DEMO, plans=False), 0)
    trips = city.trips.with_columns(city.truth["incident"], ratio=city.trips["duration_s"] / city.truth["expected_s"])
    assert 0.08 < trips["ratio"].std() < 0.2
    for group in ("incident", "weather", "vehicle_type"):
        assert np.allclose(trips.group_by(group).agg(pl.col("ratio").mean())["ratio"], 1, atol=0.01)


def test_a_working_day_has_a_morning_rush_and_the_holiday_has_none():
    city = simulate(CALM, 0)

    def speed(day, hour):
        start = CALM.time_of(day, hour)
        return city.traffic.filter(pl.col("slot_start").is_between(start, start + 3600))["speed_kmh"].mean()

    assert speed(1, 7.5) < 0.8 * speed(1, 2)
    assert speed(3, 7.5) > 0.9 * speed(3, 2)
    assert city.truth["holiday"].equals(city.trips["depart"] >= CALM.time_of(3), check_names=False)


def test_rain_and_the_season_slow_trips():
    trips = slowdown(replace(CALM, rain_share=0.3))
    assert trips.filter(pl.col("rain_mm") > 3, weather="rain")["ratio"].mean() > 1.07
    assert trips.filter(weather="clear")["ratio"].median() == 1
    ratio = slowdown(replace(CALM, season_per_week=0.1))["ratio"]
    assert ratio[:50].mean() < 1.01 < 1.03 < ratio[-50:].mean()


def test_an_incident_slows_trips_only_while_it_lasts_and_its_queue_grows_upstream():
    scenario = replace(CALM, incidents=(Incident(day=1, hour=12, hours=3, reach_m=1000),), feed_coverage=1)
    trips = slowdown(scenario)
    assert trips.filter("incident")["ratio"].mean() > 1.15
    assert trips.filter(~pl.col("incident"))["ratio"].quantile(0.99) == 1

    jam, calm = (simulate(each, 0).traffic for each in (scenario, replace(scenario, incidents=())))
    slowed = jam.filter(jam["speed_kmh"] < calm["speed_kmh"])
    early = slowed.filter(pl.col("slot_start") < scenario.time_of(1, 12.25))
    assert 0 < 3 * early["link_id"].n_unique() < slowed["link_id"].n_unique() < len(calm["link_id"].unique()) / 2


def test_the_new_road_is_neither_driven_nor_measured_until_it_opens():
    scenario = replace(CALM, new_road_day=2)
    city, opening = simulate(scenario, 0), scenario.time_of(2)
    assert opening <= legs(city).filter(road_class="trunk")["depart"].min() < opening + 86_400
    assert city.traffic.join(city.network, on="link_id").filter(road_class="trunk")["slot_start"].min() == opening


def test_a_day_on_which_the_clocks_change_has_all_its_slots():
    days = simulate_days(replace(CALM, start=date(2024, 10, 26), days=3), 0)
    assert [day.traffic["slot_start"].n_unique() for day in days] == [288, 300, 288]


def test_fixes_run_along_the_route_from_departure_to_arrival():
    city = simulate(replace(TINY, days=1, trips_per_day=40), 0)
    fixes, roads = city.gps(every_s=5, noise_m=0), legs(city)
    for trip in city.trips.iter_rows(named=True):
        track = fixes.filter(trip_id=trip["trip_id"])
        assert (track["time"][0], track["time"][-1]) == (trip["depart"], trip["depart"] + trip["duration_s"])
        lines = shapely.from_wkt(roads.filter(trip_id=trip["trip_id"])["geometry"].to_list())
        route, points = (
            shapely.line_merge(shapely.multilinestrings(lines), directed=True),
            shapely.points(track["lon", "lat"].rows()),
        )
        assert shapely.distance(route, points).max() < 2e-6
        assert (np.diff(shapely.line_locate_point(route, points)) > -2e-6).all()


def test_the_bench_has_an_eventful_week_between_ordinary_ones():
    city = simulate(replace(BENCH, trips_per_day=100, feed_coverage=0), 0)
    eventful = city.trips.filter(city.truth["incident"] | city.truth["holiday"])["depart"]
    assert BENCH.time_of(BENCH.test_day) < eventful.min() < eventful.max() < BENCH.time_of(BENCH.days - 7)
    assert city.truth["holiday"].sum() == 100


def test_a_city_of_a_given_size_keeps_its_proportions():
    city = simulate(city_of_size(18_000), 0)
    assert (len(city.network), len(city.trips), len(city.traffic)) == pytest.approx((18_000, 7_500, 340_000), rel=0.03)


@pytest.mark.parametrize(("name", "value"), [("links", 4), ("days", 0), ("feed_coverage", 1.5), ("zone", "Mars/Base")])
def test_an_impossible_scenario_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        replace(TINY, **{name: value})
