from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dseta.model_core.errors import InputError
from dseta.model_core.matching import matcher as module
from dseta.model_core.matching.matcher import Matcher
from dseta.model_core.roads.map_changes import MapChange
from dseta.model_core.validation.events import events_of
from dseta.model_core.validation.links import network_of
from tests.support.roads import drive, fixes_of, grid, grid_streets, link, link_table, route, then, wait

DEAD_END = ((0, 0), (0, -300))
NETWORK = grid(DEAD_END)
MATCHER = Matcher(NETWORK)


def match(trace, matcher=MATCHER):
    (matched,) = matcher.match(fixes_of(trace) if isinstance(trace, np.ndarray) else trace)
    return matched.trips.to_dicts(), matched.faults["reason"].to_list()


def only_trip(trace, matcher=MATCHER):
    (trip,), reasons = match(trace, matcher)
    assert (trip["trip_id"], reasons) == ("a", [])
    assert sum(trip["link_times_s"]) == pytest.approx(trip["duration_s"])
    return trip


def test_a_trip_has_its_links_offsets_times_and_labels():
    trip = only_trip(drive((50, 0), (400, 0), (400, 120)))
    assert trip == {
        "trip_id": "a",
        "driver_id": "d1",
        "vehicle_type": "van",
        "depart": "2023-11-14T22:13:20Z",
        "duration_s": 47,
        "start_offset_m": 50,
        "end_offset_m": 120,
        "links": route((0, 0), (400, 0), (400, 200)),
        "link_times_s": pytest.approx([15, 20, 12], abs=0.2),
    }


@pytest.mark.parametrize("every_s", [1, 5, 15, 30, 60, 120])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_trace_is_matched_at_any_interval(every_s, seed):
    trace = drive((100, 0), (2000, 0), (2000, 1500), every_s=every_s, noise_m=6, seed=seed)
    links = only_trip(trace)["links"]
    assert links == route((0, 0), (2000, 0), (2000, 1600))


@pytest.mark.parametrize("seed", range(10))
def test_jitter_at_a_light_is_no_u_turn_and_the_wait_is_in_that_links_time(seed):
    trace = then(drive((50, 0), (388, 0)), wait((388, 0), 60, 6, seed), drive((388, 0), (750, 0)))
    trip = only_trip(trace)
    assert trip["links"] == route((0, 0), (800, 0))
    assert trip["link_times_s"] == pytest.approx([15, 81, 20, 15], abs=3)


@pytest.mark.parametrize("every_s", [1, 15])
@pytest.mark.parametrize("depth_m", [300, 150])
def test_up_a_dead_end_and_back_is_matched_as_driven(every_s, depth_m):
    trip = only_trip(drive((150, 0), (0, 0), (0, -depth_m), (0, 150), every_s=every_s, noise_m=3))
    assert trip["links"] == [link((200, 0), (0, 0)), link(*DEAD_END), link(*DEAD_END[::-1]), link((0, 0), (0, 200))]


@pytest.mark.parametrize("every_s", [1, 15, 30])
def test_two_laps_of_a_block_are_matched_as_driven(every_s):
    lap = [(400, 200), (400, 400), (200, 400), (200, 200)]
    trip = only_trip(drive((300, 200), *lap, *lap, (300, 200), every_s=every_s, noise_m=3))
    assert trip["links"] == route((200, 200), *lap, *lap, (400, 200))


@pytest.mark.parametrize("every_s", [1, 10, 30])
@pytest.mark.parametrize("north_m", [500, 400, -500], ids=["in a block", "on a road", "off the map"])
def test_one_fix_far_off_is_skipped(every_s, north_m):
    trace = drive((100, 0), (1900, 0), every_s=every_s)
    trace[len(trace) // 2, 1] += north_m
    assert only_trip(trace)["links"] == route((0, 0), (2000, 0))


@pytest.mark.parametrize("every_s", [1, 10])
@pytest.mark.parametrize("fix", [0, 1, -2, -1])
def test_an_outlier_at_either_end_is_skipped(every_s, fix):
    trace = drive((50, 0), (1950, 0), every_s=every_s)
    trace[fix, 1] += 400
    assert only_trip(trace)["links"] == route((0, 0), (2000, 0))


def test_a_five_minute_tunnel_is_bridged():
    trip = only_trip(then(drive((50, 0), (250, 0)), drive((1750, 0), (1950, 0)), gap_s=300))
    assert (trip["links"], trip["duration_s"]) == (route((0, 0), (2000, 0)), 340)


@pytest.mark.parametrize(
    ("between", "gap_s", "reason"),
    [
        ([], 1200, "a gap that driving does not explain"),
        ([wait((500, 0), 700)], 1, "stands still"),
        ([drive((500, -100), (500, -900), (520, -100))], 10, "over 60 m from any link"),
    ],
)
def test_the_parts_of_a_split_trace_have_ids_of_their_own_and_a_reason(between, gap_s, reason):
    trips, (found,) = match(then(drive((50, 0), (500, 0)), *between, drive((520, 0), (950, 0)), gap_s=gap_s))
    assert [trip["trip_id"] for trip in trips] == ["a#1", "a#2"]
    assert [trip["links"] for trip in trips] == [route((0, 0), (600, 0)), route((400, 0), (1000, 0))]
    assert all(trip["duration_s"] < 50 for trip in trips)
    assert reason in found


def test_a_jump_to_roads_that_nothing_joins_splits_the_trace():
    matcher = Matcher(network_of(link_table([((0, 0), (1000, 0)), ((1100, 0), (2100, 0))])))
    trips, (reason,) = match(drive((50, 0), (2050, 0), every_s=15), matcher)
    assert [trip["links"] for trip in trips] == [[link((0, 0), (1000, 0))], [link((1100, 0), (2100, 0))]]
    assert "no route joins" in reason


def test_parking_at_either_end_is_trimmed():
    trip = only_trip(then(wait((50, 0), 300, 3), drive((50, 0), (950, 0)), wait((950, 0), 300, 3)))
    assert trip["duration_s"] == pytest.approx(90, abs=6)


def test_the_same_path_at_half_the_speed_doubles_the_link_times():
    fast, slow = (only_trip(drive((50, 0), (400, 0), (400, 250), speed_ms=speed, every_s=5)) for speed in (10, 5))
    assert (fast["duration_s"], slow["duration_s"]) == (60, 120)
    assert slow["link_times_s"] == pytest.approx([2 * time for time in fast["link_times_s"]], abs=0.1)


@pytest.mark.parametrize("every_s", [1, 15])
def test_a_clean_trace_through_a_banned_turn_gets_no_detour(every_s):
    matcher = Matcher(grid(banned={link((200, 200), (400, 200)): link((400, 200), (400, 400))}))
    trip = only_trip(drive((50, 200), (400, 200), (400, 550), every_s=every_s), matcher)
    assert trip["links"] == route((0, 200), (400, 200), (400, 600))


def test_a_banned_turn_is_not_evaded_by_a_u_turn_in_a_short_side_street():
    streets = [((0, 0), (200, 0)), ((200, 0), (200, 200)), ((200, 0), (200, -10))]
    matcher = Matcher(network_of(link_table(streets, {link(*streets[0]): link(*streets[1])})))
    assert only_trip(drive((50, 0), (200, 0), (200, 150)), matcher)["links"] == [link(*streets[0]), link(*streets[1])]


@pytest.mark.parametrize(("banned", "corner"), [((400, 200), (200, 400)), ((200, 400), (400, 200))])
def test_between_distant_fixes_the_route_keeps_to_allowed_turns(banned, corner):
    matcher = Matcher(grid(banned={link((200, 200), banned): link(banned, (400, 400))}))
    trip = only_trip(np.array([[100, 200, 0], [500, 400, 60.0]]), matcher)
    assert trip["links"] == route((0, 200), (200, 200), corner, (400, 400), (600, 400))


def test_swapped_coordinates_are_refused_and_the_message_says_so():
    trips, (reason,) = match(fixes_of(drive((50, 0), (950, 0))).rename({"lon": "lat", "lat": "lon"}))
    assert not trips
    assert "swapped" in reason


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (wait((50, 0), 1), "only one fix"),
        (wait((50, 0), 40), "less than 100 m"),
        (drive((5000, 0), (6000, 0)), "over 60 m from any link"),
    ],
)
def test_a_trace_that_is_no_trip_is_refused_with_its_reason(trace, reason):
    trips, (found,) = match(trace)
    assert not trips
    assert reason in found


def test_a_day_of_driving_is_split_and_kept():
    laps = [(0, 0), (2000, 0), (2000, 2000), (0, 2000)] * 108
    trips, (reason,) = match(drive(*laps, every_s=30))
    assert sum(trip["duration_s"] for trip in trips) == pytest.approx(86_200, abs=60)
    assert "too long" in reason


def test_order_repeats_and_batches_change_nothing(monkeypatch):
    fixes = pl.concat(fixes_of(drive((50, 200 * n), (1500, 200 * n), noise_m=5, seed=n), f"t{n}") for n in range(8))
    expected, _ = match(fixes)
    monkeypatch.setattr(module, "BATCH_FIXES", 300)
    batches = list(MATCHER.match(pl.concat([fixes, fixes]).sample(fraction=1, shuffle=True, seed=0)))
    assert len(batches) > 1
    assert [trip for matched in batches for trip in matched.trips.to_dicts()] == expected


def test_a_closed_link_is_not_matched():
    newer = network_of(link_table([street for street in grid_streets() if street != ((200, 0), (400, 0))]))
    trip = only_trip(np.array([[100, 0, 0], [700, 0, 100.0]]), Matcher(MapChange.of(NETWORK, newer).network))
    assert link((200, 0), (400, 0)) not in trip["links"]


def test_a_network_without_geometry_is_refused():
    with pytest.raises(InputError, match="no geometry"):
        Matcher(network_of(link_table([DEAD_END]).drop("geometry")))


def test_a_jump_that_no_vehicle_could_make_is_no_trip():
    trace = np.array([[200, 200, 0.01], [200, 279, 0.02], [200, 252, 0.03], [200, 195, 1.03]])
    assert match(trace) == ([], ["would be driven at over 300 km/h"])


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.floats(-300, 300), st.floats(-300, 300), st.sampled_from([0.01, 1, 10, 60, 400])),
        min_size=1,
        max_size=30,
    )
)
def test_any_wandering_gives_connected_trips_that_the_learner_accepts(steps):
    (matched,) = MATCHER.match(fixes_of(np.cumsum(steps, axis=0) + np.array([200, 200, 0])))
    assert len(matched.trips) or len(matched.faults)
    assert matched.trips["trip_id"].is_unique().all()
    assert events_of(NETWORK, ZoneInfo("UTC"), matched.trips).rejects == []
    for trip in matched.trips.to_dicts():
        assert all(a.split(">")[1] == b.split(">")[0] for a, b in pairwise(trip["links"]))
        assert sum(trip["link_times_s"]) == pytest.approx(trip["duration_s"])
