from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from dseta.model_core.events.messages import Verdict
from dseta.report.scores import MAX_VEHICLE_TYPES, measure


def mae(trips, column="eta_s"):
    return pytest.approx((trips[column] - trips["duration_s"]).abs().mean(), rel=1e-5)


def test_a_better_model_has_a_difference_that_is_clearly_negative(result):
    overall = measure(result)["overall"]
    other = overall["others"]["link_sum"]
    difference = other["difference"]["mae_s"]
    assert overall["mae_s"] == mae(result.trips)
    assert difference["mean"] == pytest.approx(overall["mae_s"] - other["mae_s"])
    assert difference["low"] < difference["mean"] < difference["high"] < 0
    assert list(overall["others"]) == ["link_sum", "frozen"]


def test_the_users_own_eta_is_compared_on_just_the_trips_that_have_one(result):
    trips = result.trips.with_columns(baseline_eta_s=pl.when(pl.col("duration_s") > 250).then("duration_s"))
    shadowed = trips.drop_nulls("baseline_eta_s")
    baseline = measure(replace(result, trips=trips))["overall"]["others"]["baseline"]
    assert (baseline["trips"], baseline["mae_s"]) == (len(shadowed), 0)
    assert baseline["difference"]["mae_s"]["mean"] == mae(shadowed)


def test_hours_and_peaks_are_local_and_a_holiday_has_no_peak(result):
    metrics, trips = measure(result), result.trips
    hour = pl.Series([datetime.fromtimestamp(time, result.zone).hour for time in trips["depart"]])
    assert metrics["by_hour"]["8"]["mae_s"] == mae(trips.filter(hour == 8))
    peak = trips.filter(hour.is_between(7, 9) | hour.is_between(16, 18), ~pl.col("holiday"))
    assert metrics["by_kind_of_trip"]["peak"]["mae_s"] == mae(peak)
    days = metrics["by_kind_of_day"]
    assert [days[kind]["trips"] for kind in ("weekday", "weekend", "holiday")] == [1800, 0, 600]
    assert days["weekend"]["mae_s"] is None


def test_long_is_by_distance_driven_and_congested_by_speed(result):
    lengths = result.network.length_m
    metres = [
        lengths[links[:-1]].sum() - start + end
        for links, start, end in result.trips["links", "start_offset_m", "end_offset_m"].rows()
    ]
    trips, slices = result.trips.with_columns(metres=np.array(metres)), measure(result)["by_kind_of_trip"]
    assert slices["long"]["mae_s"] == mae(trips.top_k(240, by="metres"))
    assert slices["congested"]["mae_s"] == mae(trips.bottom_k(240, by=pl.col("metres") / pl.col("duration_s")))


def test_only_the_commonest_vehicle_types_get_a_slice(result):
    names = pl.when(pl.row_index() < 100).then(pl.lit("van")).when(pl.row_index() < 900).then("trip_id")
    slices = measure(replace(result, trips=result.trips.with_columns(vehicle_type=names)))["by_vehicle_type"]
    assert len(slices) == MAX_VEHICLE_TYPES
    assert slices["van"]["mae_s"] == mae(result.trips[:100])


def test_updates_and_routes_are_counted(result):
    verdicts = [
        Verdict(1.7e9, stage, "v", "wide-deep", 10, accepted, "")
        for stage, accepted in (("initial", True), ("hourly", True), ("hourly", True), ("hourly", False))
    ]
    metrics = measure(
        replace(result, trips=result.trips.with_columns(question=2 * (pl.row_index() >= 5)), verdicts=verdicts)
    )
    assert metrics["updates"]["hourly"] == {"accepted": 2, "refused": 1}
    assert metrics["scored_on"] == {"planned_route": 5, "two_points": 0, "driven_route": 2395}
    assert metrics["verdicts"][0]["time"] == "2023-11-14T23:13:20+01:00"
