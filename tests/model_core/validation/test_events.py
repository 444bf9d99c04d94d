import math

import polars as pl
import pytest

from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import POINTS
from dseta.model_core.events.records import READINGS, SLOT_S, TRIPS
from dseta.model_core.validation import events_of
from tests.support.street import NOON, READING, STREET, TRIP, ZONE


def trips_of(*changes):
    return events_of(STREET, ZONE, trips=pl.DataFrame([TRIP | change for change in changes]))


def traffic_of(*changes, lag_s=0.0):
    return events_of(STREET, ZONE, None, pl.DataFrame([READING | change for change in changes]), lag_s)


def test_a_trip_keeps_every_field():
    context = {"vehicle_type": "van", "weather": "rain", "rain_mm": 1.5, "visibility_km": 4, "baseline_eta_s": 55}
    context |= {"start_offset_m": 10, "end_offset_m": 150, "link_times_s": [10, 30, 20]}
    trips = trips_of(context | {"driver_id": 100.0, "planned_links": ["100", "999"]}).trips
    assert trips.schema == TRIPS
    inner = {"time": NOON + 60, "links": [1, 2, 3], "driver_id": "100", "planned_links": [1, 0]}
    assert trips.drop(POINTS).to_dicts() == [TRIP | context | inner]


def test_trips_are_ordered_by_when_they_became_known_and_ties_keep_their_order():
    trips = trips_of(
        {"trip_id": "late", "received_at": NOON + 500},
        {"trip_id": "long", "duration_s": 400},
        {"trip_id": "b", "received_at": NOON},
        {"trip_id": "a"},
    ).trips
    assert trips.select("trip_id", pl.col("time") - NOON).rows() == [("b", 60), ("a", 60), ("long", 400), ("late", 500)]


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("trip_id", "", "is missing"),
        ("trip_id", "x" * 257, "must be at most 256 bytes"),
        ("trip_id", 1.372636858620001e18, "must be text or an integer"),
        ("depart", None, "is missing"),
        ("duration_s", 0, "must be from 1 to 86400"),
        ("duration_s", 1e10, "must be from 1 to 86400"),
        ("duration_s", 2, "is too short"),
        ("links", [], "is missing or empty"),
        ("links", [100, 1, 2], "is mostly links that the network lacks"),
        ("links", [100] * 20_001, "must hold at most 20000 links"),
        ("links", "[100, 101", "must be a list"),
        ("planned_links", [1, 2], "is mostly links that the network lacks"),
        ("link_times_s", [30, 30], "must hold one time for each link"),
        ("link_times_s", [70, -10, 0], "has an item that must be from 0"),
        ("link_times_s", [20_000] * 3, "must add up to about duration_s"),
        ("start_offset_m", 400, "lies beyond the end of the first link"),
        ("visibility_km", 10_000, "must be from 0 to 500"),
        ("rain_mm", "2 mm", "must be a number"),
        ("received_at", "yesterday", "must be an ISO 8601"),
    ],
)
def test_a_bad_trip_is_rejected_with_its_field_and_reason(field, value, reason):
    events = trips_of({field: value})
    (reject,) = events.rejects
    assert events.trips.is_empty()
    assert (reject.field, reject.place) == (field, {"row": 1})
    assert reject.reason.startswith(reason)


def test_a_speed_of_zero_is_a_jam_and_impossible_speeds_are_rejected():
    events = traffic_of(*({"speed_kmh": speed} for speed in [0.0, -1.0, None, math.nan, 900.0]))
    assert events.readings.schema == READINGS
    assert events.readings.rows() == [(NOON + SLOT_S, 1, NOON // SLOT_S, 0, 1)]
    outside = "must be from 0 to 300"
    assert [reject.reason for reject in events.rejects] == [outside, "is missing", "is missing", outside]


def test_a_reading_is_known_when_received_or_else_a_lag_after_its_slot_but_never_before_the_slot_ends():
    changes = [{"received_at": NOON + 420}, {"link_id": 999, "slot_start": NOON + 299}, {"received_at": NOON}]
    readings = traffic_of(*changes, lag_s=30).readings
    assert readings.select(pl.col("time") - NOON, "link").rows() == [(300, 1), (330, 0), (420, 1)]
    assert set(readings["slot"]) == {NOON // SLOT_S}


def test_a_table_without_a_required_column_is_one_error():
    with pytest.raises(InputError, match="no column speed_kmh; its columns are: link_id, slot_start"):
        events_of(STREET, ZONE, traffic=pl.DataFrame([READING]).drop("speed_kmh"))


def test_a_table_with_too_many_bad_rows_is_one_error():
    with pytest.raises(InputError, match="over 500000 bad rows, such as row 1: slot_start must be in the years"):
        events_of(STREET, ZONE, traffic=pl.DataFrame(READING | {"slot_start": pl.zeros(500_001, eager=True)}))
